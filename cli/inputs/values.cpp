#include "cli/inputs/values.hpp"

#include <algorithm>
#include <map>

#include "api/expression/value.hpp"
#include "api/program_state.hpp"
#include "bytecode/json_literal.hpp"
#include "cli/inputs/generated.hpp"
#include "cli/inputs/maps.hpp"
#include "cli/inputs/tensor_files.hpp"
#include "cli/words.hpp"
#include "core/files/mapped_file.hpp"
#include "shapevm/compare.hpp"
#include "shapevm/files.hpp"

namespace shapevm::cli {
namespace {

bool is_list(const ValueInfo& input) { return input.is_sequence || input.kind == ValueKind::optional_sequence; }
/// Those of a map are its keys and its values.
bool has_items(const ValueInfo& input) { return is_list(input) || key_dtype(input.kind); }

/// Of the input, or of the item of it that `name` is.
DType dtype_for(const ValueInfo& input, std::string_view name) {
  return name == item_name(input.name, 0) ? key_dtype(input.kind).value_or(input.dtype) : input.dtype;
}

/// The input that `name` is, or is an item of.
const ValueInfo* input_for(const Program& program, std::string_view name) {
  const ValueInfo* sequence = nullptr;
  for (const ValueInfo& input : program.inputs()) {
    if (input.name == name) return &input;
    if (has_items(input) && name.ends_with(']') && name.substr(0, name.rfind('[')) == input.name) sequence = &input;
  }
  return sequence;
}

DTypeOf declared_dtypes(const Program& program) {
  return [&program](std::string_view name) {
    const ValueInfo* input = input_for(program, name);
    return input != nullptr ? std::optional(dtype_for(*input, name)) : std::nullopt;
  };
}

struct Assignment {
  const ValueInfo* input;
  std::string name;
  std::string value;
};

/// Names and paths may both hold '=', so the name is the longest that the program knows.
std::vector<Assignment> parse_assignments(const Program& program, std::span<const std::string> texts) {
  std::vector<Assignment> assignments;
  for (const std::string& text : texts) {
    std::size_t end = text.rfind('=');
    while (end > text.find('=') && input_for(program, text.substr(0, end)) == nullptr) end = text.rfind('=', end - 1);
    const std::string name = text.substr(0, end);
    const ValueInfo* input = input_for(program, name);
    if (input == nullptr) input = &program.inputs()[program.input_index(name)];
    if (std::ranges::count(assignments, name, &Assignment::name)) refuse("input {} is given twice", quote(name));
    assignments.push_back({input, name, text.substr(end + 1)});
  }
  return assignments;
}

Tensor read_map(const std::string& value, const ValueInfo& input) {
  if (!names_file(value)) return parse_map(value, {}, input);
  const Tensor file = map_file(value);
  return parse_map({static_cast<const char*>(file.data()), file.bytes()}, value, input);
}

Tensor read_input(const Assignment& assignment) {
  const ValueInfo& input = *assignment.input;
  try {
    if (is_optional(input.kind) && trim(assignment.value) == "null") return Tensor::none(input.dtype);
    if (!has_items(input) || assignment.name != input.name)
      return read_value(assignment.value, assignment.name, dtype_for(input, assignment.name));
    if (!is_list(input)) return read_map(assignment.value, input);
    if (trim(assignment.value) == "[]") return Tensor::sequence(input.dtype, {});
    refuse("a sequence is given as {0}[0]=VALUE {0}[1]=VALUE, or as {0}=[] if it is empty", printable(input.name));
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("input {}: {}", quote(assignment.name), error.what()));
  }
}

/// An integer of another width is converted if every value fits. Any other dtype is left for the run to refuse.
Tensor in_declared_width(const Program& program, const std::string& name, const Tensor& value) {
  const ValueInfo* input = input_for(program, name);
  if (input == nullptr || value.is_sequence() || !is_integer(value.dtype())) return value;
  const DType declared = dtype_for(*input, name);
  try {
    return is_integer(declared) || is_tiny_integer(declared) ? expression::stored_as(value, declared) : value;
  } catch (const Error& error) {
    throw Error(ErrorCode::invalid_input,
                fmt::format("input {} is {}, and {}", quote(name), name_of(value.dtype()), error.summary()));
  }
}

/// ONNX's test data sets have the files input_0.pb, output_0.pb and so on.
std::string numbered(std::string_view stem, std::string_view prefix, std::span<const ValueInfo> values) {
  const std::int64_t index = stem.starts_with(prefix) ? parse_integer(stem.substr(prefix.size())).value_or(-1) : -1;
  return index >= 0 && index < std::ssize(values) ? values[index].name : "";
}

/// Joins the items of each sequence.
std::vector<NamedTensor> gathered(const Program& program, std::map<std::string, Tensor> given) {
  for (auto& [name, value] : given) value = in_declared_width(program, name, value);
  std::vector<NamedTensor> inputs;
  for (const ValueInfo& input : program.inputs()) {
    std::vector<Tensor> items;
    while (has_items(input)) {
      auto item = given.extract(item_name(input.name, items.size()));
      if (!item) break;
      if (const DType declared = dtype_for(input, item.key()); item.mapped().dtype() != declared) {
        refuse("input {} is {}, not {}", quote(item.key()), name_of(item.mapped().dtype()), name_of(declared));
      }
      items.push_back(item.mapped());
    }
    if (items.empty()) continue;
    if (!is_list(input) && items.size() != 2)
      refuse("the map {0} takes its keys as {0}[0] and its values as {0}[1]", printable(input.name));
    given[input.name] = is_list(input) ? Tensor::sequence(input.dtype, items) : Tensor::map(items[0], items[1]);
  }
  for (const auto& [name, value] : given) inputs.push_back({name, value});
  return inputs;
}

}  // namespace

