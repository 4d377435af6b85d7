// Windows that keep the channels of a channels-last image apart: depthwise convolution and pooling.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "jit/window/channel_tiles.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"
#include "ops/kernels/window/blocks.hpp"
#include "ops/kernels/window/convolution.hpp"
#include "ops/kernels/window/filters.hpp"

namespace shapevm::ops {
namespace {

using jit::ChannelFold;
using std::int64_t;

template <typename T>
struct ChannelSlots {
  T channels;
  T block;  ///< The channels of a block, and of a panel of weights.
  T taps;
  T table_bytes;
};

/// The results of a block, and its weights, each stay within these in the first-level cache.
constexpr int64_t block_bytes = 16 << 10;
constexpr int64_t most_weight_bytes = 16 << 10;
/// Enough that a block at the edge of an image has a whole tile down its border.
constexpr int64_t least_positions = 64;
/// A sliding tile is one vector wide, so it needs this many rows to keep enough sums in flight.
constexpr int64_t least_sliding_rows = 5;

template <typename T>
void fold_scalars(ChannelFold fold, const jit::ChannelArgs& args) {
  for (int64_t row = 0; row < args.rows; ++row) {
    for (int64_t i = 0; i < args.width / int64_t{sizeof(T)}; ++i) {
      T result = load_at<T>(&args.identity);
      for (const jit::Tap& tap : std::span(args.taps, args.tap_count)) {
        const std::byte* pixel = args.x + row * args.x_row + tap.a;
        const T x = fold == ChannelFold::weighted_bytes ? static_cast<T>(load_at<std::uint8_t>(pixel, i) - args.zero[0])
                                                        : load_at<T>(pixel, i);
        if (has_weights(fold)) {
          result += x * load_at<T>(args.weights + tap.b, i);
        } else if (fold == ChannelFold::mean) {
          result += x;
        } else if (x > result || std::isnan(x)) {
          result = x;
        }
      }
      store_at<T>(args.y + row * args.y_row, i,
                  fold == ChannelFold::mean ? static_cast<T>(result / args.divisor) : result);
    }
  }
}

class ChannelMethod final : public WindowMethod {
 public:
  ChannelMethod(const KernelRequest& request, ChannelFold fold, bool counts_padding, Tensor packed)
      : fold_(fold),
        x_element_(element_bytes(request.inputs[0].dtype)),
        element_(has_weights(fold) ? 4 : x_element_),
        vector_bytes_(jit::widest_channel_vector(request.isa, fold)),
        counts_padding_(counts_padding),
        packed_(std::move(packed)) {
    if (range_of(request.outputs[0].shape.back()).lowest * element_ < vector_bytes_)
      vector_bytes_ = vector_channel_bytes;
    code_ = jit::compile_channel_tiles(request.planner.code(), fold, vector_bytes_);
  }

  /// Lets strips along `axis` share their pixels between rows, if neighbouring windows overlap.
  void slide_along(jit::CodeCache& cache, const SlidingAxis<Dim>& axis) {
    if (!axis.taps.is_constant() || axis.taps.value() > jit::longest_slide || axis.dilation != 1 ||
        axis.stride.value() >= axis.taps.value()) {
      return;
    }
    line_taps_ = axis.taps.value();
    stride_ = axis.stride.value();
    sliding_code_ = jit::compile_sliding_tiles(cache, fold_, static_cast<int>(line_taps_), static_cast<int>(stride_),
                                               vector_bytes_);
  }

  void compute(const KernelArgs& args, const WindowBlock& block) const noexcept override {
    const auto slots = read_slots<ChannelSlots>(args);
    jit::ChannelArgs tiles{.width = block.channels * element_, .identity = identity()};
    TapSpacing spacing{.counts_padding = counts_padding_};
    if (fold_ == ChannelFold::weighted_bytes) std::ranges::fill(tiles.zero, load_at<std::uint8_t>(args.data[2]));
    if (has_weights(fold_)) {
      tiles.weights = weights_of(args, slots, block);
      spacing.weight_bytes = slots.block * element_;
    }
    Pace pace;
    for_each_strip(block, spacing, block.scratch, [&](const Strip& strip) {
      tiles.x = strip.x + block.channel * x_element_;
      tiles.x_row = strip.x_row;
      tiles.y = strip.y;
      tiles.y_row = strip.y_row;
      tiles.rows = strip.rows;
      tiles.taps = strip.taps;
      tiles.tap_count = strip.tap_count;
      tiles.divisor = counts_padding_ ? static_cast<float>(strip.covered) : static_cast<float>(strip.tap_count);
      run_tiles(tiles, can_slide(strip, spacing.weight_bytes) ? sliding_code_ : code_);
      return pace.spend(strip.rows * strip.tap_count * (tiles.width / 32 + 1));
    });
  }

  std::string describe() const override {
    if (fold_ == ChannelFold::weighted_bytes) return "depthwise conv of bytes";
    return fold_ == ChannelFold::weighted_sum ? "depthwise conv"
           : fold_ == ChannelFold::mean       ? "average pool"
                                              : "max pool";
  }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = {code_, sliding_code_};
    std::erase(functions, nullptr);
    return functions;
  }

 private:
  std::uint32_t identity() const {
    if (fold_ == ChannelFold::max) return std::bit_cast<std::uint32_t>(-std::numeric_limits<float>::infinity());
    return fold_ == ChannelFold::max_int8 ? 0x80808080 : 0;
  }

