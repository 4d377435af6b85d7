// Kernels that order dense data of any dtype. NaN is the largest value, and -0 equals 0.
// Those whose output size was measured beforehand fill exactly that size, whatever the data holds now.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// The outputs are the values and their int64 indices.
KernelPlan plan_top_k(const KernelRequest& request, int axis, bool largest);

/// Counts the distinct slices along the input's first axis.
KernelPlan plan_unique_count(const KernelRequest& request);
/// The outputs are each distinct slice's first position, each slice's group, and each group's size.
KernelPlan plan_unique(const KernelRequest& request, bool sorted);

}  // namespace shapevm::ops