bool names_file(std::string_view value) {
  const bool is_literal = value.find_first_of("[{\"") == 0;
  return !tensor_extension(value).empty() || (!is_literal && value.find('/') != std::string_view::npos);
}

Tensor read_value(const std::string& value, std::string_view name, DType dtype) {
  if (names_file(value)) return read_tensor(value, name, dtype);
  if (std::optional<Tensor> made = generated(value, name, dtype)) return *made;
  if (dtype == DType::string && value.find_first_of("[\"") != 0)
    refuse(R"(text is written as JSON, such as '["two", "words"]', not as {})", quote(value));
  if (value == "nan" || value == "inf" || value == "-inf") return parse_tensor('"' + value + '"', dtype);
  const std::string_view text = trim(value);
  if (text != "true" && text != "false" && text.find_first_of("[\"-0123456789") != 0) {
    refuse(
        "{} is neither a .npy file nor a JSON literal, nor another of: .npz, .safetensors, .pb, .json, zeros:2x3, "
        "ones:2x3, random:2x3",
        quote(value));
  }
  return bytecode::read_tensor(json::Document(text, {}, ErrorCode::invalid_input).root(), dtype);
}

std::vector<NamedTensor> read_inputs(const Program& program, const std::string& file,
                                     std::span<const std::string> assignments) {
  std::map<std::string, Tensor> given;
  if (!file.empty()) {
    const auto lone_name = [&](const std::string& stem, const std::string& inside) -> std::string {
      for (const std::string& name : {inside, stem, numbered(stem, "input_", program.inputs())}) {
        if (input_for(program, name) != nullptr) return name;
      }
      if (tensor_extension(file).empty() && stem.starts_with("output_")) return {};
      return program.inputs().size() == 1 && !tensor_extension(file).empty() ? program.inputs()[0].name : stem;
    };
    for (const auto& [name, value] : read_tensors(file, declared_dtypes(program), lone_name)) given[name] = value;
  }
  for (const Assignment& each : parse_assignments(program, assignments)) given[each.name] = read_input(each);

  return gathered(program, std::move(given));
}

