#include "ops/kernels/window/blocks.hpp"

#include <algorithm>
#include <utility>

#include "core/bytes.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/loop/formula_loop.hpp"
#include "ops/kernels/loop/joined_rows.hpp"
#include "ops/kernels/loop/planes.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// These follow the method's slots. Then come the axes, and then the strides as FormulaLoop::run takes them.
template <typename T>
struct BlockSlots {
  T span;
  T channels;  ///< Of a block.
  T blocks_in_span;
  T channel_blocks;
  T boxes;
  T staging_bytes;  ///< For raw results that cannot wait in the output.
  T epilogue_bytes;
};

/// The longest stride of a transposed window whose phases a box takes in whole.
constexpr int64_t most_phases = 32;
/// A box is no larger than what takes this long.
constexpr int64_t longest_block = 8'000'000;

class WindowKernel final : public Kernel {
 public:
  WindowKernel(const KernelRequest& request, std::unique_ptr<const WindowMethod> method, int first_slot, int rank,
               DType dtype, bool is_transposed, bool keeps_channels)
      : method_(std::move(method)),
        first_slot_(first_slot),
        rank_(rank),
        first_operand_(static_cast<int>(request.inputs.size())),
        is_transposed_(is_transposed),
        keeps_channels_(keeps_channels) {
    Dims column_strides = {1};
    element_sizes_.push_back(element_bytes(dtype));
    for (const Strided& operand : request.epilogue.operands) {
      column_strides.push_back(operand.strides.back());
      element_sizes_.push_back(element_bytes(operand.dtype));
    }
    column_strides.push_back(1);
    element_sizes_.push_back(element_bytes(request.outputs[0].dtype));
    if (request.epilogue.formula.terms.empty()) return;
    epilogue_ = FormulaLoop::make(request.planner.code(), request.epilogue.formula, column_strides, rank + 1);
    formula_ = ", then " + to_string(request.epilogue.formula);
  }

  /// Each block has all the channels, and along its last axis every operand is dense or repeats one pixel.
  void join_pixels(const Formula& formula) {
    if (!epilogue_ || epilogue_->code().empty() || is_copy(formula)) return;
    epilogue_ = with_joined_rows(std::move(epilogue_), formula, static_cast<int>(element_sizes_.size()), rank_ + 1);
  }

  bool is_staged() const { return element_sizes_.front() != element_sizes_.back(); }
  Dim epilogue_bytes(Dim columns) const { return epilogue_ ? epilogue_->scratch_bytes(columns) : 0; }

  bool run(const KernelArgs& args) const noexcept override {
    const auto slots = load_at<BlockSlots<int64_t>>(args.slots + first_slot_);
    WindowBlock block;
    block.rank = rank_;
    block.is_transposed = is_transposed_;
    block.axes = reinterpret_cast<const SlidingAxis<int64_t>*>(args.slots + first_slot_ + slot_count<BlockSlots>);
    block.image = bytes_of(args, 0);
    block.scratch = args.scratch + slots.staging_bytes + slots.epilogue_bytes;
    const int64_t period = keeps_channels_ ? slots.boxes : slots.channel_blocks;
    int64_t box = -1;
    int64_t channels = -1;
    Pace pace;
    for (int64_t unit = args.begin; unit < args.end; ++unit) {
      const int64_t next_box = keeps_channels_ ? unit % period : unit / period;
      const int64_t next_channels = keeps_channels_ ? unit / period : unit % period;
      block.is_new_box = std::exchange(box, next_box) != next_box;
      if (block.is_new_box) find_box(box, block);
      block.has_new_channels = std::exchange(channels, next_channels) != next_channels;
      const int64_t within = channels % slots.blocks_in_span * slots.channels;
      block.channel = channels / slots.blocks_in_span * slots.span + within;
      block.channels = std::min(slots.channels, slots.span - within);
      run_block(args, block, args.scratch + slots.staging_bytes);
      // A unit's cost leaves out the faults of the result's fresh pages.
      if (!pace.spend(4 * block.positions() * block.channels)) break;
    }
    return true;
  }

