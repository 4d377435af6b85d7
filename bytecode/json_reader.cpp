#include <algorithm>
#include <optional>
#include <set>

#include "bytecode/json.hpp"
#include "bytecode/json_literal.hpp"
#include "bytecode/syntax.hpp"
#include "core/files/mapped_file.hpp"
#include "core/files/safetensors.hpp"
#include "core/json.hpp"
#include "core/object.hpp"
#include "core/text.hpp"

namespace shapevm::bytecode {
namespace {

using json::Kind;
using json::Value;

std::optional<Value> find(Value object, std::string_view key) {
  for (const Value member : object.members()) {
    if (member.key() == key) return member;
  }
  return std::nullopt;
}

Value require(Value object, std::string_view key) {
  const std::optional<Value> member = find(object, key);
  if (!member) object.fail(cat({"missing key ", quote(key)}));
  return *member;
}

/// Where keys are names, a "comment" that is a string is still a comment.
bool is_comment(Value member) { return member.key() == "comment" && member.kind() == Kind::string; }

/// Refuses any key but "comment" and `keys`, of which empty ones stand for nothing. Gives the comment.
std::string check_keys(Value object, std::initializer_list<std::string_view> keys, std::string_view op = {}) {
  std::string comment;
  for (const Value member : object.members()) {
    if (member.key() == "comment") {
      comment = member.string();
    } else if (member.key().empty() || std::find(keys.begin(), keys.end(), member.key()) == keys.end()) {
      std::vector<std::string> known(keys.begin(), keys.end());
      known.emplace_back("comment");
      std::erase(known, "");
      const std::string nearest = suggestion(member.key(), known);
      member.fail(cat({"unknown key ", quote(member.key()), op.empty() ? "" : " for " + quote(op),
                       nearest.empty() ? cat({" (the keys are ", join(known), ")"}) : nearest}));
    }
  }
  return comment;
}

std::string read_name(Value value) {
  if (value.kind() != Kind::string) value.expected("a name in quotes");
  if (value.string().empty()) value.fail("a name cannot be empty");
  return std::string(value.string());
}

std::vector<std::string> read_names(Value list) {
  std::vector<std::string> names;
  for (const Value name : list.elements()) names.push_back(read_name(name));
  return names;
}

DType read_dtype(Value value) {
  if (const std::optional<DType> dtype = dtype_named(value.string())) return *dtype;
  std::vector<std::string> known;
  for (int i = 0; i < dtype_count; ++i) known.emplace_back(name_of(static_cast<DType>(i)));
  value.fail(cat({"unknown dtype ", quote(value.string()), " (the dtypes are ", join(known), ")"}));
}

std::int64_t read_size(Value value) {
  const std::int64_t size = value.integer();
  if (size < 0) value.fail(cat({"a size cannot be ", size}));
  return size;
}

std::string read_expression(Value value) {
  if (value.kind() == Kind::string) return std::string(value.string());
  if (value.kind() == Kind::array || value.kind() == Kind::object)
    value.expected("an integer or an expression in quotes");
  return std::to_string(value.integer());
}

Operand read_dims(Value value) {
  if (value.kind() != Kind::array) return {.kind = Operand::Kind::size, .dims = {read_expression(value)}};
  Operand operand{Operand::Kind::sizes};
  for (const Value element : value.elements()) operand.dims.push_back(read_expression(element));
  return operand;
}

Operand read_operand(Value value) {
  if (value.kind() == Kind::null) return {};
  if (value.kind() == Kind::string) return {Operand::Kind::name, read_name(value)};
  if (value.kind() == Kind::array) {
    for (const Value element : value.elements()) {
      if (element.kind() != Kind::string || named_number(element.string())) continue;
      element.fail(cat({R"(expected a number, "nan", "inf" or "-inf" (named sizes go in {"dims": [...]}), not )",
                        quote(element.string())}));
    }
  }
  if (value.kind() != Kind::object) return {Operand::Kind::literal, {}, read_literal(value)};
  check_keys(value, {"literal", "dims"});
  if (const std::optional<Value> dims = find(value, "dims")) {
    if (find(value, "literal")) value.fail("an operand has 'dims' or 'literal', not both");
    return read_dims(*dims);
  }
  return {Operand::Kind::literal, {}, read_literal(require(value, "literal"))};
}

Attribute read_attribute(Value value) {
  switch (value.kind()) {
    case Kind::boolean:
      return value.boolean();
    case Kind::integer:
      return value.integer();
    case Kind::real:
    case Kind::large_unsigned:
      return value.real();
    case Kind::string:
      if (const std::optional<double> real = named_number(value.string())) return *real;
      return std::string(value.string());
    case Kind::array: {
      std::vector<std::int64_t> integers;
      std::vector<double> reals;
      for (const Value element : value.elements()) {
        if (element.kind() == Kind::integer) integers.push_back(element.integer());
        reals.push_back(element.kind() == Kind::string ? read_number(element).real : element.real());
      }
      return integers.size() == reals.size() ? Attribute(std::move(integers)) : Attribute(std::move(reals));
    }
    default:
      value.expected("a boolean, number, string or list of numbers");
  }
}

Instruction read_instruction(Value object) {
  Instruction instruction;
  instruction.line = object.line();
  if (const std::optional<Value> op = find(object, "op")) {
    instruction.op = read_name(*op);
  } else if (!find(object, "label")) {
    object.fail("an instruction needs the key 'op' or 'label'");
  }
  const std::string& op = instruction.op;
  const Syntax syntax = syntax_of(op);
  instruction.comment = check_keys(
      object,
      {op.empty() ? "" : "op", syntax.target_key, op == "branch" ? "else" : "", syntax.has_args ? "args" : "",
       syntax.has_attrs ? "attrs" : "", op == "alloc" ? "dtype" : "", syntax.has_outs ? "out" : "", "name"},
      op);
  if (!syntax.target_key.empty()) instruction.target = read_name(require(object, syntax.target_key));
  if (op == "branch") instruction.otherwise = read_name(require(object, "else"));
  if (op == "alloc") instruction.dtype = read_dtype(require(object, "dtype"));
  for (const Value member : object.members()) {
    const std::string_view key = member.key();
    if (key == "name") {
      instruction.name = member.string();
    } else if (key == "out") {
      instruction.outs = member.kind() == Kind::array ? read_names(member) : std::vector{read_name(member)};
    } else if (key == "args") {
      instruction.args.reserve(member.size());
      for (const Value operand : member.elements()) instruction.args.push_back(read_operand(operand));
    } else if (key == "attrs") {
      for (const Value attribute : member.members()) {
        if (!is_comment(attribute)) instruction.attrs.entries.emplace_back(attribute.key(), read_attribute(attribute));
      }
    }
  }
  return instruction;
}

Dimension read_dimension(Value value) {
  if (value.kind() == Kind::null) return {};
  if (value.kind() == Kind::object) {
    check_keys(value, {"hint"});
    return {std::nullopt, read_name(require(value, "hint")), true};
  }
  if (value.kind() == Kind::string) return {std::nullopt, read_name(value)};
  if (value.integer() == -1) value.fail("a size cannot be -1: write null for a free dimension");
  return {read_size(value)};
}

/// The defaults that are written as literals, by function and input. Each becomes a constant.
struct LiteralDefault {
  std::size_t function = 0;
  std::size_t input = 0;
  Tensor value;
};

/// An empty handle if the input has no default, or names a constant.
Tensor read_literal_default(Value object, const Input& input) {
  const std::optional<Value> fallback = find(object, "default");
  if (!fallback || fallback->kind() == Kind::string) return {};
  if (fallback->kind() != Kind::object) return read_tensor(*fallback, input.dtype);
  check_keys(*fallback, {"literal"});
  return read_tensor(require(*fallback, "literal"), input.dtype);
}

void add_literal_defaults(Program& program, std::vector<LiteralDefault> defaults) {
  if (defaults.empty()) return;
  std::set<std::string> taken;
  for (const Constant& constant : program.constants) taken.insert(constant.name);
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.code) taken.insert(instruction.outs.begin(), instruction.outs.end());
  }
  for (auto& [function, index, value] : defaults) {
    Input& input = program.functions[function].inputs[index];
    input.default_constant = input.name + ".default";
    for (std::size_t count = program.constants.size(); !taken.insert(input.default_constant).second; ++count) {
      input.default_constant = cat({input.name, ".default", count});
    }
    program.constants.push_back({input.default_constant, std::move(value)});
  }
}

