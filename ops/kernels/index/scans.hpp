// Kernels that make one plain pass over dense data.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Reports a fault if `applies` is true and the integer or bool input holds a zero. Has no output.
KernelPlan plan_zero_check(const KernelRequest& request, Dim applies, ErrorCode code, const std::string& message);

/// Fills an int64 vector with start + i * step.
KernelPlan plan_progression(const KernelRequest& request, Dim start, Dim step);

/// Fills int64 [rank, count] with the indices of the bool input's first `count` true elements.
KernelPlan plan_nonzero(const KernelRequest& request);

}  // namespace shapevm::ops
