#include "onnx/body.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "onnx/compose.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

using bytecode::Literal;
using bytecode::Number;
using bytecode::Operand;

Literal literal_of(const Argument& argument) {
  if (argument.kind == Argument::Kind::real) return {{}, {{Number::Kind::real, 0, argument.real}}};
  if (argument.kind == Argument::Kind::integer) return {{}, {{Number::Kind::integer, argument.integer}}};
  Literal literal{{std::ssize(*argument.list)}, {}};
  for (const std::int64_t number : *argument.list) literal.numbers.push_back({Number::Kind::integer, number});
  return literal;
}

std::string type_text(ops::RegisterType type) {
  return cat({type.is_tensor() || is_optional(type.kind) ? "" : "a ", type_prefix(type.kind), type.dtype});
}

std::span<const Argument> without_omitted_end(std::span<const Argument> args) {
  while (!args.empty() && args.back().kind == Argument::Kind::value && !args.back().value) {
    args = args.first(args.size() - 1);
  }
  return args;
}

/// Whether its results hold nothing but elements of its operands, so that they are exact in any dtype.
bool only_moves(const ops::Operator& op) {
  constexpr std::string_view names[] = {
      "broadcast_like",  "broadcast_to", "concat",        "expand_dims", "flatten",  "gather",
      "gather_elements", "gather_nd",    "move_axis",     "reshape",     "shape",    "size",
      "split",           "squeeze",      "strided_slice", "tile",        "transpose"};
  return std::ranges::find(names, op.name) != std::end(names);
}

}  // namespace

ops::RegisterType Value::type() const {
  ops::RegisterType type = code->registers_[id].type;
  type.dtype = stands_for.value_or(type.dtype);
  return type;
}

Tensor Value::constant() const { return code->registers_[id].constant; }

Value Body::add_register(ops::RegisterType type) {
  registers_.push_back({type, {}, origin.stem.size() <= longest_name ? std::string(origin.stem) : ""});
  return {this, registers_.size() - 1};
}

Value Body::add_constant(Tensor tensor) {
  const Value value = add_register({tensor.dtype()});
  registers_.back().constant = std::move(tensor);
  return value;
}

Value Body::scalar(double number, DType dtype) {
  if (!is_half(dtype)) return scalar_as_held(number, dtype);
  return {this, scalar_as_held(number, DType::float32).id, dtype};
}

Value Body::scalar_as_held(double number, DType dtype) {
  char digits[32];
  const std::string_view text(digits, std::to_chars(digits, digits + sizeof digits, number).ptr);
  const std::string key = cat({dtype, ":", text});
  Value& value = scalars_[key];
  if (!value) {
    const Number written =
        dtype == DType::boolean ? Number{Number::Kind::boolean, number != 0} : Number{Number::Kind::real, 0, number};
    value = add_constant(Literal{{}, {written}}.to_tensor(dtype));
    name(value, key, no_claim - 1);
  }
  return value;
}

void Body::name(Value value, std::string_view name, int claim) {
  Register& named = registers_[value.id];
  if (named.claim <= claim) return;
  named.name = name;
  named.claim = claim;
}

Value Body::add_input(bytecode::Input input, Value fallback) {
  const Value value = add_register({input.dtype, input.kind});
  name(value, input.name, interface_claim);
  registers_[value.id].is_used = true;
  if (fallback) {
    name(fallback, input.name + ".default", no_claim - 1);
    registers_[fallback.id].is_used = true;
  }
  inputs_.push_back({std::move(input), value, fallback});
  return value;
}

void Body::add_output(Value value, std::string_view name) {
  const bool is_named_otherwise = registers_[value.id].claim != no_claim && registers_[value.id].name != name;
  if (value.constant() || is_named_otherwise) {
    const Value source = std::exchange(value, add_register(value.type()));
    move(value, source);
  }
  Register& output = registers_[value.id];
  output.name = name;
  output.claim = interface_claim;
  outputs_.push_back(value);
}

void Body::append(bytecode::Instruction instruction, Values args, Values outs) {
  if (lines_.size() >= limits::instructions) {
    throw Error(ErrorCode::limit, cat({"the model passes the instruction limit of ", limits::instructions}));
  }
  for (const Values* values : {&args, &outs}) {
    for (const Value value : *values) {
      if (value) registers_[value.id].is_used = true;
    }
  }
  instruction.args.resize(args.size());
  if (!instruction.op.empty()) instruction.name = origin.node;
  lines_.push_back({std::move(instruction), std::move(args), std::move(outs)});
}

