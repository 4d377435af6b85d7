// Batches of matrix products: what a call computes, and its plan.
#pragma once

#include "ops/definition/builder.hpp"
#include "ops/kernels/product/weights/packed_weight.hpp"

namespace shapevm::ops {

/// [..., m, k] x [..., k, n] with equal batch axes, in a dtype of 4 or 8 bytes. With float32, the right factor may be
/// float16. Sums of 4 bytes take an epilogue.
struct MatrixProduct final : Descriptor {
  explicit MatrixProduct(bool quantizes = false) : may_quantize(quantizes) {}
  KernelPlan plan(const KernelRequest& request) const override;

  /// The left factor may be rounded to 8 bits if the right one is a 4-bit weight.
  bool may_quantize;
};

/// [..., m, k] x a weight that the kernel holds. For LeftFormat::bytes a second input has the zero points, [..., m, 1].
struct WeightProduct final : Descriptor {
  WeightProduct(Weight right, LeftFormat format) : weight(std::move(right)), left(format) {}
  KernelPlan plan(const KernelRequest& request) const override;

  Weight weight;
  LeftFormat left;
};

// These add such calls, on operands that have been checked.

Value multiply(Builder& builder, Value a, Value b, bool may_quantize = false);
Value multiply(Builder& builder, const Values& inputs, const Weight& weight, LeftFormat left);

}  // namespace shapevm::ops
