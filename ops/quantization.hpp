// What the quantization operators share with the compiler's rewrites.
#pragma once

#include "ops/definition/builder.hpp"

namespace shapevm::ops {

/// The 2- or 4-bit fields of uint8 `bytes` along their last axis, as int8 or uint8.
Value unpack_bits(Builder& builder, Value bytes, int bits, DType dtype);

}  // namespace shapevm::ops
