// The check that the layers make of most of their operands.
#pragma once

#include "ops/definition/builder.hpp"

namespace shapevm::ops {

/// `message` is a literal that shows the axis, its size and the wanted size.
inline void require_shape(Builder& builder, Value x, const Dims& shape, std::string_view message) {
  const int rank = static_cast<int>(shape.size());
  builder.require(equal(rank_of(x), rank), "an operand has rank {}, but must have rank {}", {rank_of(x), rank});
  for (int i = 0; i < rank; ++i) builder.require(equal(x->shape[i], shape[i]), message, {i, x->shape[i], shape[i]}, i);
}

}  // namespace shapevm::ops