std::vector<InputShape> read_shapes(const Program& program, std::span<const std::string> assignments) {
  std::vector<InputShape> shapes;
  for (const Assignment& assignment : parse_assignments(program, assignments)) {
    const bool is_scalar = assignment.input->shape && assignment.input->shape->empty();
    if (auto shape = parse_shape(assignment.value); shape && (!is_scalar || shape->empty())) {
      shapes.push_back({assignment.name, *shape});
    } else if (is_scalar || assignment.value.starts_with('[') || names_file(assignment.value)) {
      const Tensor value = in_declared_width(program, assignment.name, read_input(assignment));
      shapes.push_back({assignment.name, {value.shape().begin(), value.shape().end()}, value});
    } else {
      refuse("input {}: {} is not a shape such as 2x3x4", quote(assignment.name), quote(assignment.value));
    }
  }
  return shapes;
}

std::vector<NamedTensor> read_expected(const Program& program, const std::string& path) {
  const std::vector<std::string> registers = register_names(program);
  // A .npy file does not say which tiny dtype it holds.
  const vm::Function& function = program.state().module->executable().functions[program.state().function];
  std::map<std::string_view, DType> tiny;
  for (const vm::Instruction& instruction : function.code) {
    for (std::size_t i = 0; i < instruction.out_types.size(); ++i) {
      if (is_tiny(instruction.out_types[i].dtype))
        tiny[function.register_names[instruction.outs[i]]] = instruction.out_types[i].dtype;
    }
  }
  const auto dtype_of = [&](std::string_view name) {
    return tiny.contains(name) ? tiny[name] : declared_dtypes(program)(name);
  };
  return read_tensors(path, dtype_of, [&](const std::string& stem, const std::string& inside) {
    for (const std::string& name :
         {inside, stem, numbered(stem, "input_", program.inputs()), numbered(stem, "output_", program.outputs())}) {
      if (std::ranges::count(registers, name) > 0) return name;
    }
    return program.outputs().size() == 1 && !tensor_extension(path).empty() ? program.outputs()[0].name : stem;
  });
}

void add_saved_inputs(const Program& program, std::vector<NamedTensor>& inputs, std::span<const NamedTensor> saved) {
  const std::vector<bytecode::Instruction>& code = program.state().entry().code;
  std::map<std::string, Tensor> found;
  for (const auto& [name, value] : saved) {
    const ValueInfo* input = input_for(program, name);
    if (input == nullptr || std::ranges::count(inputs, input->name, &NamedTensor::name) > 0) continue;
    // What was saved is the last value, which is not the input's if the program sets it again.
    const auto sets_it = [&](const bytecode::Instruction& one) {
      return std::ranges::count(one.outs, input->name) > 0;
    };
    if (std::ranges::none_of(code, sets_it)) found[name] = value;
  }
  for (NamedTensor& input : gathered(program, std::move(found))) {
    if (input_for(program, input.name)->name == input.name) inputs.push_back(std::move(input));
  }
}

std::vector<const ValueInfo*> missing_inputs(const Program& program, std::span<const NamedTensor> inputs) {
  std::vector<const ValueInfo*> missing;
  for (const ValueInfo& input : program.inputs()) {
    const bool may_be_left_out = input.default_value || is_optional(input.kind);
    if (!may_be_left_out && std::ranges::count(inputs, input.name, &NamedTensor::name) == 0) missing.push_back(&input);
  }
  return missing;
}

void require_inputs(const Program& program, std::span<const NamedTensor> inputs) {
  // A misspelled name is the likelier cause.
  for (const NamedTensor& input : inputs) program.input_index(input.name);
  const std::vector<const ValueInfo*> missing = missing_inputs(program, inputs);
  if (missing.empty()) return;
  std::string text = missing.size() == 1
                         ? fmt::format("input {} is missing: {}", quote(missing[0]->name), missing[0]->type_text())
                         : fmt::format("{} inputs are missing:", missing.size());
  std::size_t width = 0;
  for (const ValueInfo* input : missing) width = std::max(width, quote(input->name).size());
  for (const ValueInfo* input : missing) {
    if (missing.size() > 1) text += fmt::format("\n  {:{}}  {}", quote(input->name), width, input->type_text());
  }
  throw Error(ErrorCode::invalid_input, text + "\nGive an input as NAME=FILE, NAME=[1,2] or NAME=random:2x3.");
}

}  // namespace shapevm::cli
