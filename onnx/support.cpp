#include "onnx/support.hpp"

#include <set>

#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

std::string full_type(const Node& node) { return cat({node.domain, node.domain.empty() ? "" : ".", node.type}); }

/// Counts what is unsupported in a graph and in the functions that it reaches.
class Survey {
 public:
  Survey(const Model& model, const Providers& providers) : providers_(providers) {
    opset_ = model.opset;
    graph(model.graph);
    while (!pending_.empty()) {
      const LocalFunction& function = *pending_.back();
      pending_.pop_back();
      opset_ = function.opset ? function.opset : model.opset;
      for (const Node& inner : function.nodes) node(inner);
    }
  }

  /// Empty if everything is supported.
  std::string report() const {
    const std::string range = cat({"opsets (", oldest_opset, " to ", newest_opset, " are supported)"});
    return section("operators", operators_, "node") + section("dtypes", dtypes_, "use") +
           section(range, opsets_, "node");
  }

 private:
  using Counts = std::map<std::string, std::size_t>;

  static std::string section(std::string_view title, const Counts& counts, std::string_view unit) {
    std::vector<std::string> entries;
    for (const auto& [name, count] : counts) {
      entries.push_back(cat({printable(name), " (", count, " ", unit, count == 1 ? ")" : "s)"}));
    }
    return entries.empty() ? "" : cat({"; ", title, ": ", join(entries)});
  }

  void element_type(std::int64_t type) {
    if (type != 0 && !dtype_of(type)) ++dtypes_[element_type_name(type)];
  }

  void graph(const Graph& graph) {
    for (const auto* declarations : {&graph.inputs, &graph.outputs}) {
      for (const Declaration& declaration : *declarations) {
        element_type(declaration.element_type);
        if (!declaration.foreign_kind.empty()) ++dtypes_[std::string(declaration.foreign_kind)];
      }
    }
    for (const StoredTensor& initializer : graph.initializers) element_type(initializer.element_type);
    for (const Node& inner : graph.nodes) node(inner);
  }

  void node(const Node& node) {
    const Provider provider = providers_.find(node);
    if (provider.function != nullptr) {
      if (reached_.insert(provider.function).second) pending_.push_back(provider.function);
    } else if (provider.converter == nullptr && provider.custom == nullptr) {
      ++operators_[full_type(node)];
    }
    if (node.domain.empty() && provider.function == nullptr) {
      if (!opset_) throw Error(ErrorCode::invalid_file, "the model names no opset: the file may be truncated");
      if (*opset_ < oldest_opset || *opset_ > newest_opset) ++opsets_[cat({"opset ", *opset_})];
    }
    for (const NodeAttribute& attribute : node.attributes) {
      if (attribute.graph) graph(*attribute.graph);
      if (attribute.tensor) element_type(attribute.tensor->element_type);
      if (provider.converter == nullptr) continue;
      if (attribute.name.starts_with("value_string")) ++dtypes_["string"];
      if (attribute.name == "to" || attribute.name.ends_with("dtype")) element_type(attribute.integer.value_or(0));
    }
  }

  const Providers& providers_;
  std::optional<std::int64_t> opset_;
  std::set<const LocalFunction*> reached_;
  std::vector<const LocalFunction*> pending_;
  Counts operators_, dtypes_, opsets_;
};

}  // namespace

Providers::Providers(const Model& model, CustomOperators custom_operators) : custom_operators_(custom_operators) {
  for (const LocalFunction& function : model.functions) {
    functions_[{function.domain, function.name, function.overload}] = &function;
  }
}

const ops::Operator* Providers::find_custom(std::string_view name) const {
  for (const auto& op : custom_operators_) {
    if (op->name == name) return op.get();
  }
  return nullptr;
}

Provider Providers::find(const Node& node) const {
  if (node.domain.empty()) {
    if (const Converter* converter = find_converter(node.type)) return {.converter = converter};
  }
  if (const ops::Operator* custom = find_custom(full_type(node))) return {.custom = custom};
  const auto function = functions_.find({node.domain, node.type, node.overload});
  if (function != functions_.end()) return {.function = function->second};
  return {.custom = find_custom(node.type)};
}

void check_support(const Model& model, const Providers& providers) {
  const std::string report = Survey(model, providers).report();
  if (!report.empty()) throw Error(ErrorCode::unsupported, cat({"the model needs unsupported", report.substr(1)}));
}

}  // namespace shapevm::onnx