  std::string describe() const override { return method_->describe() + formula_; }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = method_->code();
    if (!epilogue_) return functions;
    for (const jit::Code* function : epilogue_->code()) functions.push_back(function);
    return functions;
  }

 private:
  /// Boxes along an axis differ by one cell at most.
  void find_box(int64_t number, WindowBlock& block) const {
    for (int index = rank_; index-- > 0;) {
      const SlidingAxis<int64_t>& axis = block.axes[index];
      block.first[index] = 0;
      block.count[index] = axis.outputs;
      if (axis.boxes == 1) continue;
      const int64_t at = number % axis.boxes;
      number /= axis.boxes;
      const int64_t cells = divide_up(axis.outputs, axis.grain);
      const int64_t least = cells / axis.boxes;
      const int64_t larger = cells % axis.boxes;
      block.first[index] = (at * least + std::min(at, larger)) * axis.grain;
      block.count[index] = std::min((least + (at < larger ? 1 : 0)) * axis.grain, axis.outputs - block.first[index]);
    }
  }

  void run_block(const KernelArgs& args, WindowBlock& block, std::byte* epilogue_scratch) const {
    const int64_t operands = std::ssize(element_sizes_);
    const auto* given = reinterpret_cast<const int64_t*>(block.axes + rank_);
    int64_t strides[limits::rank * max_loop_operands];
    std::copy_n(given, (rank_ + 1) * operands, strides);
    void* data[max_loop_operands];
    for (int i = 1; i < operands; ++i) {
      int64_t offset = block.channel * strides[rank_ * operands + i];
      for (int axis = 0; axis < rank_; ++axis) offset += block.first[axis] * strides[axis * operands + i];
      data[i] = bytes_of(args, first_operand_ + i - 1) + offset * element_sizes_[i];
    }
    data[0] = is_staged() ? args.scratch : data[operands - 1];
    block.result = static_cast<std::byte*>(data[0]);
    int64_t sizes[limits::rank];
    int64_t staged_stride = sizes[rank_] = block.channels;
    for (int axis = rank_; axis-- > 0; staged_stride *= sizes[axis]) {
      sizes[axis] = block.count[axis];
      if (is_staged()) strides[axis * operands] = staged_stride;
      block.result_strides[axis] = strides[axis * operands] * element_sizes_[0];
    }
    method_->compute(args, block);
    if (epilogue_) epilogue_->run(data, sizes, strides, epilogue_scratch);
  }

  std::unique_ptr<const WindowMethod> method_;
  std::shared_ptr<const FormulaLoop> epilogue_;
  std::string formula_;
  std::vector<int64_t> element_sizes_;  ///< Of the raw result, the epilogue's operands and the output.
  int first_slot_;
  int rank_;
  int first_operand_;
  bool is_transposed_;
  bool keeps_channels_;
};

}  // namespace

WindowPlanner::WindowPlanner(const KernelRequest& request, const WindowAxes& window, bool is_transposed)
    : request_(request), is_transposed_(is_transposed) {
  const Strided& image = request.inputs[0];
  const Strided& output = request.outputs[0];
  for (std::size_t i = 0; i <= window.size(); ++i) {
    const WindowAxis along = i == 0 ? WindowAxis{.taps = 1} : window[i - 1];
    Dims strides;
    for (const Strided& operand : request.epilogue.operands) strides.push_back(operand.strides[i]);
    strides.push_back(output.strides[i]);
    add_axis(
        {image.shape[i], output.shape[i], along.taps, along.stride, along.dilation, along.pad_before, along.pad_after,
         image.strides[i] * element_bytes(image.dtype), 1, is_transposed ? min(along.stride, most_phases) : 1},
        strides);
  }
}

bool WindowPlanner::has_window(const SlidingAxis<Dim>& axis) {
  return axis.taps != 1 || axis.pad_before != 0 || axis.inputs != axis.outputs ||
         (axis.stride != 1 && axis.inputs != 1);
}

void WindowPlanner::add_axis(const SlidingAxis<Dim>& axis, const Dims& strides) {
  const auto is_single = [](const SlidingAxis<Dim>& other) { return !has_window(other) && other.outputs == 1; };
  if (!axes_.empty() && is_single(axis)) return;
  SlidingAxis<Dim> added = axis;
  if (!axes_.empty()) {
    const SlidingAxis<Dim>& outer = axes_.back();
    bool continues = !has_window(outer) && !has_window(axis) && outer.input_stride == axis.input_stride * axis.inputs;
    for (std::size_t i = 0; i < strides.size() && continues; ++i) {
      continues = strides_.back()[i] == strides[i] * axis.outputs;
    }
    if (continues) added.inputs = added.outputs = outer.outputs * axis.outputs;
    if (continues || is_single(outer)) {
      axes_.pop_back();
      strides_.pop_back();
    }
  }
  axes_.push_back(added);
  strides_.push_back(strides);
}