Body::Types Body::operand_types(const ops::Operator& op, std::span<const Argument> args, std::size_t output_count) {
  std::vector<bool> given;
  Types register_types;
  for (const Argument& argument : args) {
    given.push_back(argument.value || argument.kind != Argument::Kind::value);
    register_types.push_back(argument.value ? std::optional(argument.value.type()) : std::nullopt);
  }
  ops::check_counts(op, given, output_count);
  register_types.resize(std::max(args.size(), op.operands.size()));
  Types types = register_types;
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (args[i].kind == Argument::Kind::value) continue;
    types[i] = {ops::literal_dtype(op, register_types, i, literal_of(args[i]).natural_dtype())};
  }
  return types;
}

Values Body::emit_as_held(const ops::Operator& op, std::span<const Argument> args, Attributes attrs,
                          std::size_t output_count, Values into) {
  args = without_omitted_end(args);
  std::vector<Argument> held(args.begin(), args.end());
  Values values;
  for (Argument& argument : held) values.push_back(argument.value = argument.value.held());
  const Types types = operand_types(op, held, output_count);

  bytecode::Instruction instruction{.op = op.name, .args = std::vector<Operand>(args.size())};
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (args[i].kind == Argument::Kind::value) continue;
    if (std::isfinite(args[i].real)) {
      instruction.args[i] = {Operand::Kind::literal, {}, literal_of(args[i])};
    } else {  // JSON has no such number.
      values[i] = scalar_as_held(args[i].real, types[i]->dtype);
    }
  }

  const auto result_types = ops::result_types(op, types, ops::complete_attributes(op, attrs), output_count);
  for (std::size_t i = into.size(); i < result_types.size(); ++i) into.push_back(add_register(result_types[i]));
  instruction.attrs = std::move(attrs);
  append(std::move(instruction), std::move(values), into);
  return into;
}

Value Body::widened(Value value) {
  if (!value || value.stands_for || !value.type().is_tensor()) return value;
  const DType dtype = value.dtype();
  if (!is_half(dtype) && !is_tiny_integer(dtype)) return value;
  const char* wide = is_half(dtype) ? "float32" : family_of(dtype) == DTypeFamily::tiny_signed ? "int8" : "uint8";
  const Argument operand[] = {value};
  return {this, emit_as_held(*ops::find_operator("cast"), operand, {{{"dtype", wide}}}, 1)[0].id, dtype};
}

Values Body::emit(const ops::Operator& op, std::span<const Argument> args, Attributes attrs, std::size_t output_count,
                  Values into) {
  args = without_omitted_end(args);
  // The model's own dtypes decide whether the instruction is valid, and what its results stand for.
  const auto types =
      ops::result_types(op, operand_types(op, args, output_count), ops::complete_attributes(op, attrs), output_count);
  const bool stays_narrow = only_moves(op) && std::ranges::none_of(args, [](const Argument& one) {
                              return one.value.stands_for.has_value();
                            });
  std::vector<Argument> wide(args.begin(), args.end());
  for (Argument& argument : wide) argument.value = stays_narrow ? argument.value : widened(argument.value);
  for (auto& [name, value] : attrs.entries) {
    if (name == "dtype" && is_half(dtype_named(value.text).value_or(DType::float32))) value = "float32";
  }
  Values results = emit_as_held(op, wide, std::move(attrs), output_count, std::move(into));
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i].dtype() != types[i].dtype) results[i].stands_for = types[i].dtype;
  }
  return results;
}

void Body::move(Value to, Value from) {
  // A loop's body may give a plain value for an optional one, and the reverse.
  from = is_optional(to.type().kind) ? as_optional(from) : held_by_optional(from);
  if (to.type() != from.type()) {
    throw Error(ErrorCode::invalid_program,
                cat({"a value is ", type_text(to.type()), " on one path and ", type_text(from.type()), " on another"}));
  }
  if (to != from) append({.op = "move"}, {to.stands_for ? widened(from) : from}, {to});
}

