// Plans a batch of matrix products.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// The request's inputs are [..., m, k] and [..., k, n] with equal batch axes, in a dtype of 4 or 8 bytes. Only float32
/// takes an epilogue.
KernelPlan plan_matmul(const KernelRequest& request);

}  // namespace shapevm::ops
