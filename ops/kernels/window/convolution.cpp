// Direct convolution on the product tiles: positions are the rows, filters the columns, and taps stretches of the
// depth.
#include "ops/kernels/window/convolution.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "jit/cpu.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/product/tiles.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"
#include "ops/kernels/window/blocks.hpp"
#include "ops/kernels/window/few_filters.hpp"
#include "ops/kernels/window/filters.hpp"
#include "ops/kernels/window/winograd/winograd.hpp"
#include "ops/kernels/window/zero_points.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

enum Operand { image_operand, weights_operand, zeros_operand, image_zero_operand };

template <typename T>
struct FilterSlots {
  T filters;  ///< In a group.
  T depth;
  T taps;
  T table_bytes;
  // The scratch goes on with a row of a block, its weights, their totals, and what Winograd's method needs.
  T row_bytes;
  T weight_bytes;
  T total_bytes;
};

/// The results of a block are still in the first-level cache for its epilogue, unless that leaves it too few positions
/// to pay for fetching its weights.
constexpr int64_t block_bytes = 24 << 10;
constexpr int64_t least_positions = 96;
constexpr int64_t most_block_filters = 64;
/// A longer sum is taken in pieces, between which the run can be stopped.
constexpr int64_t steps_per_poll = 1 << 15;

/// Weights up to this size stay in the second-level cache from one box to the next.
int64_t cached_weight_bytes() { return static_cast<int64_t>(jit::host_cpu().l2_bytes) / 4; }

class DirectMethod final : public WindowMethod {
 public:
  /// Only the dtypes, the columns and the groups of `layout` count. Without `constant`, each block packs its own
  /// weights.
  DirectMethod(const Tiles& tiles, const FilterLayout& layout, std::optional<ConstantFilters> constant,
               std::optional<Winograd> winograd, bool has_remainders, std::string name)
      : tiles_(tiles),
        layout_(layout),
        constant_(std::move(constant)),
        winograd_(std::move(winograd)),
        has_remainders_(has_remainders),
        name_(std::move(name)) {}

  void compute(const KernelArgs& args, const WindowBlock& block) const noexcept override {
    const auto slots = read_slots<FilterSlots>(args);
    std::byte* const row = block.scratch + slots.table_bytes;
    std::byte* const room = row + slots.row_bytes;
    std::byte* const totals = room + slots.weight_bytes;
    FilterLayout layout = layout_;
    layout.filters = slots.filters;
    layout.depth = slots.depth;
    layout.taps = slots.taps;
    // A block is part of one group, or several whole ones.
    const int64_t group = block.channel / layout.filters;
    const int64_t groups = std::max<int64_t>(block.channels / layout.filters, 1);
    const int64_t filters = std::min(block.channels, layout.filters);
    const int64_t first_panel = group * layout.panels_in_group() + block.channel % layout.filters / layout.columns;
    const int64_t panels = divide_up(filters, layout.columns);
    const std::byte* weights = room;
    if (constant_ && (block.has_new_channels || !constant_->needs_widening())) {
      weights = constant_->panels(first_panel, groups * panels, room);
    } else if (block.has_new_channels) {
      const FilterSource source{args.data[weights_operand],
                                is_float(layout.source) ? nullptr : args.data[zeros_operand]};
      pack_filters(layout, source, first_panel, groups * panels, room);
      if (layout.has_quads) total_filters(layout, source.zeros, first_panel, groups * panels, room, totals);
    }
    Filters chosen{weights, group, groups, filters, panels};
    if (layout.has_quads) {
      chosen.totals = constant_ ? constant_->totals(first_panel) : totals;
      chosen.zeros = {load_at<std::uint8_t>(args.data[image_zero_operand]), has_remainders_};
    }
    if (winograd_ && winograd_->compute(block, weights, chosen.zeros.image, totals + slots.total_bytes)) return;
    multiply(block, layout, chosen, row);
  }