Input read_input(Value object) {
  check_keys(object, {"name", "dtype", "shape", "sequence", "kind", "default"});
  Input input{read_name(require(object, "name")), read_dtype(require(object, "dtype"))};
  if (const std::optional<Value> shape = find(object, "shape")) {
    input.shape.emplace();
    for (const Value dimension : shape->elements()) input.shape->push_back(read_dimension(dimension));
    check_rank(*shape, input.shape->size());
  }
  if (const std::optional<Value> sequence = find(object, "sequence"); sequence && sequence->boolean()) {
    input.kind = ValueKind::sequence;
  }
  if (const std::optional<Value> kind = find(object, "kind")) {
    if (!input.is_tensor()) kind->fail("an input has 'sequence' or 'kind', not both");
    if (!kind_named(kind->string())) kind->fail(cat({"unknown kind ", quote(kind->string())}));
    input.kind = *kind_named(kind->string());
  }
  if (input.shape && !input.is_tensor()) {
    object.fail(input.kind != ValueKind::sequence ? "only a plain tensor has a 'shape'"
                                                  : "a sequence has no 'shape': its items may have any");
  }
  const std::optional<Value> fallback = find(object, "default");
  if (fallback && fallback->kind() == Kind::string) input.default_constant = read_name(*fallback);
  return input;
}

