// The matrices of Winograd's F(m, r), which gives m outputs of a filter with r taps in m + r - 1 multiplications.
//
// A filter and a run of outputs are read as polynomials and evaluated at m + r - 1 points. Transposing the
// interpolation of their product gives y = to_pixels * ((of_filter * g) / divisors . (to_points * x)), where "." is
// elementwise.
#pragma once

#include "jit/window/tile_transform.hpp"

namespace shapevm::ops {

struct WinogradScheme {
  /// At most 8 points. With `is_exact`, they are those that keep the numbers smallest, and otherwise the errors.
  WinogradScheme(int outputs, int taps, bool is_exact);

  int points() const { return outputs + taps - 1; }
  /// The least common multiple of the divisors.
  std::int32_t common_divisor() const;

  int outputs;
  int taps;
  jit::SmallMatrix to_points;
  jit::SmallMatrix of_filter;
  std::vector<std::int32_t> divisors;
  jit::SmallMatrix to_pixels;
};

}  // namespace shapevm::ops