  std::string describe() const override { return winograd_ ? cat({name_, " by Winograd ", winograd_->name()}) : name_; }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = tiles_.code();
    if (winograd_) winograd_->append_code(functions);
    return functions;
  }

 private:
  struct Filters {
    const std::byte* weights;
    int64_t first_group;
    int64_t groups;
    int64_t count;  ///< In each group.
    int64_t panels;
    const std::byte* totals = nullptr;  ///< Only for quads.
    ZeroPoints zeros = {};
  };

  /// What the blocks after this one will miss in the second-level cache: their weights if those are many, and otherwise
  /// this block's share of the pixels that the next box adds.
  std::span<const std::byte> upcoming(const WindowBlock& block, const FilterLayout& layout,
                                      const Filters& filters) const {
    if (constant_ && !constant_->needs_widening() && std::ssize(constant_->stored()) > cached_weight_bytes()) {
      const std::span all = constant_->stored();
      const auto bytes = static_cast<std::size_t>(filters.groups * filters.panels * layout.panel_bytes());
      const std::size_t end = filters.weights - all.data() + bytes;
      return all.subspan(end % all.size(), std::min(bytes, all.size() - end % all.size()));
    }
    // Boxes take the image in order, so the pixels that they need grow evenly with their positions.
    double done = 0;
    double positions = 1;
    int64_t bytes = 0;
    int64_t lead = 0;
    for (int index = 0; index < block.rank; ++index) {
      const SlidingAxis<int64_t>& axis = block.axes[index];
      done = done * static_cast<double>(axis.outputs) + static_cast<double>(block.first[index]);
      positions *= static_cast<double>(axis.outputs);
      bytes = std::max(bytes, axis.inputs * axis.input_stride);
      const int64_t reach = block.is_transposed ? 0 : (axis.taps - 1) * axis.dilation - axis.pad_before;
      lead += std::clamp<int64_t>(reach, 0, axis.inputs) * axis.input_stride;
    }
    const double box = static_cast<double>(bytes) / positions * static_cast<double>(block.positions());
    const double share = box / static_cast<double>(layout.groups * layout.filters);
    const auto first = lead + static_cast<int64_t>(static_cast<double>(bytes) * done / positions + box +
                                                   share * static_cast<double>(block.channel));
    if (first >= bytes) return {};
    return {block.image + first,
            static_cast<std::size_t>(
                std::min(static_cast<int64_t>(share * static_cast<double>(block.channels)), bytes - first))};
  }

  void multiply(const WindowBlock& block, const FilterLayout& layout, const Filters& filters, std::byte* row) const {
    const int64_t element = tiles_.element();
    const int64_t steps = layout.steps();
    const int64_t group_bytes = steps * element;
    const int64_t width = filters.count * element;
    const int64_t tile_rows = tiles_.tile_rows();
    jit::TileArgs args{.b_row = layout.step_bytes(), .b_panel = layout.panel_bytes()};
    std::span<const std::byte> ahead = upcoming(block, layout, filters);
    const int64_t all_steps = filters.groups * filters.panels * block.positions() * layout.taps * steps / tile_rows /
                              (block.is_transposed ? block.axes[block.rank - 1].grain : 1);
    const int64_t prefetch_step = std::min<int64_t>(std::ssize(ahead) / std::max<int64_t>(all_steps, 1) + 1, 64);
    Pace pace;
    for_each_strip(block, {layout.tap_bytes(), group_bytes}, block.scratch, [&](const Strip& strip) {
      args.a_row = strip.x_row;
      args.c_row = strip.y_row;
      args.rows = strip.rows;
      args.depth = steps * strip.joined;
      args.taps = strip.taps;
      args.tap_count = strip.tap_count;
      const int64_t panel_steps = args.depth * args.tap_count * divide_up(strip.rows, tile_rows);
      // A few rows take all panels at once, for their sums to overlap.
      const int64_t piece = layout.columns == 1 || strip.rows <= jit::streaming_rows ? width : layout.columns * element;
      for (int64_t i = 0; i < filters.groups; ++i) {
        args.a = strip.x + (filters.first_group + i) * group_bytes;
        args.b = filters.weights + i * filters.panels * args.b_panel;
        if (filters.totals != nullptr) {
          args.c = strip.y + i * width;
          args.width = width;
          start_sums(layout, filters.totals + i * filters.panels * total_bytes(layout), filters.zeros, row, args);
        }
        for (int64_t done = 0; done < width; done += piece, args.b += args.b_panel) {
          args.c = strip.y + i * width + done;
          args.width = std::min(piece, width - done);
          const bool prefetches = !ahead.empty() && args.width <= layout.columns * element && panel_steps > 0;
          args.prefetch_offset =
              prefetches ? reinterpret_cast<std::intptr_t>(ahead.data()) - reinterpret_cast<std::intptr_t>(args.b) : 0;
          args.prefetch_step = !prefetches                                        ? 0
                               : panel_steps * prefetch_step <= std::ssize(ahead) ? prefetch_step
                                                                                  : std::ssize(ahead) / panel_steps;
          ahead = ahead.subspan(panel_steps * args.prefetch_step);
          if (layout.columns == 1) {
            dot_tiles(args);
          } else if (args.depth * args.tap_count > steps_per_poll) [[unlikely]] {
            if (!multiply_in_pieces(args)) return false;
          } else {
            tiles_.tiles(args);
          }
          if (args.addend != nullptr) args.addend += args.width;
        }
      }
      return pace.spend(panel_steps * tile_rows * filters.panels * filters.groups);
    });
  }

  /// Returns false if the run has ended.
  [[gnu::noinline]] bool multiply_in_pieces(const jit::TileArgs& whole) const {
    jit::TileArgs args = whole;
    args.prefetch_offset = args.prefetch_step = 0;
    const int64_t most_taps = std::max<int64_t>(steps_per_poll / whole.depth, 1);
    for (int64_t tap = 0; tap < whole.tap_count; tap += most_taps) {
      args.taps = whole.taps + tap;
      args.tap_count = std::min(most_taps, whole.tap_count - tap);
      for (int64_t step = 0; step < whole.depth; step += steps_per_poll) {
        if (!run_may_continue()) return false;
        args.a = whole.a + step * tiles_.element();
        args.b = whole.b + step * whole.b_row;
        args.depth = std::min(steps_per_poll, whole.depth - step);
        tiles_.tiles(args);
        args.addend = args.c;
        args.addend_row = args.c_row;
      }
    }
    return true;
  }

  Tiles tiles_;
  FilterLayout layout_;
  std::optional<ConstantFilters> constant_;
  std::optional<Winograd> winograd_;
  bool has_remainders_;
  std::string name_;
};