std::vector<DeclaredShape> read_declared_shapes(Value object, const std::vector<std::string>& outputs) {
  const std::set<std::string_view> known(outputs.begin(), outputs.end());
  std::vector<DeclaredShape> shapes;
  for (const Value member : object.members()) {
    if (is_comment(member)) continue;
    if (!known.contains(member.key())) member.fail(cat({quote(member.key()), " is not an output"}));
    DeclaredShape& declared = shapes.emplace_back(DeclaredShape{std::string(member.key())});
    for (const Value dimension : member.elements()) declared.shape.push_back(read_dimension(dimension));
    check_rank(member, declared.shape.size());
  }
  return shapes;
}

/// Here "comment" is a key like any other.
Metadata read_metadata(Value root, std::string_view key) {
  Metadata metadata;
  if (const std::optional<Value> object = find(root, key)) {
    for (const Value member : object->members()) metadata.emplace_back(member.key(), member.string());
  }
  return metadata;
}

Function read_function(Value object, std::size_t index, std::size_t& instruction_count,
                       std::vector<LiteralDefault>& defaults) {
  Function function{std::string(object.key())};
  function.comment = check_keys(object, {"inputs", "outputs", "declared_shapes", "requires", "code"});
  if (const std::optional<Value> inputs = find(object, "inputs")) {
    for (const Value input : inputs->elements()) {
      function.inputs.push_back(read_input(input));
      if (Tensor value = read_literal_default(input, function.inputs.back())) {
        defaults.push_back({index, function.inputs.size() - 1, std::move(value)});
      }
    }
  }
  function.outputs = read_names(require(object, "outputs"));
  if (const std::optional<Value> shapes = find(object, "declared_shapes")) {
    function.declared_shapes = read_declared_shapes(*shapes, function.outputs);
  }
  if (const std::optional<Value> requirements = find(object, "requires")) {
    for (const Value text : requirements->elements()) function.requirements.emplace_back(text.string());
  }
  const Value code = require(object, "code");
  instruction_count += code.size();
  if (instruction_count > limits::instructions) {
    code.fail(ErrorCode::limit, cat({"the program has more instructions than the limit of ", limits::instructions}));
  }
  function.code.reserve(code.size());
  for (const Value instruction : code.elements()) function.code.push_back(read_instruction(instruction));
  return function;
}

