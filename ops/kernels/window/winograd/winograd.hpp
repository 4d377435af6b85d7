// Convolution with fewer multiplications, by Winograd's method, for constant filters with a stride of 1.
//
// Tiles of the image are transformed into points. Each point is then one matrix product over the channels, and the
// results are transformed back. Integer sums stay exact. Along a single axis, a long filter is cut into chunks as long
// as a tile's outputs, so that a later chunk reads the points of a later tile.
#pragma once

#include <optional>

#include "ops/kernels/product/tiles.hpp"
#include "ops/kernels/window/blocks.hpp"
#include "ops/kernels/window/filters.hpp"
#include "ops/kernels/window/winograd/scheme.hpp"

namespace shapevm::ops {

/// How the weights are transformed, and in which order they then lie: [block][point][panel][chunk][step][column].
struct PointLayout {
  WinogradScheme scheme;
  int axes;
  std::int64_t chunks;
  std::int64_t panels;  ///< In a block.
  /// Of the filters, with one tap standing for a chunk. Integers are int16.
  FilterLayout filters;

  std::int64_t points() const { return axes == 2 ? std::int64_t{scheme.points()} * scheme.points() : scheme.points(); }
  std::int64_t point_bytes() const { return panels * filters.panel_bytes(); }
  std::int64_t blocks() const { return divide_up(filters.panels_in_group(), panels); }
};

/// Takes the packed panels of one block of filters to its points. Integers are not divided by the scheme's divisors.
/// Immutable.
class FilterTransform {
 public:
  /// One tap's share in a point.
  struct Share {
    std::int64_t offset;  ///< In the packed panel, in elements.
    float factor;
  };

  /// `layout` is that of the packed panels.
  FilterTransform(const PointLayout& points, const FilterLayout& layout);

  void apply(const std::byte* panels, std::int64_t count, std::byte* to) const noexcept;

 private:
  template <typename From, typename To>
  void apply(const From* panels, std::int64_t count, To* to) const;

  std::int64_t points_;
  std::int64_t chunks_;
  std::int64_t block_panels_;
  FilterLayout layout_;
  std::vector<std::vector<Share>> shares_;  ///< [chunk][point]
};

/// The points of every block.
Tensor transformed_filters(Planner& planner, const PointLayout& points, const ConstantFilters& filters);

/// The largest sum of the magnitudes of one packed integer filter.
std::int64_t heaviest_filter(Planner& planner, const ConstantFilters& filters);

/// Immutable.
class Winograd {
 public:
  /// Nothing where direct convolution is as good. Otherwise it changes the axes' grains and `blocking` to suit it.
  static std::optional<Winograd> choose(Planner& planner, const ConstantFilters& filters,
                                        std::vector<SlidingAxis<Dim>>& axes, Blocking& blocking);

  /// Returns false if the block is left to direct convolution: because it is too small to gain, or because it has an
  /// infinity or a NaN, which the transforms spread over a whole tile. `panels` has the block's packed filters, and
  /// `zero` is the zero point of an image of bytes.
  bool compute(const WindowBlock& block, const std::byte* panels, int zero, std::byte* scratch) const noexcept;

  /// Such as "F(4, 3)".
  std::string name() const;
  void append_code(std::vector<const jit::Code*>& code) const;

 private:
  class Box;

  Winograd(jit::CodeCache& cache, PointLayout layout, const ConstantFilters& filters, std::vector<int> axes);

  PointLayout layout_;
  std::vector<int> axes_;     ///< Those with several taps.
  std::int64_t direct_cost_;  ///< Of one position, in quarters of a point.
  int vector_;                ///< Of the transforms, in bytes.
  Tiles tiles_;
  const jit::Code* to_points_;
  const jit::Code* to_pixels_;
  FilterTransform filter_transform_;
  Tensor weights_;  ///< Without them, each block transforms its own.
};

}  // namespace shapevm::ops
