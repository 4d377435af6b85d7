// Kernels that walk along time with a state of fixed size. All their operands are dense float32.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// x [n, c, length], weights [c, taps], bias [c] and the past [n, c, history] give y like x, and the new past.
KernelPlan plan_causal_conv(const KernelRequest& request, std::int64_t dilation);

/// Queries, keys and values [n, time, heads, size], the state [n, value heads, key size, value size], factors of decay
/// [n, time, value heads, key size or 1] and, if `corrects`, rates [n, time, value heads] give the output
/// [n, time, heads, value size], the last state and, if there is a third output, the state after each step.
KernelPlan plan_linear_attention(const KernelRequest& request, bool corrects, double scale);

}  // namespace shapevm::ops
