// Lets convolutions and pools read the 8-bit tensors that a model dequantizes for them.
#include <algorithm>
#include <cmath>

#include "compiler/rewrite/quantized.hpp"
#include "jit/code_cache.hpp"
#include "ops/kernels/window/convolution.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;

/// Up to this many products of two differences of bytes, their sum fits in an int32.
constexpr std::int64_t deepest_sum = 32768;
constexpr int no_axis = -1;

/// `parameter` as a vector along `axis` or, without one, as a scalar. Null if it changes along any other axis.
Value varying_only_along(Graph& graph, Value parameter, int axis) {
  const Dims& strides = edge_of(parameter)->layout.strides;
  for (int other = 0; other < std::ssize(strides); ++other) {
    if (other != axis && strides[other] != 0) return nullptr;
  }
  return axis == no_axis || strides[axis] == 0 ? graph.view(parameter, {})
                                               : graph.view(parameter, {{parameter->shape[axis], axis}});
}

/// Its zero point has the dtype of its values, and both parameters are as `varying_only_along` gives them.
std::optional<Dequantized> read_bytes(Graph& graph, const Edge& edge, int axis) {
  const bool is_copy = edge.node->kind == Node::Kind::copy;
  std::optional<Dequantized> x =
      as_dequantized(graph, is_copy ? graph.seen_as(edge.node->args[0], edge) : graph.refreshed(&edge));
  if (!x) return std::nullopt;
  x->scale = x->scale != nullptr ? varying_only_along(graph, x->scale, axis) : graph.scalar(1, DType::float32);
  if (x->scale == nullptr) return std::nullopt;
  if (x->zero == nullptr) return x;
  const DType dtype = x->values->dtype;
  if (const std::optional<double> zero = graph.known_scalar(x->zero)) {
    const auto [lowest, highest] = value_range(dtype);
    const bool fits = *zero >= static_cast<double>(lowest) && *zero <= static_cast<double>(highest);
    x->zero = fits ? graph.scalar(*zero, dtype) : nullptr;
  } else {
    const Value bytes = before_cast(graph, x->zero, dtype);
    x->zero = bytes != nullptr ? varying_only_along(graph, bytes, axis) : nullptr;
  }
  return x->zero != nullptr ? x : std::nullopt;
}

/// Whether every window has an element of the image, so that no maximum is minus infinity.
bool always_meets_image(const ops::WindowAxis& axis) {
  return axis.dilation == 1 && less(max(axis.pad_before, axis.pad_after) * 2, axis.taps) == 1;
}

/// A depthwise convolution is as fast in float32, so only its image stays narrow.
Value filter_dequantized(Graph& graph, const ops::Convolution& convolution, const Node& node) {
  const std::optional<Dequantized> x = read_bytes(graph, *node.producer->args[0], no_axis);
  if (!x) return nullptr;
  const Value weights = graph.refreshed(node.producer->args[1]);
  const Value sums = ops::filter_bytes(graph, convolution, {x->values, x->zero}, weights, node.shape);
  return graph.map(Primitive::mul, {sums, x->scale});
}

}  // namespace

Value convolve_bytes(Rewriting& context, const Node& node) {
  const auto* convolution = producer_as<ops::Convolution>(node);
  if (convolution == nullptr || node.dtype != DType::float32 || node.foldable) return nullptr;
  Graph& graph = context.graph;
  if (convolution->is_depthwise) return filter_dequantized(graph, *convolution, node);
  const Edge& weights = *node.producer->args[1];
  if (!all_constant(weights.shape) || product(weights.shape) == 0 || !node.shape.back().is_constant() ||
      product(weights.shape).value() / node.shape.back().value() > deepest_sum) {
    return nullptr;
  }
  const int filter_axis = !convolution->is_transposed ? 0 : convolution->groups == 1 ? 1 : no_axis;
  const std::optional<Dequantized> w = read_bytes(graph, weights, filter_axis);
  const std::optional<Dequantized> x = w ? read_bytes(graph, *node.producer->args[0], no_axis) : std::nullopt;
  if (!x) return nullptr;
  const Value sums = ops::convolve_integers(graph, *convolution, {x->values, x->zero}, {w->values, w->zero}, node.shape,
                                            ops::takes_bytes(context.code.isa()));
  const Value scale = graph.map(Primitive::mul, {x->scale, w->scale});
  return graph.map(Primitive::mul, {graph.cast(sums, DType::float32), scale});
}

Value keep_image_narrow(Rewriting& context, const Node& node) {
  const auto* convolution = producer_as<ops::Convolution>(node);
  if (convolution == nullptr || node.dtype != DType::int32 || !ops::takes_bytes(context.code.isa())) return nullptr;
  Graph& graph = context.graph;
  const std::vector<const Edge*>& args = node.producer->args;
  const std::optional<Dequantized> x = read_bytes(graph, *args[0], no_axis);
  if (!x) return nullptr;
  return ops::convolve_integers(graph, *convolution, {x->values, x->zero},
                                {graph.refreshed(args[1]), graph.refreshed(args[2])}, node.shape, true);
}

Value pool_bytes(Rewriting& context, const Node& node) {
  const auto* pool = producer_as<ops::ChannelPool>(node);
  if (pool == nullptr || node.dtype != DType::float32 || node.foldable || pool->pooling != ops::Pooling::max ||
      range_of(node.shape.back()).lowest < ops::vector_channel_bytes ||
      !std::all_of(pool->axes.begin(), pool->axes.end(), always_meets_image)) {
    return nullptr;
  }
  Graph& graph = context.graph;
  const std::optional<Dequantized> x = read_bytes(graph, *node.producer->args[0], no_axis);
  if (!x) return nullptr;
  const std::optional<double> scale = graph.known_scalar(x->scale);
  if (!scale || !(*scale > 0) || std::isinf(*scale)) return nullptr;
  Value y = graph.cast(ops::pool_channels(graph, pool->axes, pool->pooling, x->values, node.shape), DType::float32);
  if (x->zero != nullptr) y = graph.map(Primitive::sub, {y, graph.cast(x->zero, DType::float32)});
  return graph.map(Primitive::mul, {y, x->scale});
}

}  // namespace shapevm::compiler
