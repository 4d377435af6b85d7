// The primitives that compute: each adds a node, unless the shape function can do its work.
#include <algorithm>

#include "compiler/graph/graph.hpp"
#include "ops/definition/storage_order.hpp"
#include "ops/types/conversion.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;
using ops::Values;

/// Folding may grow a constant by this factor, as a cast from int8 to float32 does, or up to `small_fold` bytes.
constexpr std::int64_t fold_growth = 4;
constexpr std::int64_t small_fold = 16 << 10;
constexpr std::int64_t largest_cost = std::int64_t{1} << 40;

/// The element count, if it is a constant that folding could handle.
std::optional<std::int64_t> static_count(const Dims& shape) {
  const Dim count = all_constant(shape) ? product(shape) : Dim(-1);
  if (!count.is_constant() || count.value() < 0 || count.value() > largest_cost) return std::nullopt;
  return count.value();
}

void weigh_folding(Node& node, const std::vector<const Edge*>& args) {
  const std::optional<std::int64_t> count = static_count(node.shape);
  if (!count) return;
  std::int64_t bytes_read = 0;
  std::int64_t cost = *count;
  for (const Edge* arg : args) {
    const std::optional<std::int64_t> walked = static_count(arg->shape);
    if (!arg->node->foldable || !walked || !all_constant(arg->layout.strides) || !arg->layout.offset.is_constant()) {
      return;
    }
    bytes_read += product(arg->node->shape).value() * static_cast<std::int64_t>(size_of(arg->dtype));
    cost = std::min(cost + *walked + arg->node->fold_cost, largest_cost);
  }
  node.fold_cost = cost;
  node.foldable =
      *count * static_cast<std::int64_t>(size_of(node.dtype)) <= std::max(small_fold, fold_growth * bytes_read);
}

}  // namespace

Node& Graph::add_node(Node::Kind kind, DType dtype, Dims shape, const Values& args) {
  Node& node = nodes_.emplace_back();
  node.kind = kind;
  node.dtype = dtype;
  node.id = static_cast<std::uint32_t>(nodes_.size());
  node.pc = pc_;
  node.shape = simplified(pool_, std::move(shape));
  for (const Value arg : args) node.args.push_back(edge_of(refreshed(arg)));
  if (!args.empty() && options_.track_values) weigh_folding(node, node.args);
  return node;
}

Value Graph::whole(const Node& node) {
  // Working out strides is most of the cost of a node, and an argument often has the same ones.
  for (const Edge* arg : node.args) {
    if (arg->view == nullptr && arg->shape == node.shape) {
      return &edges_.emplace_back(Edge{{node.dtype, node.shape}, &node, nullptr, arg->layout});
    }
  }
  return &edges_.emplace_back(Edge{{node.dtype, node.shape}, &node, nullptr, Layout::dense(node.shape)});
}

Value Graph::input(DType dtype, Dims shape, std::function<Dim(std::int64_t)> element) {
  Node& node = add_node(Node::Kind::input, dtype, std::move(shape));
  node.element = std::move(element);
  return whole(node);
}

Value Graph::add_map(Primitive primitive, DType dtype, const Values& args) {
  if (const Value tracked = tracked_map(primitive, dtype, args)) return tracked;
  const ops::StorageOrder order(*this, leading_operand(args));
  Values stored;
  for (const Value arg : args) stored.push_back(order.stored(arg));
  Node& node = add_node(Node::Kind::map, dtype, stored[0]->shape, stored);
  node.primitive = primitive;
  return order.logical(whole(node));
}

Value Graph::map(Primitive primitive, const Values& args) {
  Dims shape = args[0]->shape;
  for (std::size_t i = 1; i < args.size(); ++i) shape = broadcast_shapes(shape, args[i]->shape);
  Values expanded;
  for (const Value arg : args) expanded.push_back(refreshed(expand(arg, shape)));
  return add_map(primitive, gives_bool(primitive) ? DType::boolean : args.back()->dtype, expanded);
}

Value Graph::cast(Value x, DType dtype) {
  if (x->dtype != dtype && (ops::is_storage_only(x->dtype) || ops::is_storage_only(dtype))) {
    return ops::convert_stored(*this, x, dtype);
  }
  // A 16-bit float comes back from float32 as it was.
  const Node& node = *edge_of(x)->node;
  const bool is_cast = node.kind == Node::Kind::map && node.primitive == Primitive::cast && edge_of(x)->view == nullptr;
  if (is_cast && x->dtype == DType::float32 && node.args[0]->dtype == dtype && is_float(dtype) && size_of(dtype) == 2) {
    return node.args[0];
  }
  return x->dtype == dtype ? x : add_map(Primitive::cast, dtype, {refreshed(x)});
}

Value Graph::reduce_rows(Primitive primitive, Value x) {
  x = refreshed(x);
  if (x->shape.empty() || x->shape.back() == 1) return x;
  Dims shape = x->shape;
  shape.back() = 1;
  if (const Value tracked = tracked_reduce(primitive, x, shape)) return tracked;
  Node& node = add_node(Node::Kind::reduce, x->dtype, shape, {x});
  node.primitive = primitive;
  return whole(node);
}

Value Graph::assemble(const Dims& shape, const std::vector<ops::Block>& blocks) {
  const Dims sizes = simplified(pool_, shape);
  if (const Value tracked = tracked_assemble(sizes, blocks)) return tracked;
  if (const Value longer = extended(sizes, blocks)) return longer;
  Values args;
  for (const ops::Block& block : blocks) args.push_back(block.value);
  if (args.size() == 1 && refreshed(args[0])->shape == sizes) return args[0];
  const ops::StorageOrder order(*this, leading_operand(args));
  for (Value& arg : args) arg = order.stored(arg);
  Node& node = add_node(Node::Kind::assemble, args[0]->dtype, order.stored(sizes), args);
  for (const ops::Block& block : blocks) {
    node.starts.push_back(simplified(pool_, order.stored(block.start)));
    node.foldable = node.foldable && all_constant(node.starts.back());
  }
  note_append(node);
  return order.logical(whole(node));
}

Values Graph::kernel(ops::KernelCall call) {
  Node& node = add_node(Node::Kind::call, DType::boolean, {}, call.inputs);
  node.foldable = node.foldable && !in_custom_operator_;
  node.plan = std::move(call.plan);
  node.descriptor = std::move(call.descriptor);
  node.role = call.role;
  node.updates = call.updates;
  if (call.can_fail) fallible_.push_back(&node);
  Values values;
  std::vector<Node*> results;
  for (ops::TensorType& type : call.outputs) {
    Node& result = add_node(Node::Kind::result, type.dtype, std::move(type.shape));
    result.producer = &node;
    if (node.foldable) weigh_folding(result, node.args);
    node.foldable = result.foldable;
    results.push_back(&result);
    values.push_back(whole(result));
  }
  for (Node* result : results) {
    result->foldable = node.foldable;
    node.results.push_back(result);
  }
  if (call.updates && is_roomy(call.inputs[0])) return {updated(*results[0], *node.args[0]->node)};
  return values;
}

}  // namespace shapevm::compiler
