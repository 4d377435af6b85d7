// Roomy tensors. The node has the shape of the storage and the value is a slice of it, so readers just get strides.
#include <algorithm>

#include "compiler/graph/graph.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;

/// The one axis on which `shape` differs from its first block, if the other blocks all lie beyond that one there.
std::optional<int> appended_axis(DimPool& pool, const Dims& shape, const Dims& first, const std::vector<Dims>& starts) {
  const Dims sizes = simplified(pool, first);
  const auto differs = std::ranges::mismatch(shape, sizes).in1;
  if (differs == shape.end()) return std::nullopt;
  const auto axis = static_cast<int>(differs - shape.begin());
  const auto lies_beyond = [&](const Dims& start) { return pool.simplify(less_equal(sizes[axis], start[axis])) == 1; };
  const bool appends = std::equal(differs + 1, shape.end(), sizes.begin() + axis + 1) &&
                       starts[0] == Dims(shape.size()) && std::all_of(starts.begin() + 1, starts.end(), lies_beyond);
  return appends ? std::optional(axis) : std::nullopt;
}

}  // namespace

Value Graph::used_part(const Node& node) {
  return slice(whole(node), node.spare.axis, 0, node.spare.used[node.spare.axis]);
}

Value Graph::roomy_input(DType dtype, Dims shape, int axis, Dim spare) {
  Dims stored = shape;
  stored[axis] = stored[axis] + spare;
  Node& node = add_node(Node::Kind::input, dtype, std::move(stored));
  node.spare = {axis, std::move(shape)};
  return used_part(node);
}

bool Graph::is_roomy(Value x) {
  const Node& node = *edge_of(x)->node;
  if (node.spare.axis < 0) return false;
  const Layout& layout = edge_of(refreshed(x))->layout;
  return layout.shape == simplified(pool_, node.spare.used) && layout.walks_like(edge_of(used_part(node))->layout);
}

Value Graph::extended(const Dims& shape, const std::vector<ops::Block>& blocks) {
  const Edge* first = edge_of(blocks[0].value);
  if (!is_roomy(first)) return nullptr;
  const Node& earlier = *first->node;
  std::vector<Dims> starts;
  ops::Values parts;
  for (const ops::Block& block : blocks) {
    starts.push_back(simplified(pool_, block.start));
    parts.push_back(block.value);
  }
  const int axis = earlier.spare.axis;
  if (blocks.size() < 2 || appended_axis(pool_, shape, first->shape, starts) != axis) return nullptr;

  const Node* input = earlier.kind == Node::Kind::input ? &earlier : earlier.spare.extended;
  if (input == nullptr) return nullptr;
  // The first block is in place already, but for what this region has added to it: two appends in a row are one.
  parts.erase(parts.begin());
  parts.insert(parts.begin(), earlier.args.begin(), earlier.args.end());
  starts.erase(starts.begin());
  starts.insert(starts.begin(), earlier.starts.begin(), earlier.starts.end());
  Dims stored = shape;
  stored[axis] = select(less_equal(shape[axis], input->shape[axis]), input->shape[axis], shape[axis] * 2);
  Node& node = add_node(Node::Kind::assemble, parts[0]->dtype, std::move(stored), parts);
  node.foldable = false;
  node.starts = std::move(starts);
  node.spare = {axis, shape, input};
  return used_part(node);
}

void Graph::note_append(const Node& node) {
  const Edge* first = node.args[0];
  if (first->node->kind != Node::Kind::input || first->view != nullptr) return;
  if (const auto axis = appended_axis(pool_, node.shape, first->shape, node.starts)) {
    appends_.push_back({first->node, &node, *axis});
  }
}

Value Graph::updated(Node& result, const Node& earlier) {
  result.shape = earlier.shape;
  result.spare = earlier.spare;
  result.spare.extended = nullptr;
  return used_part(result);
}

}  // namespace shapevm::compiler
