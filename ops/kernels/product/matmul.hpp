// Plans a batch of matrix products.
#pragma once

#include "ops/builder.hpp"

namespace shapevm::ops {

/// The request's inputs are [..., m, k] and [..., k, n] with equal batch axes, in a dtype of 4 or 8 bytes. Only float32
/// takes an epilogue.
KernelPlan plan_matmul(const KernelRequest& request);

/// A call of `plan_matmul`.
struct MatrixProduct final : Descriptor {
  KernelPlan plan(const KernelRequest& request) const override { return plan_matmul(request); }
};

/// Such a call on operands that have been checked.
Value multiply(Builder& builder, Value a, Value b);

}  // namespace shapevm::ops
