// Lets a product of two run-time tensors read its right factor where it lies. Exporters scale attention's keys, repeat
// shared heads and widen float16, which would each copy the whole cache.
#include <algorithm>

#include "compiler/lower/planning.hpp"
#include "compiler/rewrite/quantized.hpp"
#include "ops/kernels/product/matmul.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;

/// A scale is between this and 1, so on the other factor it cannot overflow, and costs a subnormal a few bits at most.
constexpr double smallest_scale = 1.0 / 64;
constexpr int deepest_view = 8;

Value without_scale(Graph& graph, Value x, double& scale) {
  const Edge* edge = edge_of(x);
  if (edge->node->kind != Node::Kind::map || edge->node->primitive != Primitive::mul) return x;
  if (edge->view != nullptr && edge->view->depth > deepest_view) return x;
  for (std::size_t side = 0; side < 2; ++side) {
    const std::optional<double> factor = graph.known_scalar(edge->node->args[side]);
    if (!factor || !(*factor >= smallest_scale && *factor <= 1)) continue;
    scale = *factor;
    return graph.seen_as(edge->node->args[1 - side], *edge);
  }
  return x;
}

Value without_widening(Graph& graph, Value x) {
  const Value halves = before_cast(graph, x, DType::float16);
  if (halves == nullptr) return x;
  const Dims& strides = edge_of(halves)->layout.strides;
  return strides.back() == 1 || strides[strides.size() - 2] == 1 ? halves : x;
}

/// If `b` reads a copy that was made only to merge batch axes, splits the batch axes of both operands to match.
bool share_repeated_batches(Graph& graph, DimPool& pool, Value& a, Value& b) {
  const Node& node = *edge_of(b)->node;
  if (node.kind != Node::Kind::copy) return false;
  const Layout stored = simplified(pool, Layout::dense(node.shape));
  // The copy's outer axes that together make up the batch.
  const Dim count = pool.simplify(product({b->shape.begin(), b->shape.end() - 2}));
  Dims batch;
  for (std::size_t axis = 0; pool.simplify(product(batch)) != count; ++axis) {
    if (axis == stored.shape.size() || batch.size() + 2 == limits::rank) return false;
    if (stored.shape[axis] != 1) batch.push_back(stored.shape[axis]);
  }
  const auto split = [&](Value x) {
    Dims shape = batch;
    shape.insert(shape.end(), x->shape.end() - 2, x->shape.end());
    return shape;
  };
  const std::optional<Layout> walk = reshaped(pool, edge_of(b)->layout, split(b));
  if (!walk || walk->offset != 0) return false;
  std::vector<ops::ViewAxis> axes;
  for (std::size_t axis = 0; axis < walk->shape.size(); ++axis) {
    if (walk->shape[axis] == 1) {
      axes.push_back({1});
      continue;
    }
    std::size_t source = 0;
    while (source < stored.shape.size() &&
           (stored.shape[source] != walk->shape[axis] || stored.strides[source] != walk->strides[axis])) {
      ++source;
    }
    if (source == stored.shape.size()) return false;
    axes.push_back({walk->shape[axis], static_cast<int>(source)});
  }
  const Value shared = graph.view(node.args[0], axes);
  if (edge_of(shared)->layout.strides.back() != 1 && edge_of(shared)->layout.strides[batch.size()] != 1) return false;
  a = graph.reshape(a, split(a));
  b = shared;
  return true;
}

}  // namespace

Value read_factor_in_place(Rewriting& context, const Node& node) {
  if (producer_as<ops::MatrixProduct>(node) == nullptr || node.dtype != DType::float32) return nullptr;
  Graph& graph = context.graph;
  DimPool& pool = context.pool;
  Value a = node.producer->args[0];
  Value b = node.producer->args[1];
  if (edge_of(a)->node->foldable || edge_of(b)->node->foldable) return nullptr;
  double scale = 1;
  if (pool.estimate(product(a->shape), typical_size) <= pool.estimate(product(b->shape), typical_size)) {
    b = without_scale(graph, b, scale);
  }
  a = graph.refreshed(scale == 1 ? a : graph.map(Primitive::mul, {a, graph.scalar(scale, a->dtype)}));
  b = without_widening(graph, graph.refreshed(b));
  if (share_repeated_batches(graph, pool, a, b)) b = without_widening(graph, b);
  return b == node.producer->args[1] ? nullptr : ops::multiply(graph, a, b);
}

}  // namespace shapevm::compiler