/// Whether constant 8-bit weights fit in int8 without their zero points, whatever they are.
bool has_central_zeros(const Strided& zeros) {
  const auto* first = static_cast<const std::uint8_t*>(zeros.constant_data);
  const std::uint8_t center = zeros.dtype == DType::int8 ? 0 : 128;
  return std::all_of(first, first + zeros.shape[0].value(), [&](std::uint8_t zero) { return zero == center; });
}

jit::Factors factors_for(const FilterLayout& layout) {
  if (is_float(layout.packed)) return factors_of(layout.packed);
  if (layout.has_quads) return jit::Factors::byte_dots;
  return layout.packed == DType::int8 ? jit::Factors::words_bytes : jit::Factors::words;
}

/// The filters of a block: as many as leave room beside their weights in the second-level cache.
void choose_filters(Blocking& blocking, const FilterLayout& layout, Dim filters, Dim panel_bytes, bool is_light) {
  const Dim most = min(max(floor_div(cached_weight_bytes(), panel_bytes), 1) * layout.columns,
                       is_light ? 2 * most_block_filters : most_block_filters);
  blocking.span = filters;
  blocking.channels = min(round_up(ceil_div(filters, ceil_div(filters, most)), layout.columns), filters);
  if (layout.groups > 1 && filters.is_constant() && filters.value() > 0 && filters.value() * 2 <= most_block_filters) {
    blocking.span = filters * layout.groups;
    const Dim cached = max(floor_div(cached_weight_bytes(), panel_bytes), 1);
    blocking.channels = filters * min(cached, std::min(most_block_filters / filters.value(), layout.groups));
  }
}

}  // namespace

bool takes_bytes(Isa isa) { return (jit::host_cpu().usable_features(isa) & jit::vnni) != 0; }

