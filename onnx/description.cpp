#include "onnx/description.hpp"

#include <map>
#include <set>

#include "core/limits.hpp"

namespace shapevm::onnx {
namespace {

/// The last value of a key holds, in the place of the first.
bytecode::Metadata metadata_of(const Model& model) {
  bytecode::Metadata entries;
  std::map<std::string_view, std::size_t> places;
  for (const auto& [key, value] : model.metadata) {
    const auto [place, is_new] = places.try_emplace(key, entries.size());
    if (is_new) entries.emplace_back(key, "");
    entries[place->second].second = value;
  }
  return entries;
}

void add_declared_shapes(const Graph& graph, bytecode::Function& main) {
  std::set<std::string_view> undeclared(main.outputs.begin(), main.outputs.end());
  for (const Declaration& output : graph.outputs) {
    if (!output.shape || output.shape->size() > limits::rank || undeclared.erase(output.name) == 0) continue;
    bytecode::DeclaredShape& declared = main.declared_shapes.emplace_back();
    declared.output = output.name;
    for (const DeclaredSize& size : *output.shape) {
      declared.shape.push_back(size.size >= 0 ? bytecode::Dimension{size.size}
                                              : bytecode::Dimension{std::nullopt, std::string(size.name)});
    }
  }
}

}  // namespace

void add_description(const Model& model, bytecode::Program& program) {
  program.metadata = metadata_of(model);
  program.provenance = {{"producer_name", std::string(model.producer)},
                        {"producer_version", std::string(model.producer_version)},
                        {"domain", std::string(model.domain)},
                        {"version", model.version != 0 ? std::to_string(model.version) : ""},
                        {"description", std::string(model.description)},
                        {"graph_name", std::string(model.graph.name)},
                        {"graph_description", std::string(model.graph.description)}};
  std::erase_if(program.provenance, [](const auto& entry) { return entry.second.empty(); });
  add_declared_shapes(model.graph, program.functions.front());
}

}  // namespace shapevm::onnx
