#include "bytecode/disassemble.hpp"

#include <algorithm>

#include "bytecode/number.hpp"
#include "core/text.hpp"

namespace shapevm::bytecode {
namespace {

constexpr std::size_t shown_numbers = 16;

std::string literal_text(const Literal& literal) { return nested_text(literal, to_string, shown_numbers); }

std::string attributes_text(const Instruction& instruction) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : instruction.attrs.entries) {
    if (!value.present()) continue;
    parts.push_back(
        cat({name, " = ", value.kind == Attribute::Kind::text ? value.text : literal_text(to_literal(value))}));
  }
  if (instruction.dtype) parts.push_back(cat({"dtype = ", *instruction.dtype}));
  return parts.empty() ? "" : cat({" {", join(parts), "}"});
}

std::string constant_text(const Constant& constant, const ShortNames& names) {
  const Tensor& value = constant.value;
  std::string text = cat({"constant ", printable(names.shortened(constant.name)), ": ", value.dtype(), value.shape()});
  if (value.size() == 0 || value.size() > static_cast<std::int64_t>(shown_numbers)) return text;
  Literal literal{{value.shape().begin(), value.shape().end()}};
  for (std::int64_t i = 0; i < value.size(); ++i) literal.numbers.push_back(load(value, static_cast<std::size_t>(i)));
  return cat({text, " = ", literal_text(literal)});
}

std::string comment_line(const std::string& comment) {
  return comment.empty() ? "" : cat({"; ", printable(comment), "\n"});
}

std::string function_text(const Function& function, const ShortNames& names) {
  std::string text = cat({comment_line(function.comment), "function ", signature(function), "\n"});
  for (const std::string& requirement : function.requirements)
    text += cat({"  requires ", printable(requirement), "\n"});
  const std::size_t width = std::to_string(function.code.size()).size() + 2;
  for (std::size_t position = 0; position < function.code.size(); ++position) {
    const Instruction instruction = names.shortened(function.code[position]);
    const std::string number = std::to_string(position);
    text += cat({std::string(width - number.size(), ' '), number, instruction.op.empty() ? " " : "   ",
                 to_string(instruction)});
    if (!instruction.name.empty()) text += cat({"  (", printable(instruction.name), ")"});
    text += instruction.comment.empty() ? "\n" : "  " + comment_line(instruction.comment);
  }
  return text;
}

}  // namespace

std::string operand_text(const Operand& operand) {
  if (operand.kind == Operand::Kind::omitted) return "null";
  if (operand.kind == Operand::Kind::size) return operand.dims[0];
  if (operand.kind == Operand::Kind::sizes) return cat({"[", join(operand.dims), "]"});
  return operand.kind == Operand::Kind::name ? operand.name : literal_text(operand.literal);
}

std::string to_string(const Instruction& instruction) {
  const std::string& op = instruction.op;
  std::vector<std::string> args;
  for (const Operand& operand : instruction.args) args.push_back(operand_text(operand));
  std::string text;
  if (op.empty()) {
    text = instruction.target + ":";
  } else if (op == "return") {
    text = op;
  } else if (op == "jump") {
    text = "jump " + instruction.target;
  } else if (op == "branch") {
    text = cat({"branch ", join(args), " then ", instruction.target, " else ", instruction.otherwise});
  } else {
    text =
        cat({join(instruction.outs), instruction.outs.empty() ? "" : " = ", op, instruction.target.empty() ? "" : " ",
             instruction.target, "(", join(args), ")", attributes_text(instruction)});
  }
  return printable(text);
}

std::string type_text(const Input& input) {
  std::vector<std::string> dimensions;
  if (input.shape) {
    for (const Dimension& axis : *input.shape) {
      const std::string symbol = axis.symbol.empty() ? "?" : cat({axis.is_hint ? "~" : "", printable(axis.symbol)});
      dimensions.push_back(axis.size ? cat({*axis.size}) : symbol);
    }
  }
  return cat({type_prefix(input.kind), input.dtype, "[", input.shape ? join(dimensions) : "...", "]"});
}

std::string signature(const Function& function) {
  std::vector<std::string> inputs;
  for (const Input& input : function.inputs) {
    const std::string& fallback = input.default_constant;
    inputs.push_back(cat({input.name, ": ", type_text(input), fallback.empty() ? "" : " = ", fallback}));
  }
  return printable(cat({function.name, "(", join(inputs), ") -> (", join(function.outputs), ")"}));
}

std::string disassemble(const Program& program, const ShortNames& names) {
  std::string text = comment_line(program.comment);
  for (const Constant& constant : program.constants) text += constant_text(constant, names) + "\n";
  for (const Function& function : program.functions)
    text += cat({text.empty() ? "" : "\n", function_text(function, names)});
  return text;
}

}  // namespace shapevm::bytecode
