// A convolution's weights in the order in which its tiles read them.
#pragma once

#include "core/bytes.hpp"
#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Packed weights are [group][panel][tap][step][column][depth in the step], with zeros past the last filter and depth.
/// The source is [filters, depth, taps] for each group or, transposed, [depth, filters, taps] with the last tap first.
struct FilterLayout {
  DType source = DType::float32;
  /// The source's own for floats. 8-bit weights lose their zero points, and are int16 unless they still fit in int8.
  DType packed = DType::float32;
  bool is_transposed = false;
  std::int64_t columns = 1;  ///< Filters in a panel.
  std::int64_t groups = 1;
  std::int64_t filters = 0;  ///< In a group.
  std::int64_t depth = 0;    ///< The input channels of a group.
  std::int64_t taps = 0;

  std::int64_t step_depth() const { return is_float(source) ? 1 : 2; }
  std::int64_t steps() const { return is_float(source) ? depth : divide_up(depth, 2); }
  std::int64_t step_bytes() const { return columns * step_depth() * static_cast<std::int64_t>(size_of(packed)); }
  std::int64_t tap_bytes() const { return steps() * step_bytes(); }
  std::int64_t panel_bytes() const { return taps * tap_bytes(); }
  std::int64_t panels_in_group() const { return divide_up(filters, columns); }
};

/// Dense weights, and for integers a zero point of the same dtype for each filter.
struct FilterSource {
  const void* weights = nullptr;
  const void* zeros = nullptr;
};

/// Packs `count` panels, numbered through all groups.
void pack_filters(const FilterLayout& layout, const FilterSource& source, std::int64_t first, std::int64_t count,
                  std::byte* to) noexcept;

/// All panels of constant weights, shared by every variant. A subnormal becomes 0, since some CPUs take a hundred
/// cycles to multiply by one. `zeros` is null for floats.
Tensor packed_filters(Planner& planner, const FilterLayout& layout, const Strided& weights, const Strided* zeros);

}  // namespace shapevm::ops