  const std::byte* weights_of(const KernelArgs& args, const ChannelSlots<int64_t>& slots,
                              const WindowBlock& block) const {
    if (packed_) return static_cast<const std::byte*>(packed_.data()) + block.channel * slots.taps * element_;
    std::byte* panel = block.scratch + slots.table_bytes;
    if (!block.has_new_channels) return panel;
    const FilterLayout layout{.is_transposed = block.is_transposed,
                              .columns = slots.block,
                              .filters = slots.channels,
                              .depth = 1,
                              .taps = slots.taps};
    pack_filters(layout, {args.data[1]}, block.channel / slots.block, 1, panel);
    return panel;
  }

  /// Whether the strip runs along the last axis, with whole lines of taps. Only those have neighbouring weights.
  bool can_slide(const Strip& strip, int64_t weight_bytes) const {
    return sliding_code_ != nullptr && strip.rows >= least_sliding_rows && strip.tap_count >= line_taps_ &&
           strip.taps[line_taps_ - 1].b - strip.taps[0].b == (line_taps_ - 1) * weight_bytes &&
           strip.x_row == stride_ * (strip.taps[1].a - strip.taps[0].a);
  }

  void run_tiles(const jit::ChannelArgs& tiles, const jit::Code* code) const {
    if (code != nullptr && tiles.width >= vector_bytes_ && tiles.tap_count > 0) [[likely]] {
      code->as<jit::ChannelFunction>()(&tiles);
    } else if (fold_ == ChannelFold::max_uint8) {
      fold_scalars<std::uint8_t>(fold_, tiles);
    } else if (fold_ == ChannelFold::max_int8) {
      fold_scalars<std::int8_t>(fold_, tiles);
    } else {
      fold_scalars<float>(fold_, tiles);
    }
  }

  ChannelFold fold_;
  int64_t x_element_;
  int64_t element_;
  int vector_bytes_;
  bool counts_padding_;
  Tensor packed_;
  const jit::Code* code_;
  const jit::Code* sliding_code_ = nullptr;
  int64_t line_taps_ = 0;
  int64_t stride_ = 0;
};

/// Blocks of whole cache lines and of nearly one size, with at most about `most` channels each.
Blocking blocking_of(const KernelRequest& request, WindowPlanner& planner, Dim most, DType result) {
  const Dim channels = request.outputs[0].shape.back();
  const int64_t element = element_bytes(result);
  const Dim block = min(round_up(ceil_div(channels, ceil_div(channels, most)), 64 / element), channels);
  return {.span = channels,
          .channels = block,
          .cells = ceil_div(max(floor_div(block_bytes / element, block), least_positions), planner.cell_size()),
          .flops = planner.taps(),
          .flops_per_cycle = request.isa == Isa::portable ? 1 : 8,
          .scratch_bytes = planner.table_bytes()};
}

}  // namespace

KernelPlan plan_depthwise(const KernelRequest& request, const Convolution& convolution) {
  const Strided& weights = request.inputs[1];
  const Dim taps = product(std::span(weights.shape).subspan(2));
  WindowPlanner planner(request, convolution.axes, convolution.is_transposed);
  Blocking blocking = blocking_of(request, planner, max(floor_div(most_weight_bytes / 4, taps), 32), DType::float32);
  blocking.flops = blocking.flops * 2;
  blocking.flops_per_cycle *= 2;
  Tensor packed;
  if (weights.constant && taps.is_constant() && blocking.channels.is_constant()) {
    const FilterLayout layout{.is_transposed = convolution.is_transposed,
                              .columns = blocking.channels.value(),
                              .filters = blocking.span.value(),
                              .depth = 1,
                              .taps = taps.value()};
    packed = packed_filters(request.planner, layout, weights, nullptr);
  } else {
    blocking.keeps_channels = true;
    blocking.scratch_bytes = blocking.scratch_bytes + taps * blocking.channels * 4;
  }
  const bool has_bytes = request.inputs[0].dtype == DType::uint8;
  const ChannelFold fold = has_bytes ? ChannelFold::weighted_bytes : ChannelFold::weighted_sum;
  auto method = std::make_unique<ChannelMethod>(request, fold, false, std::move(packed));
  if (!convolution.is_transposed) method->slide_along(request.planner.code(), planner.axes().back());
  return planner.plan(std::move(method),
                      pack_slots(ChannelSlots<Dim>{blocking.span, blocking.channels, taps, planner.table_bytes()}),
                      DType::float32, blocking);
}

KernelPlan ChannelPool::plan(const KernelRequest& request) const {
  constexpr int64_t most_channels = 512;
  const DType dtype = request.inputs[0].dtype;
  const ChannelFold fold = pooling != Pooling::max ? ChannelFold::mean
                           : dtype == DType::uint8 ? ChannelFold::max_uint8
                           : dtype == DType::int8  ? ChannelFold::max_int8
                                                   : ChannelFold::max;
  WindowPlanner planner(request, axes, false);
  return planner.plan(
      std::make_unique<ChannelMethod>(request, fold, pooling == Pooling::average_with_padding, Tensor()),
      pack_slots(ChannelSlots<Dim>{}), dtype, blocking_of(request, planner, most_channels, dtype));
}

}  // namespace shapevm::ops
