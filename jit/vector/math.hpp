// Transcendental functions of vectors. Each is within 4 ULP, with NaN, infinities and subnormals right.
#pragma once

#include "jit/formula.hpp"
#include "jit/vector/block.hpp"

namespace shapevm::jit {

/// `lane_bytes` is 4 for float32 and 8 for float64.
bool has_vector_function(Primitive primitive, int lane_bytes);
Vec lower_function(VectorBlock& block, Primitive primitive, int lane_bytes, Vec x);

}  // namespace shapevm::jit
