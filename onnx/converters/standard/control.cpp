// If, Loop and Scan as branches, and the operators on sequences.
#include <algorithm>

#include "core/text.hpp"
#include "onnx/converter.hpp"
#include "onnx/loop.hpp"

namespace shapevm::onnx {
namespace {

Results convert_if(const Use& use) {
  Body& code = use.code;
  const std::string then = code.new_label("if"), otherwise = then + "_else", end = then + "_end";
  code.branch(use.input(0), then, otherwise);
  code.place(then);
  Values results;
  for (const Value value : use.run(use.graph("then_branch"), {})) results.push_back(code.copy(value));
  code.jump(end);
  code.place(otherwise);
  const Values others = use.run(use.graph("else_branch"), {});
  if (others.size() != results.size()) {
    refuse(cat({"one branch has ", results.size(), " outputs and the other ", others.size()}));
  }
  for (std::size_t i = 0; i < results.size(); ++i) code.move(results[i], others[i]);
  code.place(end);
  return results;
}

/// The values of all trips along a new first axis. After no trips, only the declaration can tell the other sizes.
Value stack_trips(Value list, const Declaration& declaration) {
  Integers shape{0};
  if (declaration.shape) {
    for (const DeclaredSize& size : *declaration.shape) shape.push_back(std::max<std::int64_t>(size.size, 0));
  }
  return emit("sequence_stack", {list, list.code->add_constant(Tensor::zeros(list.dtype(), shape))});
}

void check_body(const Graph& body, std::size_t inputs, std::size_t outputs) {
  if (body.inputs.size() < inputs) refuse(cat({"its body takes ", body.inputs.size(), " inputs, but gets ", inputs}));
  if (body.outputs.size() < outputs) {
    refuse(cat({"its body has ", body.outputs.size(), " outputs, but needs at least ", outputs}));
  }
}

/// Some exporters declare the trip number and the condition as vectors of one, and use them so.
Value as_declared(Value scalar, const Declaration& declaration) {
  return declaration.shape && declaration.shape->size() == 1 ? expand_dims(scalar, 0) : scalar;
}

Results convert_loop(const Use& use) {
  const Graph& body = use.graph("body");
  const Values initial = use.inputs_from(2);
  const auto carried = std::ssize(initial);
  check_body(body, 2 + carried, 1 + carried);

  Loop loop(use.code, use.optional_input(0), use.optional_input(1), initial);
  // The body runs only while the condition holds.
  const Value holds = as_declared(use.code.scalar(1, DType::boolean), body.inputs[1]);
  Values arguments{as_declared(loop.index(), body.inputs[0]), holds};
  arguments.insert(arguments.end(), loop.state().begin(), loop.state().end());
  const Values outputs = use.run(body, arguments);
  const auto next = outputs.begin() + 1;
  const Values lists =
      loop.close({next, next + carried}, outputs[0] == holds ? Value() : outputs[0], {next + carried, outputs.end()});

  Values results = loop.state();
  for (const Value list : lists) results.push_back(stack_trips(list, body.outputs[1 + results.size()]));
  return results;
}

/// One entry of a list that holds 0 for each input or output by default.
std::int64_t scan_setting(const Use& use, std::string_view name, std::size_t index) {
  const NodeAttribute* list = use.find(name);
  if (list == nullptr || list->integers.empty()) return 0;
  if (index >= list->integers.size()) refuse(cat({"attribute ", quote(name), " is too short"}));
  return list->integers[index];
}

Results convert_scan(const Use& use) {
  const Graph& body = use.graph("body");
  const Values inputs = use.inputs_from(0);
  const std::int64_t scanned = use.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs))
    refuse(cat({"it cannot scan ", scanned, " of ", inputs.size(), " inputs"}));
  const std::int64_t carried = std::ssize(inputs) - scanned;
  check_body(body, inputs.size(), carried);

  const Value length = size_of(inputs[carried], scan_setting(use, "scan_input_axes", 0));
  for (std::int64_t i = 1; i < scanned; ++i) {
    require(equal(size_of(inputs[carried + i], scan_setting(use, "scan_input_axes", i)), length),
            "the inputs of Scan differ in length");
  }
  Loop loop(use.code, length, {}, {inputs.begin(), inputs.begin() + carried});
  Values arguments = loop.state();
  for (std::int64_t i = 0; i < scanned; ++i) {
    const Value at = scan_setting(use, "scan_input_directions", i) == 0 ? loop.index() : -1 - loop.index();
    arguments.push_back(take(inputs[carried + i], at, scan_setting(use, "scan_input_axes", i)));
  }
  const Values outputs = use.run(body, arguments);
  const Values lists =
      loop.close({outputs.begin(), outputs.begin() + carried}, {}, {outputs.begin() + carried, outputs.end()});

  Values results = loop.state();
  for (std::size_t i = 0; i < lists.size(); ++i) {
    Value stacked = stack_trips(lists[i], body.outputs[carried + i]);
    if (scan_setting(use, "scan_output_directions", i) != 0) stacked = reverse(stacked, 0);
    const std::int64_t axis = scan_setting(use, "scan_output_axes", i);
    results.push_back(axis == 0 ? stacked : emit("move_axis", {stacked}, {{"source", 0}, {"destination", axis}}));
  }
  return results;
}

Results sequence_empty(const Use& use) {
  return emit_on_inputs(use, {{"dtype", std::string(name_of(use.dtype("dtype", DType::float32)))}});
}

Results concat_from_sequence(const Use& use) {
  return emit(use.flag("new_axis") ? "sequence_stack" : "sequence_concat", {use.input(0)},
              {{"axis", use.integer("axis")}});
}

Results split_to_sequence(const Use& use) {
  const bool keepdims = use.optional_input(1) || use.flag("keepdims", true);
  return emit_on_inputs(use, {{"axis", use.integer("axis", 0)}, {"keepdims", keepdims}});
}

constexpr Converter converters[] = {
    {"ConcatFromSequence", concat_from_sequence},
    {"If", convert_if},
    {"Loop", convert_loop},
    {"Scan", convert_scan},
    {"SequenceAt", same_operands, "sequence_at"},
    {"SequenceConstruct", same_operands, "sequence_construct"},
    {"SequenceEmpty", sequence_empty, "sequence_empty"},
    {"SequenceInsert", same_operands, "sequence_insert"},
    {"SequenceLength", same_operands, "sequence_length"},
    {"SplitToSequence", split_to_sequence, "sequence_split"},
};

}  // namespace

std::span<const Converter> control_converters() { return converters; }

}  // namespace shapevm::onnx
