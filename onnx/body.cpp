#include "onnx/body.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <unordered_map>

#include "core/limits.hpp"
#include "core/text.hpp"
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

std::string type_text(ops::RegisterType type) { return cat({type.is_sequence ? "a sequence of " : "", type.dtype}); }

}  // namespace

ops::RegisterType Value::type() const { return code->registers_[id].type; }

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
  const Value value = add_register({input.dtype, input.is_sequence});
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
  if (value.constant() || registers_[value.id].name != name) value = copy(value);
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

Values Body::emit(const ops::Operator& op, std::span<const Argument> args, Attributes attrs, std::size_t output_count,
                  Values into) {
  while (!args.empty() && args.back().kind == Argument::Kind::value && !args.back().value) {
    args = args.first(args.size() - 1);
  }
  Values values;
  std::vector<bool> given;
  std::vector<std::optional<ops::RegisterType>> register_types;
  for (const Argument& argument : args) {
    values.push_back(argument.value);
    given.push_back(argument.value || argument.kind != Argument::Kind::value);
    register_types.push_back(argument.value ? std::optional(argument.value.type()) : std::nullopt);
  }
  ops::check_counts(op, given, output_count);
  register_types.resize(std::max(args.size(), op.operands.size()));

  bytecode::Instruction instruction{.op = op.name, .args = std::vector<Operand>(args.size())};
  std::vector<std::optional<ops::RegisterType>> types = register_types;
  for (std::size_t i = 0; i < args.size(); ++i) {
    if (args[i].kind == Argument::Kind::value) continue;
    Literal literal = literal_of(args[i]);
    types[i] = {ops::literal_dtype(op, register_types, i, literal.natural_dtype())};
    if (std::isfinite(args[i].real)) {
      instruction.args[i] = {Operand::Kind::literal, {}, std::move(literal)};
    } else {  // JSON has no such number.
      values[i] = scalar(args[i].real, types[i]->dtype);
    }
  }

  const auto result_types = ops::result_types(op, types, ops::complete_attributes(op, attrs), output_count);
  for (std::size_t i = into.size(); i < result_types.size(); ++i) into.push_back(add_register(result_types[i]));
  instruction.attrs = std::move(attrs);
  append(std::move(instruction), std::move(values), into);
  return into;
}

void Body::move(Value to, Value from) {
  if (to.type() != from.type()) {
    throw Error(ErrorCode::invalid_program,
                cat({"a value is ", type_text(to.type()), " on one path and ", type_text(from.type()), " on another"}));
  }
  if (to != from) append({.op = "move"}, {from}, {to});
}

Value Body::copy(Value value) {
  const Value result = add_register(value.type());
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
