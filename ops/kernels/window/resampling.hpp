// The kernels of `resize`: one finds the taps of each output position on an axis, and the others apply them.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

struct Resampling {
  enum class Filter : std::uint8_t { nearest, linear, cubic };
  /// From a position in the output to a coordinate in the input.
  enum class Mapping : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel,
    crop,
  };
  enum class Rounding : std::uint8_t { half_down, half_up, floor, ceil };

  Filter filter = Filter::nearest;
  Mapping mapping = Mapping::half_pixel;
  Rounding rounding = Rounding::half_down;
  double cubic_coefficient = 0;
  bool excludes_outside = false;
  bool antialias = false;
  /// The scale was given as a float, not as a ratio of sizes.
  bool has_inexact_scale = false;
};

/// The inputs are four float64 scalars: the scale's numerator and denominator, and the two ends of the crop.
/// The outputs are int64 positions [size, taps] inside the input, their float64 weights, and bool [size], which is
/// true where the coordinate lies outside the input.
KernelPlan plan_resampling_taps(const KernelRequest& request, const Resampling& how, Dim input_size);

/// The inputs are dense float32 or float64 data, the positions and the weights.
KernelPlan plan_interpolation(const KernelRequest& request, int axis);

/// Resamples `axis` and the one after it at once, into float32. The inputs are dense float32 or uint8 data, and the
/// positions and the weights of each axis in turn.
KernelPlan plan_plane_resampling(const KernelRequest& request, int axis);

}  // namespace shapevm::ops
