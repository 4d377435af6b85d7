// Lets a lookup take rows from a narrow table and widen only those, where the model widens the whole table first.
#include <algorithm>

#include "compiler/rewrite/rewrite.hpp"
#include "ops/definition/family.hpp"
#include "ops/kernels/index/indexed.hpp"
#include "ops/kernels/product/quantize.hpp"
#include "ops/quantization.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;

constexpr int deepest = 8;

/// Whether each row of `x`, along its first axis, is one whole stretch of its node.
bool has_whole_rows(DimPool& pool, const Edge& x) {
  return !x.shape.empty() && all_constant(x.shape) && is_whole(pool, x.layout, x.node->shape);
}

/// Whether the node is computed element by element from constants, of which a large one is narrower.
bool is_widened(const Node& node, int depth = 0) {
  if (depth == deepest || !node.foldable) return false;
  if (producer_as<ops::UnpackBits>(node) != nullptr) return true;
  if (node.kind != Node::Kind::map) return false;
  return std::any_of(node.args.begin(), node.args.end(), [&](const Edge* arg) {
    const bool widens = node.primitive == Primitive::cast && size_of(arg->dtype) < size_of(node.dtype);
    return product(arg->node->shape) == product(node.shape) && (widens || is_widened(*arg->node, depth + 1));
  });
}

class Lookup {
 public:
  Lookup(Rewriting& context, Value indices) : graph_(context.graph), pool_(context.pool), indices_(indices) {}

  /// `take(x, indices)` along the first axis.
  Value rows_of(Value x, int depth = 0) {
    Dims shape = x->shape;
    shape[0] = indices_->shape[0];
    const Edge& edge = *edge_of(x);
    if (edge.layout.strides[0] == 0 && x->shape[0] != 1) return graph_.broadcast_to(graph_.slice(x, 0, 0, 1), shape);
    if (const Value pushed = depth < deepest && has_whole_rows(pool_, edge) ? through_node(edge, depth) : nullptr) {
      return graph_.reshape(pushed, shape);
    }
    // What repeats along another axis is taken once.
    for (int axis = 1; axis < ops::rank_of(x); ++axis) {
      if (edge.layout.strides[axis] == 0) x = graph_.slice(x, axis, 0, min(x->shape[axis], 1));
    }
    return graph_.broadcast_to(ops::take(graph_, x, indices_, 0), shape);
  }

 private:
  Value through_node(const Edge& edge, int depth) {
    const Node& node = *edge.node;
    const Dim rows = edge.shape[0];
    if (const auto* unpack = producer_as<ops::UnpackBits>(node)) {
      const Dim bytes = product(node.producer->args[0]->shape);
      if (rows == 0 || floor_mod(bytes, rows) != 0) return nullptr;
      const Value table = graph_.reshape(node.producer->args[0], {rows, floor_div(bytes, rows)});
      return ops::unpack_bits(graph_, rows_of(table, depth + 1), unpack->bits, node.dtype);
    }
    if (node.kind != Node::Kind::map) return nullptr;
    const bool has_those_rows = !node.shape.empty() && node.shape[0] == rows;
    ops::Values args;
    for (const Edge* arg : node.args)
      args.push_back(rows_of(has_those_rows ? arg : graph_.reshape(arg, edge.shape), depth + 1));
    return node.primitive == Primitive::cast ? graph_.cast(args[0], node.dtype) : graph_.map(node.primitive, args);
  }

  Graph& graph_;
  DimPool& pool_;
  Value indices_;
};

}  // namespace

Value keep_table_narrow(Rewriting& context, const Node& node) {
  const auto* lookup = producer_as<ops::Take>(node);
  if (lookup == nullptr || lookup->axis != 0 || node.foldable) return nullptr;
  const Edge& table = *node.producer->args[0];
  if (!has_whole_rows(context.pool, table) || !is_widened(*table.node)) return nullptr;
  // In one row, the indices keep the positions that an error gives.
  const Value indices = node.producer->args[1];
  return Lookup(context, context.graph.reshape(indices, {product(indices->shape)})).rows_of(&table);
}

}  // namespace shapevm::compiler
