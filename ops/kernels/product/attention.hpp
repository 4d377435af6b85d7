// Plans two matrix products with row-wise work between them as one kernel, which holds only a few rows of scores.
#pragma once

#include <optional>

#include "ops/kernels/kernel.hpp"
#include "ops/kernels/product/score_mask.hpp"

namespace shapevm::ops {

/// output = request.epilogue(scores(q x k) x v), in float32. The request's inputs are q [..., m, d], k [..., d, n] and
/// v [..., n, e], with equal batch axes, and k and v may be float16. `scores` may reduce rows, and its operands are
/// [..., m, n]. A fourth input has q x k already while `has_scores` holds, and threads then share the output's columns.
/// With `mask`, a block of queries leaves out the last keys where none of them would get any weight.
/// Pointers come in the order of the inputs, the operands of `scores`, those of the epilogue, the output.
KernelPlan plan_attention(const KernelRequest& request, const Epilogue& scores, Dim has_scores = 0,
                          const std::optional<ScoreMask>& mask = {});

}  // namespace shapevm::ops
