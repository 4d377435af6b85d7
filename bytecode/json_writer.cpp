#include <cmath>
#include <cstdlib>
#include <cstring>

#include "bytecode/json.hpp"
#include "bytecode/number.hpp"
#include "bytecode/syntax.hpp"
#include "bytecode/weights_file.hpp"
#include "core/files/safetensors.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "core/utf8.hpp"

namespace shapevm::bytecode {
namespace {

using Parts = std::vector<std::string>;

std::string member(std::string_view key, std::string_view value) { return cat({json::quoted(key), ": ", value}); }
std::string list(const Parts& parts) { return cat({"[", join(parts), "]"}); }
std::string object(const Parts& parts) { return cat({"{", join(parts), "}"}); }

/// One part to a line, between the two `brackets`, which stand at `depth`.
std::string block(std::string_view brackets, const Parts& parts, std::size_t depth) {
  if (parts.empty()) return std::string(brackets);
  const std::string margin = "\n" + std::string(2 * depth, ' ');
  return cat({brackets.substr(0, 1), margin, "  ", join(parts, "," + margin + "  "), margin, brackets.substr(1)});
}

void add_text(Parts& parts, std::string_view key, const std::string& text) {
  if (!text.empty()) parts.push_back(member(key, json::quoted(text)));
}

std::string name_list(const std::vector<std::string>& names) {
  Parts parts;
  for (const std::string& name : names) parts.push_back(json::quoted(name));
  return list(parts);
}

std::string number_json(const Number& number) {
  return number.kind == Number::Kind::real && !std::isfinite(number.real) ? json::quoted(to_string(number))
                                                                          : to_string(number);
}

std::string dims_json(const Operand& operand) {
  Parts sizes;
  for (const std::string& size : operand.dims) {
    const bool is_number = size == std::to_string(std::strtoll(size.c_str(), nullptr, 10));
    sizes.push_back(is_number ? size : json::quoted(size));
  }
  return object({member("dims", operand.kind == Operand::Kind::size ? sizes[0] : list(sizes))});
}

std::string operand_json(const Operand& operand) {
  if (operand.has_dims()) return dims_json(operand);
  if (operand.kind == Operand::Kind::omitted) return "null";
  if (operand.kind == Operand::Kind::name) return json::quoted(operand.name);
  const std::string text = nested_text(operand.literal, number_json, SIZE_MAX);
  return text.starts_with('"') ? object({member("literal", text)}) : text;
}

std::string instruction_json(const Instruction& instruction) {
  Parts parts;
  add_text(parts, "op", instruction.op);
  add_text(parts, syntax_of(instruction.op).target_key, instruction.target);
  add_text(parts, "else", instruction.otherwise);
  Parts args;
  for (const Operand& operand : instruction.args) args.push_back(operand_json(operand));
  if (!args.empty()) parts.push_back(member("args", list(args)));
  Parts attrs;
  for (const auto& [name, value] : instruction.attrs.entries) {
    if (!value.present()) continue;
    const bool is_text = value.kind == Attribute::Kind::text;
    attrs.push_back(
        member(name, is_text ? json::quoted(value.text) : nested_text(to_literal(value), number_json, SIZE_MAX)));
  }
  if (!attrs.empty()) parts.push_back(member("attrs", object(attrs)));
  if (instruction.dtype) parts.push_back(member("dtype", json::quoted(name_of(*instruction.dtype))));
  const std::vector<std::string>& outs = instruction.outs;
  if (!outs.empty()) parts.push_back(member("out", outs.size() == 1 ? json::quoted(outs[0]) : name_list(outs)));
  add_text(parts, "name", instruction.name);
  add_text(parts, "comment", instruction.comment);
  return object(parts);
}

std::string dimension_json(const Dimension& dimension) {
  if (dimension.size) return std::to_string(*dimension.size);
  if (dimension.symbol.empty()) return "null";
  return dimension.is_hint ? object({member("hint", json::quoted(dimension.symbol))}) : json::quoted(dimension.symbol);
}

std::string input_json(const Input& input) {
  Parts parts = {member("name", json::quoted(input.name)), member("dtype", json::quoted(name_of(input.dtype)))};
  if (input.shape) {
    Parts dimensions;
    for (const Dimension& dimension : *input.shape) dimensions.push_back(dimension_json(dimension));
    parts.push_back(member("shape", list(dimensions)));
  }
  if (input.kind == ValueKind::sequence) {
    parts.push_back(member("sequence", "true"));
  } else if (!input.is_tensor()) {
    parts.push_back(member("kind", json::quoted(name_of(input.kind))));
  }
  add_text(parts, "default", input.default_constant);
  return object(parts);
}

std::string declared_shapes_json(const std::vector<DeclaredShape>& declared) {
  Parts shapes;
  for (const auto& [output, shape] : declared) {
    Parts dimensions;
    for (const Dimension& dimension : shape) dimensions.push_back(dimension_json(dimension));
    shapes.push_back(member(output, list(dimensions)));
  }
  return block("{}", shapes, 3);
}

void add_metadata(Parts& parts, std::string_view key, const Metadata& metadata) {
  Parts entries;
  for (const auto& [name, text] : metadata) entries.push_back(member(name, json::quoted(text)));
  if (!entries.empty()) parts.push_back(member(key, block("{}", entries, 1)));
}

std::string function_json(const Function& function) {
  Parts parts;
  add_text(parts, "comment", function.comment);
  Parts inputs;
  for (const Input& input : function.inputs) inputs.push_back(input_json(input));
  parts.push_back(member("inputs", block("[]", inputs, 3)));
  if (!function.requirements.empty()) parts.push_back(member("requires", name_list(function.requirements)));
  parts.push_back(member("outputs", name_list(function.outputs)));
  if (!function.declared_shapes.empty()) {
    parts.push_back(member("declared_shapes", declared_shapes_json(function.declared_shapes)));
  }
  Parts code;
  for (const Instruction& instruction : function.code) code.push_back(instruction_json(instruction));
  parts.push_back(member("code", block("[]", code, 3)));
  return block("{}", parts, 2);
}

std::string constant_json(const Constant& constant) {
  const Tensor& value = constant.value;
  std::string data = "[";
  for (std::size_t i = 0, count = static_cast<std::size_t>(value.size()); i < count; ++i) {
    if (i > 0) data += ", ";
    if (value.dtype() != DType::string) {
      data += number_json(load(value, i));
      continue;
    }
    const std::string_view text = value.string_at(static_cast<std::int64_t>(i));
    if (!utf8::is_valid(text)) {
      throw Error(ErrorCode::unsupported,
                  cat({"JSON cannot hold ", quote(text), " of constant ", quote(constant.name), ": it is not UTF-8"}));
    }
    data += json::quoted(text);
  }
  return member(constant.name, object({member("dtype", json::quoted(name_of(value.dtype()))),
                                       member("shape", cat({value.shape()})), member("data", data + "]")}));
}

std::string program_json(const Program& program, const Parts& constants, const std::string& weights = {},
                         const std::string& digest = {}) {
  Parts parts = {member("shapevm", std::to_string(format_version))};
  add_text(parts, "comment", program.comment);
  add_metadata(parts, "metadata", program.metadata);
  add_metadata(parts, "provenance", program.provenance);
  add_text(parts, "weights", weights);
  add_text(parts, "weights_digest", digest);
  if (!constants.empty()) parts.push_back(member("constants", block("{}", constants, 1)));
  Parts functions;
  for (const Function& function : program.functions)
    functions.push_back(member(function.name, function_json(function)));
  parts.push_back(member("functions", block("{}", functions, 1)));
  return block("{}", parts, 0) + "\n";
}

/// Whether the constant is short enough to read, and text would keep every bit of it.
bool belongs_inline(const Constant& constant) {
  constexpr std::int64_t most_elements = 16;
  const Tensor& value = constant.value;
  if (constant.name == "__metadata__") return true;  // safetensors reserves the name.
  if (!safetensors::can_hold(value)) return true;
  if (value.size() > most_elements) return false;
  const std::size_t element = size_of(value.dtype());
  for (std::size_t i = 0; i < value.bytes() / element; ++i) {
    Number number = load(value, i);
    if (std::isnan(number.real)) number.real = NAN;
    std::uint64_t reread = 0;
    store(number, value.dtype(), &reread);
    if (std::memcmp(&reread, static_cast<const char*>(value.data()) + i * element, element) != 0) return false;
  }
  return true;
}

}  // namespace

std::string to_json(const Program& program) {
  Parts constants;
  for (const Constant& constant : program.constants) constants.push_back(constant_json(constant));
  return program_json(program, constants);
}

void write_program(const Program& program, const std::string& path) {
  Parts constants;
  std::vector<NamedTensor> weights;
  for (const Constant& constant : program.constants) {
    if (belongs_inline(constant)) {
      constants.push_back(constant_json(constant));
    } else {
      weights.push_back({constant.name, constant.value});
    }
  }
  OutputFile file(path);
  if (weights.empty()) {
    file.write(program_json(program, constants));
  } else {
    const std::string weights_path = weights_path_for(path);
    file.write(program_json(program, constants, weights_path.substr(weights_path.rfind('/') + 1), digest_of(weights)));
    file.close();
    OutputFile weights_file(weights_path);
    safetensors::write(weights_file, weights);
    weights_file.commit();
  }
  file.commit();
}

}  // namespace shapevm::bytecode
