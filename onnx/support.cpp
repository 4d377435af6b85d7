#include "onnx/support.hpp"

#include <set>

#include "core/text.hpp"
#include "onnx/domain.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

std::string full_type(const Node& node) { return cat({node.domain, node.domain.empty() ? "" : ".", node.type}); }

/// Counts what is unsupported in a graph and in the functions that it reaches.
class Survey {
 public:
  Survey(const Model& model, const Providers& providers) : providers_(providers) {
    graph(model.graph);
    while (!pending_.empty()) {
      enclosing_ = pending_.back();
      pending_.pop_back();
      for (const Node& inner : enclosing_->nodes) node(inner);
    }
  }

  /// Empty if everything is supported.
  std::string report() const {
    std::string text = section("operators", operators_, "node") + section("dtypes", dtypes_, "use");
    for (const auto& [name, counts] : opsets_) {
      const Domain& domain = *find_domain(name);
      const std::string range = cat({" (", domain.oldest_opset, " to ", domain.newest_opset, " are supported)"});
      text += section(cat({"opsets", name.empty() ? "" : " of ", name, range}), counts, "node");
    }
    if (operators_.empty()) return text;
    return cat({text, ". A custom operator named ", quote(operators_.begin()->first), " can supply ",
                operators_.size() == 1 ? "it" : "the first, and likewise the others"});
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
        if (declaration.is_map && declaration.is_optional) ++dtypes_["optional map"];
        const bool has_usual_keys =
            dtype_of(declaration.key_type) == DType::int64 || dtype_of(declaration.key_type) == DType::string;
        if (declaration.is_map && !has_usual_keys)
          ++dtypes_["map with keys of " + element_type_name(declaration.key_type)];
        if (!declaration.foreign_kind.empty()) ++dtypes_[std::string(declaration.foreign_kind)];
      }
    }
    for (const StoredTensor& initializer : graph.initializers) element_type(initializer.element_type);
    for (const Node& inner : graph.nodes) node(inner);
  }

  void node(const Node& node) {
    const Provider provider = providers_.find(node, enclosing_);
    if (provider.function != nullptr) {
      if (reached_.insert(provider.function).second) pending_.push_back(provider.function);
    } else if (provider.converter == nullptr && provider.custom == nullptr) {
      ++operators_[full_type(node)];
    }
    if (provider.converter != nullptr) {
      const Domain& domain = *find_domain(node.domain);
      if (provider.opset < domain.oldest_opset || provider.opset > domain.newest_opset) {
        ++opsets_[domain.name][cat({"opset ", provider.opset})];
      }
    }
    for (const NodeAttribute& attribute : node.attributes) {
      if (attribute.graph) graph(*attribute.graph);
      if (attribute.tensor) element_type(attribute.tensor->element_type);
      if (provider.converter == nullptr) continue;
      if (attribute.name == "to" || attribute.name.ends_with("dtype")) element_type(attribute.integer.value_or(0));
    }
  }

  const Providers& providers_;
  const LocalFunction* enclosing_ = nullptr;
  std::set<const LocalFunction*> reached_;
  std::vector<const LocalFunction*> pending_;
  Counts operators_, dtypes_;
  std::map<std::string_view, Counts> opsets_;  ///< By domain.
};

}  // namespace

Providers::Providers(const Model& model, CustomOperators custom_operators)
    : opsets_(model.opsets), custom_operators_(custom_operators) {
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

std::int64_t Providers::opset_of(const Node& node, const LocalFunction* enclosing) const {
  for (const Opsets* opsets : {enclosing != nullptr ? &enclosing->opsets : &opsets_, &opsets_}) {
    if (const auto found = opsets->find(node.domain); found != opsets->end()) return found->second;
  }
  if (node.domain.empty()) throw Error(ErrorCode::invalid_file, "the model names no opset: the file may be truncated");
  // Tools that add ONNX Runtime's operators often leave their domain out, and it then takes the newest.
  return find_domain(node.domain)->newest_opset;
}

Provider Providers::find(const Node& node, const LocalFunction* enclosing) const {
  const ops::Operator* custom = find_custom(full_type(node));
  // A host may replace a converter, except in ONNX's own domain.
  if (find_domain(node.domain) != nullptr && (node.domain.empty() || custom == nullptr)) {
    const std::int64_t opset = opset_of(node, enclosing);
    if (const Converter* converter = find_converter(node, opset)) return {.converter = converter, .opset = opset};
  }
  if (custom != nullptr) return {.custom = custom};
  const auto function = functions_.find({node.domain, node.type, node.overload});
  if (function != functions_.end()) return {.function = function->second};
  return {.custom = find_custom(node.type)};
}

void check_support(const Model& model, const Providers& providers) {
  const std::string report = Survey(model, providers).report();
  if (!report.empty()) throw Error(ErrorCode::unsupported, cat({"the model needs unsupported", report.substr(1)}));
}

}  // namespace shapevm::onnx
