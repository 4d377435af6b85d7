// The activation functions that are both ONNX operators and choices of the recurrent operators.
#pragma once

#include "onnx/compose.hpp"

namespace shapevm::onnx {

inline Value elu(Value x, double alpha) { return where(less(x, 0), (emit("exp", {x}) - 1) * alpha, x); }

inline Value hard_sigmoid(Value x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }

inline Value leaky_relu(Value x, Argument slope) { return where(less(x, 0), x * slope, x); }

/// log(1 + exp(x)), in a form that cannot overflow.
inline Value softplus(Value x) {
  const Value tail = emit("log1p", {emit("exp", {emit("neg", {emit("abs", {x})})})});
  return emit("relu", {x}) + tail;
}

inline Value softsign(Value x) { return x / (emit("abs", {x}) + 1); }

inline Value thresholded_relu(Value x, double alpha) { return where(less(alpha, x), x, 0); }

}  // namespace shapevm::onnx
