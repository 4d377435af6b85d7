// The position of the largest or smallest element along an axis of a dense tensor of any dtype, with no scratch.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// NaN beats every number.
struct Extreme {
  int axis = 0;
  bool is_largest = true;
  bool takes_last = false;  ///< Of equal ones.
};

/// The axis is not empty, and the output is int64.
KernelPlan plan_extreme_position(const KernelRequest& request, Extreme which);

}  // namespace shapevm::ops
