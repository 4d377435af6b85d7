// Kernels that read an image at positions that a tensor gives. Images and results are dense, of float32 or float64,
// and have their channels last, so that each tap is a run of whole vectors.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

inline constexpr int most_sampled_axes = 3;

struct GridSampling {
  enum class Padding : std::uint8_t { zeros, border, reflect_at_edges, reflect_at_centers };
  int taps;  ///< Along each axis: 1 for the nearest pixel, 2 for linear and 4 for cubic.
  Padding padding;
};

/// [n, sizes..., c], pixel coordinates [n, points, axes] with the last axis first, and optional factors [n, points]
/// give [n, points, c].
KernelPlan plan_grid_sample(const KernelRequest& request, GridSampling sampling);

struct RegionPooling {
  enum class Mode : std::uint8_t { average, max, max_of_pixels };
  Mode mode;
  std::int64_t samples;  ///< Along each axis of a bin, or 0 for about one per pixel.
  double least_size;     ///< Of a region.
};

/// [n, h, w, c], corners in pixels [regions, 4] and int64 image numbers [regions] give [regions, rows, columns, c].
KernelPlan plan_region_pool(const KernelRequest& request, RegionPooling pooling);

}  // namespace shapevm::ops
