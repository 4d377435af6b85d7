// Plans two matrix products with row-wise work between them as one kernel, which holds only a few rows of scores.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// output = request.epilogue(scores(q x k) x v), in float32. The request's inputs are q [..., m, d], k [..., d, n] and
/// v [..., n, e], with equal batch axes, and k and v may be float16. `scores` may reduce rows, and its operands are
/// [..., m, n]. Pointers come in the order q, k, v, the operands of `scores`, those of the epilogue, the output.
KernelPlan plan_attention(const KernelRequest& request, const Epilogue& scores);

}  // namespace shapevm::ops
