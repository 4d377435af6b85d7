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

/// The transform of weights that were packed as `layout` says. Integers are not divided by the scheme's divisors.
Tensor transformed_filters(Planner& planner, const PointLayout& points, const FilterLayout& layout,
                           const Tensor& packed);

/// The largest sum of the magnitudes of one packed integer filter.
std::int64_t heaviest_filter(Planner& planner, const FilterLayout& layout, const Tensor& packed);

/// Immutable.
class Winograd {
 public:
  /// Nothing where direct convolution is as good. Otherwise it changes the axes' grains and `blocking` to suit it.
  static std::optional<Winograd> choose(Planner& planner, const FilterLayout& layout, const Tensor& packed,
                                        std::vector<SlidingAxis<Dim>>& axes, Blocking& blocking);

  /// Returns false if the block is left to direct convolution: because it is too small to gain, or because it has an
  /// infinity or a NaN, which the transforms spread over a whole tile.
  bool compute(const WindowBlock& block, std::byte* scratch) const noexcept;

  /// Such as "F(4, 3)".
  std::string name() const;
  void append_code(std::vector<const jit::Code*>& code) const;

 private:
  class Box;

  Winograd(jit::CodeCache& cache, PointLayout layout, std::vector<int> axes, std::int64_t taps);

  PointLayout layout_;
  std::vector<int> axes_;  ///< Those with several taps.
  std::int64_t taps_;
  Tiles tiles_;
  const jit::Code* to_points_;
  const jit::Code* to_pixels_;
  Tensor weights_;
};

}  // namespace shapevm::ops
