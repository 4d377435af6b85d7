// A convolution's weights in the order in which its tiles read them.
#pragma once

#include "core/bytes.hpp"
#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Packed weights are [group][panel][tap][step][column][depth in the step], with zeros past the last filter and depth.
/// The source is [filters, depth, taps] for each group or, transposed, [depth, filters, taps] with the last tap first.
struct FilterLayout {
  DType source = DType::float32;
  /// The source's own for floats. 8-bit weights lose their zero points as int16, and the middle of their range as int8.
  DType packed = DType::float32;
  bool is_transposed = false;
  std::int64_t columns = 1;  ///< Filters in a panel.
  std::int64_t groups = 1;
  std::int64_t filters = 0;  ///< In a group.
  std::int64_t depth = 0;    ///< The input channels of a group.
  std::int64_t taps = 0;
  bool has_quads = false;  ///< Whether a step has four int8, for an image of bytes. Other integers come in pairs.

  std::int64_t step_depth() const { return is_float(source) ? 1 : has_quads ? 4 : 2; }
  std::int64_t steps() const {
    return is_float(source) ? depth : has_quads ? divide_up(depth, 4) : divide_up(depth, 2);
  }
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

/// What the int8 weights of a filter lack: the middle of their range less their zero point.
int remainder_of(const FilterLayout& layout, const void* zeros, std::int64_t filter) noexcept;

/// Packs `count` panels, numbered through all groups.
void pack_filters(const FilterLayout& layout, const FilterSource& source, std::int64_t first, std::int64_t count,
                  std::byte* to) noexcept;

/// All panels of constant weights, shared by every variant. A subnormal becomes 0, since some CPUs take a hundred
/// cycles to multiply by one. `zeros` is null for floats.
Tensor packed_filters(Planner& planner, const FilterLayout& layout, const Strided& weights, const Strided* zeros);

/// Constant weights, which give their panels as `layout` describes them. Many 8-bit weights that need int16 are kept
/// as bytes all the same, and widened for each use. Immutable.
class ConstantFilters {
 public:
  ConstantFilters(Planner& planner, const FilterLayout& layout, const Strided& weights, const Strided* zeros);

  const FilterLayout& layout() const { return layout_; }
  bool needs_widening() const { return !offsets_.empty(); }
  /// What is kept of all the panels.
  std::span<const std::byte> stored() const { return {static_cast<const std::byte*>(packed_.data()), packed_.bytes()}; }

  /// `count` panels from `first` on. If they need widening, they are written to `room`.
  const std::byte* panels(std::int64_t first, std::int64_t count, std::byte* room) const noexcept;

  /// For quads, those of zero_points.hpp, from panel `first` on.
  const std::byte* totals(std::int64_t first) const noexcept;

  /// The layout and the panels with quads as pairs of int16. `room` grows if they must be written.
  FilterLayout paired_layout() const;
  const std::byte* paired_panels(std::int64_t first, std::int64_t count, std::vector<std::byte>& room) const;

 private:
  FilterLayout layout_;
  Tensor packed_;
  Tensor totals_;
  std::vector<std::int16_t> offsets_;  ///< For each panel, what one step of its bytes lacks.
};

}  // namespace shapevm::ops
