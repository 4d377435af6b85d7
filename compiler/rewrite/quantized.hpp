// Reads narrow formats back from the nodes that widen them, however a model spelled those.
#pragma once

#include <optional>

#include "compiler/rewrite/rewrite.hpp"
#include "ops/kernels/product/weights/weight.hpp"

namespace shapevm::compiler {

/// The weight that `b` is, if it has the shape [..., depth, columns], is the same at every batch index, and comes from
/// narrower constants by exact casts, one subtraction and one multiplication.
std::optional<ops::Weight> as_weight(const Edge& b);

/// A part of a weight with one block, as a vector with an element for each column.
ops::Value column_values(Graph& graph, const ops::Weight& weight, const ops::WeightPart& part);

/// (values - zero) * scale. All three have one shape, and the last two may be null.
struct Dequantized {
  ops::Value values;  ///< int8 or uint8.
  ops::Value zero;    ///< Of any dtype, but each element is an integer.
  ops::Value scale;   ///< float32.
};

/// The same for a float32 or int32 tensor of any kind. The zero point and the scale do not change along the last axis.
std::optional<Dequantized> as_dequantized(Graph& graph, ops::Value x);

/// What `x` is a cast of, with the same views, if that has `dtype`. Otherwise null.
ops::Value before_cast(Graph& graph, ops::Value x, DType dtype);

}  // namespace shapevm::compiler
