#include "onnx/scope.hpp"

#include <utility>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "onnx/domain.hpp"
#include "onnx/order.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

/// Work is counted in names of about this length.
constexpr std::size_t name_bytes = 64;

std::size_t cost_of(const Use& use) {
  std::size_t bytes = name_bytes + use.node.type.size() + use.node.domain.size() + use.node.overload.size();
  for (const auto* names : {&use.node.inputs, &use.node.outputs}) {
    for (const std::string_view name : *names) bytes += name_bytes + name.size();
  }
  for (const auto& [name, value] : use.attributes) {
    bytes += name.size() + value->text.value_or("").size() + 8 * (value->integers.size() + value->reals.size());
  }
  return bytes / name_bytes + use.node.attributes.size();
}

std::string describe(const Node& node, const std::string& name) {
  if (!name.empty()) return cat({printable(node.type), " node ", quote(name)});
  return cat(
      {"the ", printable(node.type), " node", node.outputs.empty() ? "" : " that gives " + quote(node.outputs[0])});
}

}  // namespace

Scope Scope::nested() const {
  if (depth_ >= limits::nesting) {
    throw Error(ErrorCode::limit, cat({"subgraphs and function calls pass the nesting limit of ", limits::nesting}));
  }
  Scope inner(translation_);
  inner.function_ = function_;
  inner.depth_ = depth_ + 1;
  return inner;
}

void Scope::count_work(std::size_t amount) {
  if (depth_ > 0) translation_.work += amount;
  if (translation_.work > 3 * limits::instructions) {
    throw Error(ErrorCode::limit,
                cat({"with its functions inlined, the model passes the instruction limit of ", limits::instructions}));
  }
}

void Scope::define(std::string_view name, Value value) {
  count_work(1 + name.size() / name_bytes);
  if (!values_.emplace(name, value).second) refuse(cat({"value ", quote(name), " is defined twice"}));
  if (value) translation_.code.name(value, name, depth_ + 1);
}

Value Scope::find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->values_.find(name); found != scope->values_.end()) return found->second;
  }
  refuse(cat({"value ", quote(name), " is never defined, or depends on itself"}));
}

void Scope::define_initializers(const Graph& graph) {
  for (const StoredTensor& stored : graph.initializers) {
    if (!defines(stored.name)) define(stored.name, constant(stored));
  }
}

Values Scope::run_subgraph(const Use& owner, const Graph& graph, const Values& arguments) {
  if (graph.inputs.size() < arguments.size()) {
    refuse(cat({"its subgraph takes ", graph.inputs.size(), " inputs, but gets ", arguments.size()}));
  }
  Scope inner = nested();
  inner.outer_ = this;
  inner.call_ = call_;
  inner.prefix_ = prefix_;
  for (std::size_t i = 0; i < arguments.size(); ++i) inner.define(graph.inputs[i].name, arguments[i]);
  inner.define_initializers(graph);
  for (std::size_t i = 0; i < graph.outputs.size() && owner.node.type == "If"; ++i) {
    if (owner.returns(i)) inner.mark_returned(graph.outputs[i].name);
  }
  inner.run_nodes(graph.nodes);
  count_work(graph.initializers.size() + graph.outputs.size());
  Values results;
  for (const Declaration& output : graph.outputs) {
    results.push_back(inner.find(output.name));
    if (!results.back()) refuse(cat({"its subgraph gives ", quote(output.name), ", which is an omitted input"}));
  }
  return results;
}

Values Scope::inline_function(const LocalFunction& function, const Use& call) {
  if (call.inputs.size() > function.inputs.size()) {
    refuse(cat({"the function takes ", function.inputs.size(), " inputs, but gets ", call.inputs.size()}));
  }
  count_work(function.defaults.size() + function.outputs.size());
  Use with_defaults = call;
  for (const NodeAttribute& fallback : function.defaults)
    with_defaults.attributes.push_back({fallback.name, &fallback});
  Scope inner = nested();
  inner.function_ = &function;
  inner.call_ = &with_defaults;
  if (!call.code.origin.node.empty()) inner.prefix_ = call.code.origin.node + "/";
  for (std::size_t i = 0; i < function.inputs.size(); ++i) inner.define(function.inputs[i], call.optional_input(i));
  inner.run_nodes(function.nodes);
  Values results;
  for (std::size_t i = 0; i < function.outputs.size(); ++i) {
    results.push_back(call.wants_output(i) ? inner.find(function.outputs[i]) : Value());
  }
  return results;
}

std::vector<BoundAttribute> Scope::bind_attributes(const Node& node) const {
  std::vector<BoundAttribute> bound;
  for (const NodeAttribute& attribute : node.attributes) {
    if (attribute.name.starts_with("__")) continue;  // ONNX reserves these for the notes of tools.
    const NodeAttribute* value = &attribute;
    if (!attribute.reference.empty()) value = call_ != nullptr ? call_->find(attribute.reference) : nullptr;
    if (value != nullptr) bound.push_back({attribute.name, value});
  }
  return bound;
}

void Scope::run_node(const Node& node) {
  const Provider provider = translation_.providers.find(node, function_);
  Use use{translation_.code, *this, node, provider.opset, {}, bind_attributes(node)};
  count_work(cost_of(use));
  for (const std::string_view name : node.inputs) use.inputs.push_back(name.empty() ? Value() : find(name));

  Values results;
  if (provider.converter != nullptr) {
    check_signature(use);
    use.op = provider.converter->op;
    results = provider.converter->convert(use).values;
  } else if (provider.function != nullptr) {
    results = inline_function(*provider.function, use);
  } else if (provider.custom != nullptr) {
    const int count = provider.custom->output_count;
    results = emit_unchanged(use, *provider.custom, count < 0 ? node.outputs.size() : count);
  } else {
    throw Error(ErrorCode::unsupported, "the operator is unsupported");
  }

  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!use.wants_output(i)) continue;
    if (i >= results.size() || !results[i]) refuse(cat({"it has no output ", i}));
    define(node.outputs[i], results[i]);
  }
}

void Scope::run_nodes(const std::vector<Node>& nodes) {
  Body::Origin& origin = translation_.code.origin;
  Body::Origin enclosing = std::move(origin);
  const std::vector<const Node*> order = topological_order(nodes);
  for (std::size_t i = order.size(); i-- > 0;) {
    const Node& node = *order[i];
    const bool forwards =
        (node.type == "Identity" || node.type == "Cast") && !node.inputs.empty() && !node.outputs.empty();
    if (forwards && returns(node.outputs[0])) mark_returned(node.inputs[0]);
  }
  for (const Node* next : order) {
    const Node& node = *next;
    const bool is_named = !node.name.empty() && prefix_.size() + node.name.size() <= Body::longest_name;
    const std::string name = is_named ? cat({prefix_, node.name}) : enclosing.node;
    origin = {name, node.outputs.empty() ? "" : node.outputs[0]};
    try {
      run_node(node);
    } catch (const Error& error) {
      if (std::exchange(translation_.error_is_located, true)) throw;
      throw Error(error.code(), cat({describe(node, is_named ? name : ""), ": ", error.summary()}));
    }
  }
  origin = std::move(enclosing);
}

}  // namespace shapevm::onnx
