// Kernels on stacks of matrices.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Dense rows [m, k], matrices [groups, k, n] with any strides, and dense int64 choices [m, s] give [m, s, n].
/// The matrices have the dtype of the rows, or float16 where that is float32.
KernelPlan plan_grouped_matmul(const KernelRequest& request);

/// Dense float64 [..., n, n] gives [...].
KernelPlan plan_determinant(const KernelRequest& request);

}  // namespace shapevm::ops
