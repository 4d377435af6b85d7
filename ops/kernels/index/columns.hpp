// Kernels that work down the columns of a dense tensor a row at a time, so that they need no transposed copy.
// Their dtypes are those that `kernel_dtype` gives.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Applies a row primitive to the axes [first, last). An empty column gives the identity of `original`, the dtype
/// that the input had before it was widened.
KernelPlan plan_column_reduction(const KernelRequest& request, Primitive primitive, int first, int last,
                                 DType original);

/// Running sums or products along an axis, for the row primitive of that.
KernelPlan plan_running_totals(const KernelRequest& request, Primitive primitive, int axis, bool exclusive,
                               bool reverse);

/// The logarithms of the running sums of exponentials, for float64.
KernelPlan plan_log_cumsum_exp(const KernelRequest& request, int axis);

}  // namespace shapevm::ops