Value Body::copy(Value value) {
  value = widened(value);  // Another path may write a wide value to the same register.
  Value result = add_register(value.held().type());
  result.stands_for = value.stands_for;
  move(result, value);
  return result;
}

std::string Body::new_label(std::string_view role) { return cat({role, "_", ++labels_}); }

void Body::place(const std::string& label) { append({.target = label}, {}, {}); }

void Body::jump(const std::string& label) { append({.op = "jump", .target = label}, {}, {}); }

void Body::branch(Value condition, const std::string& then, const std::string& otherwise) {
  append({.op = "branch", .target = then, .otherwise = otherwise}, {condition}, {});
}

void Body::move_up(std::size_t first, std::size_t destination) {
  std::rotate(lines_.begin() + destination, lines_.begin() + first, lines_.end());
}

std::optional<Body::Excerpt> Body::excerpt(std::size_t first, std::size_t last, const Values& outputs) {
  excerpted_ += last - first;
  if (excerpted_ > limits::instructions) return std::nullopt;
  Excerpt excerpt{{.name = "main"}};
  std::unordered_set<std::size_t> seen;
  const auto name_in_excerpt = [&](Value value, bool is_read) {
    std::string name = cat({"r", value.id});
    if (seen.insert(value.id).second && is_read && value.type().is_tensor()) {
      excerpt.function.inputs.push_back({.name = name, .dtype = value.held().dtype()});
      excerpt.inputs.push_back(value.held());
    }
    return name;
  };
  for (const Line& line : std::span(lines_).subspan(first, last - first)) {
    if (line.outs.empty()) continue;
    bytecode::Instruction instruction{.op = line.instruction.op, .args = line.instruction.args};
    // An inner loop's excerpt is an attribute, and would be quoted once more at each level.
    if (line.outs[0].type().is_tensor()) instruction.attrs = line.instruction.attrs;
    for (std::size_t i = 0; i < line.args.size(); ++i) {
      if (line.args[i]) instruction.args[i] = {Operand::Kind::name, name_in_excerpt(line.args[i], true)};
    }
    for (const Value out : line.outs) instruction.outs.push_back(name_in_excerpt(out, false));
    excerpt.function.code.push_back(std::move(instruction));
  }
  for (const Value output : outputs) excerpt.function.outputs.push_back(name_in_excerpt(output, true));
  return excerpt;
}

void Body::settle_names() {
  std::map<int, std::vector<Register*>> by_claim;
  for (Register& entry : registers_) {
    if (entry.is_used) by_claim[entry.claim].push_back(&entry);
  }
  std::unordered_map<std::string, std::size_t> suffixes;  // Of the names that are taken, the last one tried.
  for (const auto& [claim, entries] : by_claim) {
    for (Register* entry : entries) {
      const std::string wanted = entry->name.empty() ? "value" : entry->name;
      const auto [place, is_free] = suffixes.try_emplace(wanted, 0);
      std::size_t& suffix = place->second;
      entry->name = wanted;
      if (is_free && claim != no_claim) continue;
      do {
        entry->name = cat({wanted, ".", ++suffix});
      } while (!suffixes.try_emplace(entry->name, 0).second);
    }
  }
}

bytecode::Program Body::finish() && {
  settle_names();
  bytecode::Program program;
  for (const Register& entry : registers_) {
    if (entry.constant && entry.is_used) program.constants.push_back({entry.name, entry.constant});
  }
  bytecode::Function& main = program.functions.emplace_back();
  main.name = "main";
  for (Input& input : inputs_) {
    if (input.fallback) input.declared.default_constant = registers_[input.fallback.id].name;
    main.inputs.push_back(std::move(input.declared));
  }
  for (const Value output : outputs_) main.outputs.push_back(registers_[output.id].name);
  main.code.reserve(lines_.size());
  for (Line& step : lines_) {
    for (std::size_t i = 0; i < step.args.size(); ++i) {
      if (step.args[i]) step.instruction.args[i] = {Operand::Kind::name, registers_[step.args[i].id].name};
    }
    for (const Value out : step.outs) step.instruction.outs.push_back(registers_[out.id].name);
    main.code.push_back(std::move(step.instruction));
  }
  return program;
}

}  // namespace shapevm::onnx
