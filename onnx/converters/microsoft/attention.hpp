// The part of ONNX Runtime's Attention that its quantized form shares.
#pragma once

#include "onnx/converter.hpp"

namespace shapevm::onnx::microsoft {

/// The operands besides the projection. Any may be omitted.
struct AttentionExtras {
  Value mask;
  Value past;  ///< The keys and the values, stacked.
  Value score_bias;
};

/// `projected` is [batch, length, queries + keys + values]. Gives the node's outputs in `dtype`.
Values self_attention(const Use& use, Value projected, const AttentionExtras& extras, DType dtype);

}  // namespace shapevm::onnx::microsoft
