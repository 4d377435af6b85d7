#include "compiler/lower/continuations.hpp"

#include <algorithm>

namespace shapevm::compiler {
namespace {

using Kind = vm::Continuation::Kind;

bool is_update(const Task& task) { return task.kind == Task::Kind::call && task.call->updates; }

/// Who can still see each node's storage.
class Sightings {
 public:
  Sightings(const Trace& trace, const std::vector<Task>& tasks) {
    std::unordered_set<const Node*> extensions;
    for (std::size_t step = 0; step < tasks.size(); ++step) {
      const Task& task = tasks[step];
      for (const Access* access : task.reads()) {
        // An update is done with its first input when it starts to write, but not with its other operands.
        const bool is_updated = is_update(task) && access == &task.inputs[0];
        seen_[access->node].needed_before = std::max(seen_[access->node].needed_before, is_updated ? step : step + 1);
        seen_[access->node].heirs += is_updated ? 1 : 0;
      }
      for (const Access& output : task.outputs) {
        const Node* input = output.node->spare.extended;
        if (input != nullptr && extensions.insert(output.node).second) ++seen_[input].heirs;
      }
    }
    std::unordered_set<std::uint32_t> moved;
    for (const auto& [reg, binding] : trace.bindings) {
      if (binding.value == nullptr) {
        moved.insert(binding.moved_from);
        continue;
      }
      // A register may hold a widened tensor as the narrow one.
      const Node* node = edge_of(binding.value)->node;
      const bool widens = node->kind == Node::Kind::map && node->args[0]->node->spare.axis >= 0;
      seen_[widens ? node->args[0]->node : node].needed_before = SIZE_MAX;
    }
    for (std::size_t i = 0; i < trace.inputs.size(); ++i) {
      const std::uint32_t reg = trace.inputs[i].reg;
      if (moved.contains(reg) || !trace.ends_value_of(reg)) seen_[trace.input_nodes[i]].needed_before = SIZE_MAX;
    }
    // To explain a fault, the region is traced again from these elements.
    for (const SymbolSource& source : trace.sources) {
      if (source.is_element) seen_[trace.input_nodes[source.input]].needed_before = SIZE_MAX;
    }
  }

  bool may_overwrite(const Node* node, std::size_t step) {
    return seen_[node].needed_before <= step && seen_[node].heirs == 1;
  }

 private:
  struct Seen {
    std::size_t needed_before = 0;  ///< The first step that may write over it.
    int heirs = 0;                  ///< The extensions and updates of it.
  };
  std::unordered_map<const Node*, Seen> seen_;
};

}  // namespace

std::vector<Continued> plan_continuations(Trace& trace, std::vector<Task>& tasks) {
  std::vector<Continued> list;
  std::unordered_set<const Node*> listed;
  std::optional<Sightings> sightings;
  const auto takes_over = [&](const Access& earlier, const Access& output, std::size_t step) {
    const Node* node = earlier.node;
    const bool is_all =
        output.node->spare.axis >= 0 || (node->spare.axis < 0 && is_whole(trace.pool, earlier.layout, node->shape));
    if (!trace.request.optimize || !trace.request.executable.has_releases || !is_all || node->dtype == DType::string ||
        (node->kind != Node::Kind::input && !listed.contains(node))) {
      return false;
    }
    if (!sightings) sightings.emplace(trace, tasks);
    // An extension shares its input's storage. What an update shared was dead already.
    const Node* input = node->spare.extended;
    return sightings->may_overwrite(node, step) && (input == nullptr || sightings->may_overwrite(input, step));
  };

  for (std::size_t step = 0; step < tasks.size(); ++step) {
    Task& task = tasks[step];
    if (task.outputs.size() != 1 || listed.contains(task.outputs[0].node)) continue;
    Access& output = task.outputs[0];
    const Spare& spare = output.node->spare;
    if (spare.extended != nullptr) {
      list.push_back({output.node, Kind::extend, spare.extended});
    } else if (is_update(task) && takes_over(task.inputs[0], output, step)) {
      list.push_back({output.node, Kind::update, task.inputs[0].node});
    } else if (spare.axis >= 0) {
      list.push_back({output.node});
    } else {
      continue;
    }
    listed.insert(output.node);
    if (is_update(task)) output.layout.shape = task.inputs[0].layout.shape;
  }
  return list;
}

ops::Value roomy_form(Graph& graph, ops::Value value) {
  const Node& node = *edge_of(value)->node;
  const bool widens = edge_of(value)->view == nullptr && node.kind == Node::Kind::map &&
                      node.primitive == Primitive::cast && node.dtype == DType::float32 &&
                      is_float(node.args[0]->dtype) && size_of(node.args[0]->dtype) == 2;
  if (widens) value = node.args[0];
  return graph.is_roomy(value) ? value : nullptr;
}

}  // namespace shapevm::compiler
