#include "onnx/order.hpp"

#include <unordered_map>
#include <unordered_set>

namespace shapevm::onnx {
namespace {

using Names = std::vector<std::string_view>;

/// The node's inputs, and the outer values that its subgraphs use.
Names names_read(const Node& node) {
  Names names = node.inputs;
  for (const NodeAttribute& attribute : node.attributes) {
    if (!attribute.graph) continue;
    const Graph& graph = *attribute.graph;
    std::unordered_set<std::string_view> settled;  // Defined inside, or already listed.
    for (const Declaration& input : graph.inputs) settled.insert(input.name);
    for (const StoredTensor& initializer : graph.initializers) settled.insert(initializer.name);
    for (const Node& inner : graph.nodes) settled.insert(inner.outputs.begin(), inner.outputs.end());
    const auto read = [&](std::string_view name) {
      if (settled.insert(name).second) names.push_back(name);
    };
    for (const Declaration& output : graph.outputs) read(output.name);
    for (const Node& inner : graph.nodes) {
      for (const std::string_view name : names_read(inner)) read(name);
    }
  }
  return names;
}

}  // namespace

std::vector<const Node*> topological_order(const std::vector<Node>& nodes) {
  std::unordered_map<std::string_view, const Node*> producers;
  for (const Node& node : nodes) {
    for (const std::string_view output : node.outputs) producers.emplace(output, &node);
  }
  producers.erase("");

  struct Visit {
    const Node* node;
    Names awaited;
  };
  std::vector<Visit> path;
  std::vector<bool> is_reached(nodes.size());
  const auto reach = [&](const Node* node) {
    if (is_reached[node - nodes.data()]) return;
    is_reached[node - nodes.data()] = true;
    path.push_back({node, names_read(*node)});
  };
  std::vector<const Node*> order;
  for (const Node& node : nodes) {
    for (reach(&node); !path.empty();) {
      Names& awaited = path.back().awaited;
      if (awaited.empty()) {
        order.push_back(path.back().node);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(awaited.back());
      awaited.pop_back();
      if (producer != producers.end()) reach(producer->second);
    }
  }
  return order;
}

}  // namespace shapevm::onnx
