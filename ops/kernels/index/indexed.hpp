// The kernels of gathers and scatters. Input 0 is the data, input 1 holds int32 or int64 indices, and input 2 the
// updates. Every index is checked, even if the output is empty.
//
// A scatter joins old and new values by `primitive`, for a dtype that `kernel_dtype` gives, or else replaces them.
#pragma once

#include <optional>

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Each index is `depth` coordinates, into the data's axes from `first_axis` on, and picks a slice of the later axes.
struct SliceIndexing {
  int first_axis = 0;
  int depth = 1;
  /// Each position on the axes before `first_axis` has indices of its own.
  bool is_batched = false;
};

// These two need dense inputs.
KernelPlan plan_gather_slices(const KernelRequest& request, SliceIndexing indexing);
KernelPlan plan_scatter_slices(const KernelRequest& request, int depth, std::optional<Primitive> primitive);

/// `plan_gather_slices` along one axis, as np.take.
struct Take final : Descriptor {
  explicit Take(int along) : axis(along) {}
  KernelPlan plan(const KernelRequest& request) const override { return plan_gather_slices(request, {axis}); }

  int axis;
};

KernelPlan plan_gather_elements(const KernelRequest& request, int axis);
/// The data must be dense.
KernelPlan plan_scatter_elements(const KernelRequest& request, int axis, std::optional<Primitive> primitive);

}  // namespace shapevm::ops
