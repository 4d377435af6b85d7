// If, Loop and Scan as branches, and the operators on sequences.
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
  for (const Value value : use.run(use.graph("then_branch"), {})) {
    // A 16-bit cache on its way out of the model stays narrow.
    const bool is_cache = use.returns(results.size()) && is_half(value.held().dtype()) && !value.constant();
    results.push_back(is_cache ? code.add_register(value.type()) : code.copy(value));
    if (is_cache) code.move(results.back(), value);
  }
  code.jump(end);
  code.place(otherwise);
  const Values others = use.run(use.graph("else_branch"), {});
  if (others.size() != results.size()) {
    refuse(cat({"one branch has ", results.size(), " outputs and the other ", others.size()}));
  }
  for (std::size_t i = 0; i < results.size(); ++i)
    code.move(results[i], results[i].stands_for ? others[i] : rounded(others[i]));
  code.place(end);
  return results;
}

/// The last state, then the stacked `lists`, which the last outputs of `body` gave.
Values state_and_trips(Loop& loop, const Values& lists, const Graph& body) {
  Values results = loop.state();
  for (const Value stacked : loop.stack(lists, std::span(body.outputs).last(lists.size()))) results.push_back(stacked);
  return results;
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

  return state_and_trips(loop, lists, body);
}

/// One entry of a list that holds 0 for each input or output by default.
std::int64_t scan_setting(const Use& use, std::string_view name, std::size_t index) {
  const NodeAttribute* list = use.find(name);
  if (list == nullptr || list->integers.empty()) return 0;
  if (index >= list->integers.size()) refuse(cat({"attribute ", quote(name), " is too short"}));
  return list->integers[index];
}

std::int64_t carried_count(const Use& use, const Values& inputs) {
  const std::int64_t scanned = use.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs))
    refuse(cat({"it cannot scan ", scanned, " of ", inputs.size(), " inputs"}));
  return std::ssize(inputs) - scanned;
}

Values scan(const Use& use, const Values& inputs, std::string_view directions) {
  const Graph& body = use.graph("body");
  const std::int64_t carried = carried_count(use, inputs), scanned = std::ssize(inputs) - carried;
  check_body(body, inputs.size(), carried);

  const Value length = size_of(inputs[carried], scan_setting(use, "scan_input_axes", 0));
  for (std::int64_t i = 1; i < scanned; ++i) {
    require(equal(size_of(inputs[carried + i], scan_setting(use, "scan_input_axes", i)), length),
            "the inputs of Scan differ in length");
  }
  Loop loop(use.code, length, {}, {inputs.begin(), inputs.begin() + carried});
  Values arguments = loop.state();
  for (std::int64_t i = 0; i < scanned; ++i) {
    const Value at = scan_setting(use, directions, i) == 0 ? loop.index() : -1 - loop.index();
    arguments.push_back(take(inputs[carried + i], at, scan_setting(use, "scan_input_axes", i)));
  }
  const Values outputs = use.run(body, arguments);
  const Values lists =
      loop.close({outputs.begin(), outputs.begin() + carried}, {}, {outputs.begin() + carried, outputs.end()});

  Values results = state_and_trips(loop, lists, body);
  for (std::size_t i = 0; i < lists.size(); ++i) {
    Value& stacked = results[carried + i];
    if (scan_setting(use, "scan_output_directions", i) != 0) stacked = reverse(stacked, 0);
    const std::int64_t axis = scan_setting(use, "scan_output_axes", i);
    if (axis != 0) stacked = emit("move_axis", {stacked}, {{"source", 0}, {"destination", axis}});
  }
  return results;
}

Results convert_scan(const Use& use) { return scan(use, use.inputs_from(0), "scan_input_directions"); }

/// In opset 8 every input has a batch axis, and each entry is scanned for its own length.
Results batched_scan(const Use& use) {
  Values inputs = use.inputs_from(1);
  const std::int64_t carried = carried_count(use, inputs);
  const Value longest = extent_of(inputs[carried], 1), lengths = use.optional_input(0);
  if (lengths) require(equal(clamp(lengths, 0, longest), lengths), "a sequence length is out of range");
  Loop loop(use.code, size_of(inputs[carried], 0), {}, {});
  const Value length = lengths ? take(lengths, loop.index()) : Value();
  for (std::int64_t i = 0; i < std::ssize(inputs); ++i) {
    inputs[i] = take(inputs[i], loop.index());
    if (length && i >= carried) inputs[i] = slice(inputs[i], 0, 0, length);
  }
  Values outputs = scan(use, inputs, "directions");
  for (std::int64_t i = carried; length && i < std::ssize(outputs); ++i) {
    outputs[i] = emit("pad", {outputs[i], concat({Integers{0}, longest - length}), Value(), 0});
  }
  return loop.stack(loop.close({}, {}, outputs), std::vector<Declaration>(outputs.size()));
}

Results sequence_map(const Use& use) {
  Values arguments = use.inputs_from(0);
  const Value count = emit("sequence_length", {use.input(0)});
  for (const Value input : use.inputs_from(1)) {
    if (input.type().is_tensor()) continue;
    require(equal(emit("sequence_length", {input}), count), "the sequences of SequenceMap differ in length");
  }
  Loop loop(use.code, count, {}, {});
  for (Value& argument : arguments) {
    if (!argument.type().is_tensor()) argument = emit("sequence_at", {argument, loop.index()});
  }
  return loop.close({}, {}, use.run(use.graph("body"), arguments));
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
    {"Scan", batched_scan, {}, 8},
    {"Scan", convert_scan, {}, 9},
    {"SequenceAt", same_operands, "sequence_at"},
    {"SequenceConstruct", same_operands, "sequence_construct"},
    {"SequenceEmpty", sequence_empty, "sequence_empty"},
    {"SequenceErase", same_operands, "sequence_erase"},
    {"SequenceInsert", same_operands, "sequence_insert"},
    {"SequenceLength", same_operands, "sequence_length"},
    {"SequenceMap", sequence_map},
    {"SplitToSequence", split_to_sequence, "sequence_split"},
};

}  // namespace

std::span<const Converter> control_converters() { return converters; }

}  // namespace shapevm::onnx
