// The kernel that writes consecutive entries of one axis, from a position that each row of the batch has for itself.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// An UpdateKernel on the data, the updates and a dense int64 vector of starts. `axis` is not 0. Takes any strides.
KernelPlan plan_tensor_scatter(const KernelRequest& request, int axis, bool is_circular);

}  // namespace shapevm::ops
