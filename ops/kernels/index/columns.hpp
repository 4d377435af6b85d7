// Kernels that work down the columns of a dense tensor a row at a time, so that they need no transposed copy.
// Their dtypes are those that `kernel_dtype` gives.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Applies a row primitive to the axes [first, last). An empty column gives the identity of `original`, the dtype
/// that the input had before it was widened.
struct ColumnReduction final : Descriptor {
  ColumnReduction(Primitive applied, int first_axis, int last_axis, DType narrow)
      : primitive(applied), first(first_axis), last(last_axis), original(narrow) {}
  KernelPlan plan(const KernelRequest& request) const override;

  Primitive primitive;
  int first;
  int last;
  DType original;
};

/// The sums of (x - centre)^2 over the axes [first, last), for floats. The second input has the output's shape.
KernelPlan plan_squared_deviations(const KernelRequest& request, int first, int last);

/// Running sums or products along an axis, for the row primitive of that.
KernelPlan plan_running_totals(const KernelRequest& request, Primitive primitive, int axis, bool exclusive,
                               bool reverse);

/// The logarithms of the running sums of exponentials, for float64.
KernelPlan plan_log_cumsum_exp(const KernelRequest& request, int axis);

}  // namespace shapevm::ops