KernelPlan Convolution::plan(const KernelRequest& request) const {
  if (is_depthwise) return plan_depthwise(request, *this);
  const Strided& weights = request.inputs[weights_operand];
  const Strided* zeros = is_float(weights.dtype) ? nullptr : &request.inputs[zeros_operand];
  const Dim per_group = exact_div(weights.shape[0], groups);
  const Dim filters = is_transposed ? weights.shape[1] : per_group;
  const Dim depth = is_transposed ? per_group : weights.shape[1];
  const Dim taps = product(std::span(weights.shape).subspan(2));
  const bool is_constant = weights.constant && (zeros == nullptr || zeros->constant) && filters.is_constant() &&
                           depth.is_constant() && taps.is_constant() && filters * depth != 0;

  FilterLayout layout{
      .source = weights.dtype, .packed = weights.dtype, .is_transposed = is_transposed, .groups = groups};
  const bool has_remainders = zeros != nullptr && !(is_constant && has_central_zeros(*zeros));
  if (zeros != nullptr) {
    layout.has_quads = request.inputs[image_operand].dtype == DType::uint8;
    layout.packed = layout.has_quads || !has_remainders ? DType::int8 : DType::int16;
  }
  const Tiles tiles(request.planner.code(), jit::kind_for_columns(factors_for(layout), request.isa,
                                                                  filters.is_constant() ? filters.value() : 0));
  const Dim stretch = groups == 1 && axes.back().dilation == 1 && (!is_transposed || axes.back().stride == 1)
                          ? depth * axes.back().taps
                          : depth;
  const bool uses_dots = weights.dtype == DType::float32 && request.isa != Isa::portable &&
                         range_of(filters).highest <= few_filters &&
                         range_of(stretch).lowest >= 4 * range_of(filters).highest;
  layout.columns = uses_dots ? 1 : tiles.panel_columns();
  const Dim panel_bytes = taps * ceil_div(depth, layout.step_depth()) * layout.step_bytes();

  WindowPlanner planner(request, axes, is_transposed);
  Blocking blocking{.flops = planner.taps() * depth * 2,
                    .flops_per_cycle = !tiles.is_generated() ? 4 : 128 / tiles.element() * layout.step_depth()};
  // A pointwise convolution whose weights stay in cache gains more from wide blocks than from tall ones.
  const bool is_light = taps == 1 && is_constant &&
                        range_of(ceil_div(filters, layout.columns) * panel_bytes).highest <= cached_weight_bytes();
  choose_filters(blocking, layout, filters, panel_bytes, is_light);
  blocking.cells =
      max(floor_div(floor_div(block_bytes / tiles.element(), max(blocking.channels, 8)), planner.cell_size()),
          planner.cell_size() == 1 && !is_light ? least_positions : least_positions / 2);
  blocking.scratch_bytes = planner.table_bytes();

  std::optional<ConstantFilters> constant;
  std::optional<Winograd> winograd;
  if (is_constant) {
    layout.filters = filters.value();
    layout.depth = depth.value();
    layout.taps = taps.value();
    constant.emplace(request.planner, layout, weights, zeros);
    winograd = Winograd::choose(request.planner, *constant, planner.axes(), blocking);
  }
  FilterSlots<Dim> slots{filters, depth, taps, planner.table_bytes()};
  const Dim panels =
      ceil_div(min(blocking.channels, filters), layout.columns) * max(floor_div(blocking.channels, filters), 1);
  if (layout.has_quads) slots.row_bytes = panels * layout.step_bytes();
  if (!constant || constant->needs_widening()) {
    slots.weight_bytes = panels * panel_bytes;
    slots.total_bytes = slots.row_bytes * (taps + 2);
    blocking.keeps_channels = true;
  }
  blocking.scratch_bytes = blocking.scratch_bytes + slots.row_bytes + slots.weight_bytes + slots.total_bytes;
  std::string name = cat({zeros != nullptr ? "8-bit " : "",
                          is_transposed ? "transposed "
                          : taps == 1   ? "pointwise "
                                        : "",
                          "conv", is_constant ? " with packed weights" : ""});
  return planner.plan(std::make_unique<DirectMethod>(tiles, layout, std::move(constant), std::move(winograd),
                                                     has_remainders, std::move(name)),
                      pack_slots(slots), zeros != nullptr ? DType::int32 : weights.dtype, blocking);
}

}  // namespace shapevm::ops
