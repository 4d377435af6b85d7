// Lets a product of two run-time tensors read them where they lie. Exporters scale both sides of attention's first
// product, and repeat shared heads, which would each copy the whole cache of keys or values.
#include <algorithm>
#include <cmath>

#include "compiler/graph_builder.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;

/// Scales are at least this, so that leaving one out brings no product much nearer to overflow.
constexpr double smallest_scale = 1.0 / 64;
constexpr int deepest_view = 8;

}  // namespace

Value GraphBuilder::without_scale(Value x, double& scale) {
  const Edge* edge = edge_of(x);
  if (edge->node->kind != Node::Kind::map || edge->node->primitive != Primitive::mul) return x;
  if (edge->view != nullptr && edge->view->depth > deepest_view) return x;
  for (std::size_t side = 0; side < 2; ++side) {
    const std::optional<double> factor = known_scalar(edge->node->args[side]);
    if (!factor || !(*factor >= smallest_scale && *factor <= 1)) continue;
    Value plain = edge->node->args[1 - side];
    for (const ViewStep* step : steps_of(edge->view)) {
      plain = step->is_reshape ? reshape(plain, step->shape) : view(plain, step->axes, step->start);
    }
    scale *= *factor;
    return plain;
  }
  return x;
}

/// If `b` reads a copy that was made only to merge batch axes, splits the batch axes of both operands to match.
bool GraphBuilder::share_repeated_batches(Value& a, Value& b) {
  const Node& node = *edge_of(b)->node;
  if (node.kind != Node::Kind::copy) return false;
  const Layout stored = simplified(pool_, Layout::dense(node.shape));
  // The copy's outer axes that together make up the batch.
  const Dim count = pool_.simplify(product({b->shape.begin(), b->shape.end() - 2}));
  Dims batch;
  for (std::size_t axis = 0; pool_.simplify(product(batch)) != count; ++axis) {
    if (axis == stored.shape.size() || batch.size() + 2 == limits::rank) return false;
    if (stored.shape[axis] != 1) batch.push_back(stored.shape[axis]);
  }
  const auto split = [&](Value x) {
    Dims shape = batch;
    shape.insert(shape.end(), x->shape.end() - 2, x->shape.end());
    return shape;
  };
  const std::optional<Layout> walk = reshaped(pool_, edge_of(b)->layout, split(b));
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
  const Value shared = view(node.args[0], axes);
  if (edge_of(shared)->layout.strides.back() != 1 && edge_of(shared)->layout.strides[batch.size()] != 1) return false;
  a = reshape(a, split(a));
  b = shared;
  return true;
}

Value GraphBuilder::matmul(ops::KernelCall call) {
  Value& a = call.inputs[0];
  Value& b = call.inputs[1];
  if (edge_of(a)->node->foldable || edge_of(b)->node->foldable) return add_call(std::move(call))[0];
  double scale = 1;
  a = refreshed(without_scale(a, scale));
  b = refreshed(without_scale(b, scale));
  const Dims shape = call.outputs[0].shape;
  if (share_repeated_batches(a, b)) {
    call.outputs[0].shape = a->shape;
    call.outputs[0].shape.back() = b->shape.back();
  }
  const Value result = reshape(add_call(std::move(call))[0], shape);
  return scale == 1 ? result : map(Primitive::mul, {result, scalar(scale, result->dtype)});
}

}  // namespace shapevm::compiler
