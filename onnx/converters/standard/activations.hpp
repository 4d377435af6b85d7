// The activation functions that several operators share.
#pragma once

#include <numbers>

#include "onnx/compose.hpp"

namespace shapevm::onnx {

inline Value elu(Value x, double alpha) { return where(less(x, 0), (emit("exp", {x}) - 1) * alpha, x); }

inline Value gelu(Value x) { return (emit("erf", {x * (1 / std::numbers::sqrt2)}) + 1) * x * 0.5; }

inline Value tanh_gelu(Value x) {
  using std::numbers::sqrt2, std::numbers::inv_sqrtpi;
  return (emit("tanh", {(x * x * 0.044715 + 1) * x * (sqrt2 * inv_sqrtpi)}) + 1) * x * 0.5;
}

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
