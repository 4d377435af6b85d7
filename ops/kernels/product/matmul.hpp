// Plans a batch of matrix products.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// The site's inputs are [..., m, k] and [..., k, n] with equal batch axes, in a dtype of 4 or 8 bytes. Only float32
/// takes an epilogue.
KernelPlan plan_matmul(const KernelSite& site);

}  // namespace shapevm::ops
