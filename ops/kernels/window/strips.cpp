#include "ops/kernels/window/strips.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/bytes.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;
using Axis = SlidingAxis<int64_t>;

/// A strip runs along the innermost axis if it then has this many rows, and otherwise along its longest.
constexpr int64_t enough_rows = 6;

int64_t steps_to_cover(int64_t distance, int64_t step) { return step == 1 ? distance : divide_up(distance, step); }

/// The outputs of one axis that use the same taps: all of them, or for a transposed window every `stride`-th.
struct Phase {
  int64_t start;     ///< The input that tap 0 of the first output reads.
  int64_t advance;   ///< In inputs, from one output to the next.
  int64_t dilation;  ///< In inputs, from one tap to the next.
  int64_t taps;
  int64_t first_weight = 0;
  int64_t weight_step = 1;

  static Phase forward(const Axis& axis, int64_t output) {
    return {output * axis.stride - axis.pad_before, axis.stride, axis.dilation, axis.taps};
  }

  static Phase transposed(const Axis& axis, int64_t output) {
    const int64_t common = axis.dilation == 1 ? 1 : std::gcd(axis.stride, axis.dilation);
    const int64_t step = axis.stride / common;
    const int64_t base = output + axis.pad_before - (axis.taps - 1) * axis.dilation;
    for (int64_t tap = 0; tap < std::min(step, axis.taps); ++tap) {
      const int64_t reached = base + tap * axis.dilation;
      if (reached % axis.stride != 0) continue;
      return {reached / axis.stride, 1, axis.dilation / common, divide_up(axis.taps - tap, step), tap, step};
    }
    return {0, 1, 1, 0};
  }

  /// How many taps from `from` on lie before `bound`. Shortens `run` to the outputs for which that stays so.
  int64_t taps_before(int64_t bound, int64_t from, int64_t& run) const {
    if (from >= bound || taps == 0) return 0;
    const int64_t count = std::min(taps, steps_to_cover(bound - from, dilation));
    run = std::min(run, steps_to_cover(bound - from - (count - 1) * dilation, advance));
    return count;
  }
};

class Walk {
 public:
  Walk(const WindowBlock& block, const TapSpacing& spacing, StripVisitor& visitor)
      : block_(block), spacing_(spacing), visitor_(visitor) {
    int64_t bytes = spacing.weight_bytes;
    for (int axis = block.rank; axis-- > 0; bytes *= block.axes[axis].taps) weight_strides_[axis] = bytes;
  }

  /// `outer` describes the corner and the taps that the axes before `index` have chosen.
  bool descend(int index, const Strip& outer, jit::Tap* table) {
    if (index == block_.rank) return visit_patch(outer);
    const Axis& axis = block_.axes[index];
    const int64_t phases = block_.is_transposed ? axis.stride : 1;
    for (int64_t offset = 0; offset < std::min(phases, block_.count[index]); ++offset) {
      const int64_t output = block_.first[index] + offset;
      const Phase phase = block_.is_transposed ? Phase::transposed(axis, output) : Phase::forward(axis, output);
      const int64_t outputs = steps_to_cover(block_.count[index] - offset, phases);
      for (int64_t done = 0, run = 0; done < outputs; done += run) {
        const int64_t from = phase.start + done * phase.advance;
        run = outputs - done;
        const int64_t low = phase.taps_before(0, from, run);
        const int64_t high = phase.taps_before(axis.inputs, from, run);
        Strip inner = outer;
        if (spacing_.counts_padding) {
          inner.covered *= static_cast<double>(phase.taps_before(axis.inputs + axis.pad_after, from, run));
        }
        inner.y += (offset + done * phases) * block_.result_strides[index];
        if (high > low) inner.x += (from + low * phase.dilation) * axis.input_stride;
        counts_[index] = run;
        x_steps_[index] = run > 1 && high > low ? phase.advance * axis.input_stride : 0;
        y_steps_[index] = run > 1 ? phases * block_.result_strides[index] : 0;
        if (!descend(index + 1, inner, add_taps(index, phase, low, high - low, inner, table))) return false;
      }
    }
    return true;
  }

 private:
  /// Gives each tap of `strip` `count` along this axis, from `low` on. Returns the end of the table that is in use.
  jit::Tap* add_taps(int index, const Phase& phase, int64_t low, int64_t count, Strip& strip, jit::Tap* table) const {
    if (count <= 0) strip.tap_count = 0;
    if (strip.tap_count == 0 || block_.axes[index].taps == 1) return table;
    const int64_t x_step = count > 1 ? phase.dilation * block_.axes[index].input_stride : 0;
    if (index + 1 == block_.rank && count > 1 && x_step == spacing_.joined_bytes && x_step != 0 &&
        phase.weight_step == 1) {
      strip.joined = std::exchange(count, 1);
    }
    const int64_t weight_step = phase.weight_step * weight_strides_[index];
    const int64_t first_weight = phase.first_weight * weight_strides_[index] + low * weight_step;
    jit::Tap* next = table;
    for (const jit::Tap* tap = strip.taps; tap != strip.taps + strip.tap_count; ++tap) {
      for (int64_t i = 0; i < count; ++i) *next++ = {tap->a + i * x_step, tap->b + first_weight + i * weight_step};
    }
    strip.taps = table;
    strip.tap_count = next - table;
    return next;
  }

  bool visit_patch(Strip strip) {
    int along = block_.rank - 1;
    for (int axis = along; axis-- > 0 && counts_[along] < enough_rows;) {
      if (counts_[axis] > counts_[along]) along = axis;
    }
    strip.rows = counts_[along];
    strip.x_row = x_steps_[along];
    strip.y_row = y_steps_[along];
    return visit_lines(0, along, strip);
  }

  bool visit_lines(int axis, int along, Strip& strip) {
    while (axis < block_.rank && (axis == along || counts_[axis] == 1)) ++axis;
    if (axis == block_.rank) return visitor_.visit(strip);
    const std::byte* const x = strip.x;
    std::byte* const y = strip.y;
    for (int64_t i = 0; i < counts_[axis]; ++i) {
      strip.x = x + i * x_steps_[axis];
      strip.y = y + i * y_steps_[axis];
      if (!visit_lines(axis + 1, along, strip)) return false;
    }
    return true;
  }

  const WindowBlock& block_;
  const TapSpacing& spacing_;
  StripVisitor& visitor_;
  int64_t weight_strides_[limits::rank];
  // Of the patch at hand.
  int64_t counts_[limits::rank];
  int64_t x_steps_[limits::rank];
  int64_t y_steps_[limits::rank];
};

}  // namespace

void visit_strips(const WindowBlock& block, const TapSpacing& spacing, jit::Tap* table,
                  StripVisitor& visitor) noexcept {
  const Strip corner{
      .x = block.image, .y = block.result, .taps = &jit::only_tap, .tap_count = 1, .joined = 1, .covered = 1};
  Walk(block, spacing, visitor).descend(0, corner, table);
}

}  // namespace shapevm::ops
