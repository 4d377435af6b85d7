// Lets a sum down columns square its terms itself. The variance of a channels-last tensor is then one pass that only
// reads, and the centred values are left to the one loop that normalizes them.
#include "compiler/rewrite/rewrite.hpp"
#include "ops/definition/family.hpp"
#include "ops/kernels/index/columns.hpp"

namespace shapevm::compiler {
namespace {

/// The node that computes `x` element for element by `primitive`, or null.
const Node* map_behind(DimPool& pool, const Edge& x, Primitive primitive) {
  const Node& node = *x.node;
  const bool matches = node.kind == Node::Kind::map && node.primitive == primitive;
  return matches && simplified(pool, node.shape) == simplified(pool, x.shape) && is_whole(pool, x.layout, node.shape)
             ? &node
             : nullptr;
}

}  // namespace

ops::Value sum_squared_deviations(Rewriting& context, const Node& node) {
  const auto* sum = producer_as<ops::ColumnReduction>(node);
  if (sum == nullptr || sum->primitive != Primitive::row_sum || !is_float(node.dtype) || node.foldable) return nullptr;
  const Node* square = map_behind(context.pool, *node.producer->args[0], Primitive::mul);
  if (square == nullptr || square->args[0]->node != square->args[1]->node ||
      !square->args[0]->layout.walks_like(square->args[1]->layout)) {
    return nullptr;
  }

  Graph& graph = context.graph;
  ops::Value x = square->args[0];
  ops::Value centre = graph.broadcast_to(graph.scalar(0, node.dtype), node.shape);
  if (const Node* difference = map_behind(context.pool, *square->args[0], Primitive::sub)) {
    const Edge& taken = *difference->args[1];
    std::vector<ops::ViewAxis> axes;
    bool is_per_column = true;
    for (int axis = 0; axis < ops::rank_of(&taken); ++axis) {
      const bool is_summed = axis >= sum->first && axis < sum->last;
      is_per_column = is_per_column && (!is_summed || taken.layout.strides[axis] == 0);
      axes.push_back({node.shape[axis], is_summed ? -1 : axis});
    }
    if (is_per_column) {
      x = difference->args[0];
      centre = graph.view(&taken, axes);
    }
  }
  const auto plan = [first = sum->first, last = sum->last](const ops::KernelRequest& request) {
    return ops::plan_squared_deviations(request, first, last);
  };
  return ops::run_kernel(graph, {graph.dense(x), graph.dense(centre)}, {node.dtype, node.shape}, plan);
}

}  // namespace shapevm::compiler