bool WindowPlanner::has_short_pixels() const {
  const Dim channels = request_.outputs[0].shape.back();
  bool is_regular = range_of(channels).highest <= longest_joined_row && strides_.back().back() == channels;
  for (std::size_t i = 0; i < request_.epilogue.operands.size(); ++i) {
    const Dim across = request_.epilogue.operands[i].strides.back();
    const Dim down = strides_.back()[i];
    is_regular = is_regular && (across == 1 ? down == 0 || down == channels : across == 0 && down == 0);
  }
  return is_regular;
}

Dim WindowPlanner::cell_size() const {
  Dim size = 1;
  for (const SlidingAxis<Dim>& axis : axes_) size = size * axis.grain;
  return size;
}

Dim WindowPlanner::taps() const {
  Dim count = 1;
  for (const SlidingAxis<Dim>& axis : axes_)
    count = count * (is_transposed_ ? ceil_div(axis.taps, axis.stride) : axis.taps);
  return count;
}

Dim WindowPlanner::table_bytes() const {
  // A pool's window may be far larger than its image.
  constexpr int64_t few_taps = 64;
  Dim level = 1;
  Dim total = 0;
  for (const SlidingAxis<Dim>& axis : axes_) {
    if (axis.taps == 1) continue;
    level = level *
            (range_of(axis.taps).highest <= few_taps && axes_.size() <= 3 ? axis.taps : min(axis.taps, axis.inputs));
    total = total + level;
  }
  return round_up(total * int64_t{sizeof(jit::Tap)}, 64);
}

KernelPlan WindowPlanner::plan(std::unique_ptr<const WindowMethod> method, Dims slots, DType dtype,
                               const Blocking& blocking) {
  const auto kernel =
      std::make_shared<WindowKernel>(request_, std::move(method), static_cast<int>(slots.size()),
                                     static_cast<int>(axes_.size()), dtype, is_transposed_, blocking.keeps_channels);
  const Dim cycles = ceil_div(blocking.flops * max(blocking.channels, 8), blocking.flops_per_cycle) + 1;  // A position.
  const Dim cells = max(min(blocking.cells, floor_div(longest_block, cycles * cell_size())), 1);
  Dim room = cells;
  Dim boxes = 1;
  Dim positions = 1;
  for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
    const Dim along = ceil_div(axis->outputs, axis->grain);
    axis->boxes = ceil_div(along, room);
    boxes = boxes * axis->boxes;
    positions = positions * axis->outputs;
    if (axis + 1 != axes_.rend()) room = max(floor_div(room, along), 1);
  }
  const Dim channels = request_.outputs[0].shape.back();
  const Dim blocks_in_span = ceil_div(blocking.span, blocking.channels);
  const Dim channel_blocks = floor_div(channels, blocking.span) * blocks_in_span;
  if (blocking.channels == channels && has_short_pixels()) kernel->join_pixels(request_.epilogue.formula);
  const Dim staging = kernel->is_staged()
                          ? round_up(min(cells * cell_size(), positions) * blocking.channels * element_bytes(dtype), 64)
                          : 0;
  const Dim for_epilogue = kernel->epilogue_bytes(blocking.channels);

  KernelPlan plan{.kernel = kernel, .slots = std::move(slots), .work = boxes * channel_blocks};
  const auto append = [&](const Dims& more) { plan.slots.insert(plan.slots.end(), more.begin(), more.end()); };
  append(pack_slots(
      BlockSlots<Dim>{blocking.span, blocking.channels, blocks_in_span, channel_blocks, boxes, staging, for_epilogue}));
  for (const SlidingAxis<Dim>& axis : axes_) append(pack_slots(axis));
  for (const Dims& strides : strides_) {
    plan.slots.push_back(strides.back());
    append(strides);
  }
  plan.slots.emplace_back(1);
  for (const Strided& operand : request_.epilogue.operands) plan.slots.push_back(operand.strides.back());
  plan.slots.emplace_back(1);

  const Dim box = ceil_div(positions, boxes);
  plan.unit_cost = box * cycles + 100;
  plan.unit_flops = box * ceil_div(channels, channel_blocks) * blocking.flops;
  plan.scratch_bytes = staging + for_epilogue + blocking.scratch_bytes;
  return plan;
}

}  // namespace shapevm::ops
