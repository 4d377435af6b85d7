// Transcendental functions of vectors. Each is within 4 ULP, with NaN, infinities and subnormals right.
#pragma once

#include "jit/formula.hpp"
#include "jit/vector/block.hpp"

namespace shapevm::jit {

/// Whether it is `pow` or a transcendental function.
bool is_function(Primitive primitive);
/// `lane_bytes` is 4 for float32 and 8 for float64.
bool has_vector_function(Primitive primitive, int lane_bytes);
/// `y` is the exponent of `pow`.
Vec lower_function(VectorBlock& block, Primitive primitive, int lane_bytes, Vec x, Vec y);
/// A cheaper `exp`, for an `x` that is never above 0.
Vec lower_decay(VectorBlock& block, int lane_bytes, Vec x);

}  // namespace shapevm::jit
