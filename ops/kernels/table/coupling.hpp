// The probabilities of classes from those of their pairs.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// (dense float32[rows, classes * (classes - 1) / 2]) -> float32[rows, classes].
KernelPlan plan_pairwise_coupling(const KernelRequest& request, std::int64_t classes);

}  // namespace shapevm::ops
