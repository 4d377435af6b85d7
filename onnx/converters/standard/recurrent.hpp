// LSTM for weights of another form, as ONNX Runtime's quantized one has.
#pragma once

#include "onnx/converter.hpp"

namespace shapevm::onnx {

/// `x[index]`. Part of a constant is a constant itself, which a matmul inside a loop can pack at load.
Value leading_part(Value x, std::int64_t index);

/// `x` times one direction's part of the node's input `weights`.
using Projection = Value (*)(const Use& use, Value x, std::size_t weights, std::int64_t direction);

/// The weights are [directions, features, gates], and only `projection` reads them.
Results lstm_with(const Use& use, Projection projection);

}  // namespace shapevm::onnx
