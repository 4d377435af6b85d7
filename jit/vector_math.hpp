// Transcendental functions of float32 vectors. Each is within 4 ULP, with NaN, infinities and subnormals right.
#pragma once

#include "jit/formula.hpp"
#include "jit/vector_block.hpp"

namespace shapevm::jit {

using VectorFunction = Vec (*)(VectorBlock& block, Vec x);

/// Null for a primitive that has none.
VectorFunction vector_function(Primitive primitive);

}  // namespace shapevm::jit
