// How one ONNX operator becomes instructions: a function of one use of it. Each family lists its converters.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "onnx/compose.hpp"
#include "onnx/file/model.hpp"

namespace shapevm::onnx {

class Scope;

/// An attribute under the name by which a node has it, with references to a function's attributes followed.
struct BoundAttribute {
  std::string_view name;
  const NodeAttribute* value;
};

/// One node, with its inputs found. Accessors throw where the node lacks what they ask for.
struct Use {
  Body& code;
  Scope& scope;
  const Node& node;
  std::int64_t opset;  ///< Of the node's domain.
  Values inputs;
  std::vector<BoundAttribute> attributes;
  std::string_view op;  ///< Converter::op.

  Value input(std::size_t index) const;
  Value optional_input(std::size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }
  /// The inputs from `first` on, none of them omitted.
  Values inputs_from(std::size_t first) const;
  bool wants_output(std::size_t index) const { return index < node.outputs.size() && !node.outputs[index].empty(); }
  /// Whether the model returns that output, with at most `Identity`, `Cast` and `If` between.
  bool returns(std::size_t index) const;

  /// Null if the node has none of that name.
  const NodeAttribute* find(std::string_view name) const;
  const NodeAttribute& attribute(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  std::int64_t integer(std::string_view name, std::int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const { return integer(name, fallback ? 1 : 0) != 0; }
  /// An integer that is an axis of some tensor, so that arithmetic on it cannot overflow.
  std::int64_t axis(std::string_view name, std::int64_t fallback) const;
  double real(std::string_view name, double fallback) const;
  std::string_view text(std::string_view name, std::string_view fallback) const;
  /// These lists are empty if the node has no such attribute.
  const Integers& integers(std::string_view name) const;
  const std::vector<double>& reals(std::string_view name) const;
  const std::vector<std::string_view>& texts(std::string_view name) const;
  /// One of `choices`, by default the first.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  /// `fallback` if the attribute is absent or 0.
  DType dtype(std::string_view name, DType fallback) const;
  const Graph& graph(std::string_view name) const;
  /// The attribute as an instruction would hold it. Absent if the node has none, or an empty list.
  Attribute forward(std::string_view name) const;
  /// For a list that was an attribute before `since` and is an input from then on. Omitted if the node has none.
  Argument list_or_input(std::string_view name, std::int64_t since, std::size_t index) const;

  /// Writes the nodes of a subgraph, which sees this node's scope, and gives its outputs.
  Values run(const Graph& graph, const Values& arguments) const;
  Tensor load(const StoredTensor& stored) const;
};

/// Refuses the node at hand, which the caller of the converter names.
[[noreturn]] void refuse(const std::string& reason);

/// A node's outputs. One that the node does not want may be omitted.
struct Results {
  Results(Value value) : values{value} {}
  Results(Values values) : values(std::move(values)) {}
  Values values;
};

struct Converter {
  std::string_view type;
  Results (*convert)(const Use&);
  std::string_view op = {};  ///< For a function that serves several types: the VM's operator for this one.
  std::int64_t since = 1;    ///< The first opset that it serves, where a type has several converters.
};

/// The converter for an operator that is Converter::op on the same inputs.
Results same_operands(const Use& use);
/// Converter::op on the node's inputs.
Values emit_on_inputs(const Use& use, Settings settings, std::size_t output_count = 1);
/// `op` on the node's inputs, with all the node's attributes.
Values emit_unchanged(const Use& use, const ops::Operator& op, std::size_t output_count);

}  // namespace shapevm::onnx
