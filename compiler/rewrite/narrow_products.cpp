// Lets a product take in the nodes that widen its weight, before folding would make a wide copy of it.
#include "compiler/rewrite/quantized.hpp"
#include "ops/kernels/product/matmul.hpp"

namespace shapevm::compiler {
namespace {

using ops::LeftFormat;
using ops::Value;

/// Up to this depth, a sum of products of two differences of bytes fits in an int32.
constexpr std::int64_t deepest_integer_sum = 16384;

Value first_column(Graph& graph, Value x) { return graph.slice(x, ops::rank_of(x) - 1, 0, 1); }

/// The int32 product of `a` and `weight`, both without their scales.
Value multiply_integers(Graph& graph, const Dequantized& a, ops::Weight weight) {
  Value bytes = a.values;
  Value zero = graph.scalar(0, DType::int32);
  if (a.zero != nullptr) {
    const std::optional<double> known = graph.known_scalar(a.zero);
    zero = known ? graph.scalar(*known, DType::int32) : graph.cast(first_column(graph, a.zero), DType::int32);
  }
  if (bytes->dtype == DType::int8) {
    bytes = graph.map(Primitive::bit_xor, {graph.cast(bytes, DType::uint8), graph.scalar(128, DType::uint8)});
    zero = graph.map(Primitive::add, {zero, graph.scalar(128, DType::int32)});
  }
  Dims zeros = bytes->shape;
  zeros.back() = 1;
  weight.scales = {};
  return ops::multiply(graph, {bytes, graph.broadcast_to(zero, zeros)}, weight, LeftFormat::bytes);
}

Value multiply_dequantized(Graph& graph, const Dequantized& a, const ops::Weight& weight) {
  Value scale = a.scale != nullptr ? first_column(graph, a.scale) : graph.scalar(1, DType::float32);
  if (weight.scales) {
    scale = graph.map(Primitive::mul, {scale, graph.cast(column_values(graph, weight, weight.scales), DType::float32)});
  }
  return graph.map(Primitive::mul, {graph.cast(multiply_integers(graph, a, weight), DType::float32), scale});
}

Value in_runs(Rewriting& context, Value a, const ops::Weight& weight, int run) {
  const std::int64_t bytes = ops::bytes_of_runs(weight, run);
  const Layout& layout = edge_of(a)->layout;
  Key key{"runs"};
  key.add(edge_of(a)->node).add(layout.shape).add(layout.strides).add(Dims{layout.offset, run, bytes});
  Value& runs = context.made[key.bytes];
  if (runs != nullptr) return runs;
  ops::TensorType type{DType::uint8, a->shape};
  type.shape.back() = bytes;
  const auto plan = [run](const ops::KernelRequest& request) { return ops::plan_runs(request, run); };
  return runs = context.graph.kernel({.inputs = {context.graph.dense(a)}, .outputs = {type}, .plan = plan})[0];
}

}  // namespace

Value keep_weight_narrow(Rewriting& context, const Node& node) {
  const auto* product = producer_as<ops::MatrixProduct>(node);
  if (product == nullptr || node.foldable || size_of(node.dtype) != 4 || node.dtype == DType::uint32) return nullptr;
  Graph& graph = context.graph;
  const Value a = graph.refreshed(node.producer->args[0]);
  const std::optional<ops::Weight> weight = as_weight(*edge_of(graph.refreshed(node.producer->args[1])));
  // A matrix of a few columns would be mostly padding.
  if (!weight || weight->columns < 4 || edge_of(a)->node->foldable) return nullptr;
  if (weight->values.bits() > 8) return ops::multiply(graph, {a}, *weight, LeftFormat::plain);

  const bool sums_bytes = weight->values.bits() == 8 && weight->blocks() == 1 && weight->has_plain_zeros() &&
                          (!weight->scales || is_float(weight->scales.dtype));
  if (const std::optional<Dequantized> left = sums_bytes ? as_dequantized(graph, a) : std::nullopt) {
    if (node.dtype == DType::int32) return multiply_integers(graph, *left, *weight);
    if (weight->depth <= deepest_integer_sum) return multiply_dequantized(graph, *left, *weight);
  }
  if (node.dtype == DType::int32) return nullptr;
  if (const int run = product->may_quantize ? ops::takes_runs(context.code, *weight) : 0) {
    return ops::multiply(graph, {in_runs(context, a, *weight, run)}, *weight, LeftFormat::runs);
  }
  if (weight->blocks() > 1 && weight->block % ops::scaled_weight_grain(*weight) != 0) return nullptr;
  return ops::multiply(graph, {a}, *weight, LeftFormat::plain);
}

}  // namespace shapevm::compiler
