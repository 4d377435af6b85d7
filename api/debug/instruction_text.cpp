// The text is rewritten as JSON, so that there is one reader of literals and attributes.
#include "api/debug/instruction_text.hpp"

#include <string>
#include <vector>

#include "bytecode/json.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::api {
namespace {

constexpr std::size_t none = std::string_view::npos;

[[noreturn]] void refuse(std::string_view reason) {
  throw Error(ErrorCode::invalid_program, cat({reason, "; an instruction looks like y = softmax(x) {axis = 0}"}));
}

std::string_view trim(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == none ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

/// The first `wanted` that is outside all brackets and strings.
std::size_t find_outer(std::string_view text, char wanted) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (in_string) {
      if (letter == '\\') ++i;
      in_string = letter != '"';
      continue;
    }
    if (depth == 0 && letter == wanted) return i;
    in_string = letter == '"';
    if (letter == '(' || letter == '[' || letter == '{') ++depth;
    if (letter == ')' || letter == ']' || letter == '}') --depth;
  }
  return none;
}

std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> parts;
  if (trim(text).empty()) return parts;
  for (std::size_t comma = 0; comma != none; text.remove_prefix(comma + 1)) {
    comma = find_outer(text, ',');
    parts.push_back(trim(text.substr(0, comma)));
    if (parts.back().empty()) refuse("a list has an empty place");
  }
  return parts;
}

std::string as_string(std::string_view word) { return word.starts_with('"') ? std::string(word) : json::quoted(word); }

/// A bare word becomes a string, and the rest stays as it is.
std::string as_value(std::string_view word) {
  const bool is_literal = word == "true" || word == "false" || word == "null" ||
                          (word != "-inf" && word.find_first_of("0123456789-[") == 0);
  return is_literal ? std::string(word) : as_string(word);
}

std::string attribute_members(std::string_view text, bool is_alloc) {
  if (text.empty()) return {};
  if (!text.starts_with('{') || !text.ends_with('}')) refuse(cat({"unexpected ", quote(text)}));
  std::vector<std::string> members;
  for (const std::string_view part : split(text.substr(1, text.size() - 2))) {
    const std::size_t equals = find_outer(part, '=');
    if (equals == none) refuse(cat({"attribute ", quote(part), " has no value"}));
    members.push_back(cat({as_string(trim(part.substr(0, equals))), ": ", as_value(trim(part.substr(equals + 1)))}));
  }
  if (members.empty()) return {};
  return is_alloc ? ", " + join(members) : cat({R"(, "attrs": {)", join(members), "}"});
}

}  // namespace

bytecode::Instruction parse_instruction_text(std::string_view text,
                                             const std::function<bool(std::string_view)>& is_register) {
  text = trim(text);
  if (text.starts_with('{')) return bytecode::parse_instruction(text);

  std::vector<std::string> outs;
  if (const std::size_t equals = find_outer(text, '='); equals != none) {
    for (const std::string_view name : split(text.substr(0, equals))) outs.push_back(as_string(name));
    text = trim(text.substr(equals + 1));
  }
  if (text.empty()) refuse("there is nothing to evaluate");

  std::string_view head = "move";
  std::string_view operands = text;
  std::string_view attributes;
  if (const std::size_t open = find_outer(text, '('); open != none && !is_register(text)) {
    head = trim(text.substr(0, open));
    text.remove_prefix(open + 1);
    const std::size_t close = find_outer(text, ')');
    if (close == none) refuse("a bracket is not closed");
    operands = text.substr(0, close);
    attributes = trim(text.substr(close + 1));
  }
  const std::string_view op = head.substr(0, head.find(' '));
  if (op.empty()) refuse("the operator is missing");
  if (op == "jump" || op == "branch" || op == "return") return {std::string(op)};
  std::string members = cat({R"("op": )", json::quoted(op)});
  if (op != head) {
    members += cat({op == "call" ? R"(, "function": )" : R"(, "of": )", as_string(trim(head.substr(op.size())))});
  }

  // Operands are read one by one, so that a message about one does not speak of JSON that nobody wrote.
  std::vector<bytecode::Operand> args;
  for (const std::string_view word : split(operands)) {
    bytecode::Operand& arg = args.emplace_back(bytecode::Operand{bytecode::Operand::Kind::name, std::string(word)});
    if (is_register(word)) continue;
    if (word.starts_with('"')) {
      arg.name = json::Document(word, {}, ErrorCode::invalid_program).root().string();
    } else if (word == "null") {
      arg = {};
    } else if (word == "nan" || word == "inf" || word == "-inf" || !as_value(word).starts_with('"')) {
      arg = {bytecode::Operand::Kind::literal, {}, bytecode::parse_literal(word)};
    }
  }
  bytecode::Instruction instruction = bytecode::parse_instruction(cat(
      {"{", members, R"(, "args": [], "out": [)", join(outs), "]", attribute_members(attributes, op == "alloc"), "}"}));
  instruction.args = std::move(args);
  return instruction;
}

}  // namespace shapevm::api
