// Replaces nodes of a finished graph, for the rewrites.
#include "compiler/graph/graph.hpp"

namespace shapevm::compiler {

using ops::Value;

Value Graph::seen_as(Value replacement, const Edge& edge) {
  Value x = reshape(replacement, edge.node->shape);
  for (const ViewStep* step : steps_of(edge.view)) {
    x = step->is_reshape ? reshape(x, step->shape) : view(x, step->axes, step->start);
  }
  return refreshed(x);
}

void Graph::replace_nodes(const std::function<Value(const Node&)>& rule, const std::vector<Value*>& roots) {
  std::unordered_map<const Node*, Value> replacements;
  const auto current = [&](const Edge* edge) {
    const auto found = replacements.find(edge->node);
    return found == replacements.end() ? edge : edge_of(seen_as(found->second, *edge));
  };
  const std::size_t count = nodes_.size();
  for (std::size_t i = 0; i < count; ++i) {
    Node& node = nodes_[i];
    pc_ = node.pc;
    for (const Edge*& arg : node.args) arg = current(arg);
    const Value replacement = rule(node);
    if (replacement == nullptr) continue;
    replacements[&node] = replacement;
    if (node.producer != nullptr) std::erase(fallible_, node.producer);
  }
  if (replacements.empty()) return;
  for (Value* root : roots) *root = current(edge_of(*root));

  // A new node goes right before the first that reads it.
  std::vector<std::uint32_t> ids(nodes_.size());
  std::uint32_t next = 0;
  const auto number = [&](const auto& self, const Node& node) -> void {
    if (ids[node.id - 1] != 0) return;
    if (node.producer != nullptr) self(self, *node.producer);
    for (const Edge* arg : node.args) self(self, *arg->node);
    ids[node.id - 1] = ++next;
  };
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    number(number, nodes_[i]);
    if (const auto found = replacements.find(&nodes_[i]); found != replacements.end()) {
      number(number, *edge_of(found->second)->node);
    }
  }
  for (std::size_t i = 0; i < nodes_.size(); ++i) nodes_[i].id = ids[i];
}

}  // namespace shapevm::compiler