Tensor read_constant(Value object) {
  check_keys(object, {"dtype", "shape", "data"});
  const DType dtype = read_dtype(require(object, "dtype"));
  const Value sizes = require(object, "shape");
  std::vector<std::int64_t> shape;
  for (const Value size : sizes.elements()) shape.push_back(read_size(size));
  const std::size_t count = at(sizes, [&] { return checked_bytes(dtype, shape); }) / size_of(dtype);
  const Value data = require(object, "data");
  std::vector<Value> elements;
  for (const Value element : data.elements()) {
    if (element.kind() == Kind::array) element.fail("a constant's data is one flat list, in row-major order");
    elements.push_back(element);
  }
  if (data.size() != count) data.fail(cat({"shape ", shape, " needs ", count, " numbers, not ", data.size()}));
  return read_elements(elements, dtype, shape);
}

void add_weights(Value written, const WeightsLoader& loader, std::vector<Constant>& constants) {
  const std::string file = read_name(written);
  if (!loader) written.fail("a program that is loaded from memory has no folder to find its weights in");
  std::set<std::string> inline_names;
  for (const Constant& constant : constants) inline_names.insert(constant.name);
  for (auto& [name, value] : at(written, [&] { return safetensors::parse(loader(file), file); })) {
    if (inline_names.contains(name)) written.fail(cat({quote(name), " is both in 'constants' and in ", quote(file)}));
    constants.push_back({std::move(name), std::move(value)});
  }
}

/// Comes before any other check, since a newer file may have keys that this version does not know.
void check_version(Value root) {
  const std::optional<Value> version = find(root, "shapevm");
  if (!version) root.fail(cat({"this is not a ShapeVM program: it lacks the key \"shapevm\": ", format_version}));
  if (version->integer() == format_version) return;
  version->fail(
      version->integer() > format_version ? ErrorCode::unsupported : ErrorCode::invalid_program,
      cat({"the file has format version ", version->integer(), ", and this ShapeVM reads version ", format_version}));
}

}  // namespace

Program parse_program(std::string_view text, std::string_view source, const WeightsLoader& weights) {
  const json::Document document(text, source, ErrorCode::invalid_program);
  const Value root = document.root();
  check_version(root);
  Program program;
  program.comment = check_keys(
      root, {"shapevm", "constants", "weights", "weights_digest", "functions", "metadata", "provenance", "$schema"});
  program.metadata = read_metadata(root, "metadata");
  program.provenance = read_metadata(root, "provenance");
  if (const std::optional<Value> constants = find(root, "constants")) {
    for (const Value member : constants->members()) {
      if (!is_comment(member)) program.constants.push_back({std::string(member.key()), read_constant(member)});
    }
  }
  std::size_t instruction_count = 0;
  std::vector<LiteralDefault> defaults;
  const bool is_one_line = text.find('\n') == std::string_view::npos;
  for (const Value member : require(root, "functions").members()) {
    if (is_comment(member)) continue;
    program.functions.push_back(read_function(member, program.functions.size(), instruction_count, defaults));
    // In generated text that is all one line, its number would only mislead.
    if (is_one_line) {
      for (Instruction& instruction : program.functions.back().code) instruction.line = 0;
    }
  }
  if (const std::optional<Value> file = find(root, "weights")) add_weights(*file, weights, program.constants);
  add_literal_defaults(program, std::move(defaults));
  return program;
}

Program read_program(const std::string& path) {
  const Tensor file = map_file(path);
  return parse_program({static_cast<const char*>(file.data()), file.bytes()}, path,
                       [&](const std::string& name) { return map_file(path_beside(path, name)); });
}

Instruction parse_instruction(std::string_view text) {
  Instruction instruction = read_instruction(json::Document(text, {}, ErrorCode::invalid_program).root());
  instruction.line = 0;
  return instruction;
}

}  // namespace shapevm::bytecode
