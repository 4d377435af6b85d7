#include "onnx/converter.hpp"

#include "core/limits.hpp"
#include "core/text.hpp"
#include "onnx/scope.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

[[noreturn]] void refuse_kind(std::string_view name, const char* kind) {
  refuse(cat({"attribute ", quote(name), " must be ", kind}));
}

const NodeAttribute& or_empty(const NodeAttribute* attribute) {
  static const NodeAttribute empty;
  return attribute != nullptr ? *attribute : empty;
}

}  // namespace

void refuse(const std::string& reason) { throw Error(ErrorCode::invalid_program, reason); }

Value Use::input(std::size_t index) const {
  if (!optional_input(index)) refuse(cat({"input ", index, " is missing"}));
  return inputs[index];
}

Values Use::inputs_from(std::size_t first) const {
  Values values;
  for (std::size_t i = first; i < inputs.size(); ++i) values.push_back(input(i));
  return values;
}

bool Use::returns(std::size_t index) const { return wants_output(index) && scope.returns(node.outputs[index]); }

const NodeAttribute* Use::find(std::string_view name) const {
  for (const BoundAttribute& bound : attributes) {
    if (bound.name == name) return bound.value;
  }
  return nullptr;
}

const NodeAttribute& Use::attribute(std::string_view name) const {
  const NodeAttribute* found = find(name);
  if (found == nullptr) refuse(cat({"attribute ", quote(name), " is missing"}));
  return *found;
}

std::int64_t Use::integer(std::string_view name) const {
  const NodeAttribute& found = attribute(name);
  if (!found.integer) refuse_kind(name, "an integer");
  return *found.integer;
}

std::int64_t Use::integer(std::string_view name, std::int64_t fallback) const {
  return find(name) != nullptr ? integer(name) : fallback;
}

std::int64_t Use::axis(std::string_view name, std::int64_t fallback) const {
  const std::int64_t value = integer(name, fallback);
  if (value < -limits::rank || value > limits::rank) refuse(cat({"axis ", value, " is out of range"}));
  return value;
}

double Use::real(std::string_view name, double fallback) const {
  const NodeAttribute* found = find(name);
  if (found == nullptr) return fallback;
  if (!found->real) refuse_kind(name, "a float");
  return *found->real;
}

std::string_view Use::text(std::string_view name, std::string_view fallback) const {
  return or_empty(find(name)).text.value_or(fallback);
}

const Integers& Use::integers(std::string_view name) const { return or_empty(find(name)).integers; }

const std::vector<double>& Use::reals(std::string_view name) const { return or_empty(find(name)).reals; }

const std::vector<std::string_view>& Use::texts(std::string_view name) const { return or_empty(find(name)).texts; }

std::string_view Use::choice(std::string_view name, std::initializer_list<std::string_view> choices) const {
  const NodeAttribute* found = find(name);
  if (found == nullptr) return *choices.begin();
  std::vector<std::string> listed;
  for (const std::string_view candidate : choices) {
    if (found->text == candidate) return candidate;
    listed.push_back(quote(candidate));
  }
  refuse(cat({"attribute ", quote(name), " is ", quote(found->text.value_or("")), ", not one of ", join(listed)}));
}

DType Use::dtype(std::string_view name, DType fallback) const {
  const std::int64_t element_type = integer(name, 0);
  if (element_type == 0) return fallback;
  const std::optional<DType> found = dtype_of(element_type);
  if (!found) throw Error(ErrorCode::unsupported, cat({"dtype ", element_type_name(element_type), " is unsupported"}));
  return *found;
}

const Graph& Use::graph(std::string_view name) const {
  const NodeAttribute& found = attribute(name);
  if (!found.graph) refuse_kind(name, "a graph");
  return *found.graph;
}

Attribute Use::forward(std::string_view name) const {
  const NodeAttribute* found = find(name);
  if (found == nullptr) return {};
  if (found->integer) return *found->integer;
  if (found->real) return *found->real;
  if (found->text) return std::string(*found->text);
  if (!found->integers.empty()) return found->integers;
  if (!found->reals.empty()) return found->reals;
  if (found->tensor || found->graph || !found->texts.empty())
    refuse_kind(name, "a text, a number or a list of numbers");
  return {};
}

Argument Use::list_or_input(std::string_view name, std::int64_t since, std::size_t index) const {
  if (opset >= since) return optional_input(index);
  const NodeAttribute* found = find(name);
  return found != nullptr && !found->integers.empty() ? Argument(found->integers) : Value();
}

Values Use::run(const Graph& graph, const Values& arguments) const {
  return scope.run_subgraph(*this, graph, arguments);
}

Tensor Use::load(const StoredTensor& stored) const { return scope.load(stored); }

Values emit_on_inputs(const Use& use, Settings settings, std::size_t output_count) {
  return emit(use.code, use.op, std::vector<Argument>(use.inputs.begin(), use.inputs.end()), settings, output_count);
}

Values emit_unchanged(const Use& use, const ops::Operator& op, std::size_t output_count) {
  Attributes attrs;
  for (const BoundAttribute& bound : use.attributes) {
    if (Attribute value = use.forward(bound.name); value.present()) attrs.entries.emplace_back(bound.name, value);
  }
  std::vector<Argument> args(use.inputs.begin(), use.inputs.end());
  if (!op.is_custom) return use.code.emit(op, args, std::move(attrs), output_count);
  for (Argument& argument : args) argument = rounded(argument.value);  // The host wrote it for the model's dtypes.
  return use.code.emit_as_held(op, args, std::move(attrs), output_count);
}

Results same_operands(const Use& use) { return emit_on_inputs(use, {}); }

}  // namespace shapevm::onnx
