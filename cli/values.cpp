#include "cli/values.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include "cli/words.hpp"
#include "core/files/npy.hpp"
#include "core/files/output_file.hpp"
#include "shapevm/files.hpp"

namespace shapevm::cli {
namespace {

std::string item_name(std::string_view sequence, std::size_t index) { return fmt::format("{}[{}]", sequence, index); }

/// The input that `name` is, or is an item of.
const ValueInfo* input_for(const Program& program, std::string_view name) {
  const ValueInfo* sequence = nullptr;
  for (const ValueInfo& input : program.inputs()) {
    if (input.name == name) return &input;
    if (input.is_sequence && name.ends_with(']') && name.substr(0, name.rfind('[')) == input.name) sequence = &input;
  }
  return sequence;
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

Tensor read_input(const Assignment& assignment) {
  const ValueInfo& input = *assignment.input;
  try {
    if (!input.is_sequence || assignment.name != input.name) return read_value(assignment.value, input.dtype);
    if (trim(assignment.value) == "[]") return Tensor::sequence(input.dtype, {});
    refuse("a sequence is given as {0}[0]=VALUE {0}[1]=VALUE, or as {0}=[] if it is empty", printable(input.name));
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("input {}: {}", quote(assignment.name), error.what()));
  }
}

std::optional<std::vector<std::int64_t>> parse_shape(std::string_view text) {
  std::vector<std::int64_t> shape;
  if (text == "scalar") return shape;
  for (std::string_view part : split(text, 'x')) {
    const auto size = parse_integer(part);
    if (!size || *size < 0) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

/// Files hold no sequences, and each name once.
std::vector<NamedTensor> flattened(std::span<const NamedTensor> tensors) {
  std::vector<NamedTensor> flat;
  std::map<std::string, std::string> owners;
  const auto add = [&](const std::string& owner, const std::string& name, const Tensor& value) {
    const auto [entry, is_new] = owners.emplace(name, owner);
    if (entry->second != owner) refuse("{} is both an output and an item of a sequence", quote(name));
    if (is_new) flat.push_back({name, value});
  };
  for (const auto& [name, value] : tensors) {
    if (!value.is_sequence()) add(name, name, value);
    for (std::size_t i = 0; i < value.items().size(); ++i) add(name, item_name(name, i), value.items()[i]);
  }
  return flat;
}

}  // namespace

bool names_file(std::string_view value) { return value.ends_with(".npy") || value.find('/') != std::string_view::npos; }

Tensor read_value(const std::string& value, std::optional<DType> dtype) {
  if (names_file(value)) return load_npy(value);
  if (value == "nan" || value == "inf" || value == "-inf") return parse_tensor('"' + value + '"', dtype);
  const std::string_view text = trim(value);
  if (text != "true" && text != "false" && text.find_first_of("[\"-0123456789") != 0) {
    refuse("{} is neither a .npy file nor a JSON literal", quote(value));
  }
  return parse_tensor(text, dtype);
}

std::vector<NamedTensor> read_inputs(const Program& program, const std::string& file,
                                     std::span<const std::string> assignments) {
  std::map<std::string, Tensor> given;
  if (!file.empty()) {
    for (const auto& [name, value] : load_safetensors(file)) given[name] = value;
  }
  for (const Assignment& each : parse_assignments(program, assignments)) given[each.name] = read_input(each);

  std::vector<NamedTensor> inputs;
  for (const ValueInfo& input : program.inputs()) {
    std::vector<Tensor> items;
    while (input.is_sequence) {
      auto item = given.extract(item_name(input.name, items.size()));
      if (!item) break;
      if (item.mapped().dtype() != input.dtype) {
        refuse("input {} is {}, not {}", quote(item.key()), name_of(item.mapped().dtype()), name_of(input.dtype));
      }
      items.push_back(item.mapped());
    }
    if (!items.empty()) given[input.name] = Tensor::sequence(input.dtype, std::move(items));
  }
  for (const auto& [name, value] : given) inputs.push_back({name, value});
  return inputs;
}

std::vector<InputShape> read_shapes(const Program& program, std::span<const std::string> assignments) {
  std::vector<InputShape> shapes;
  for (const Assignment& assignment : parse_assignments(program, assignments)) {
    const bool is_scalar = assignment.input->shape && assignment.input->shape->empty();
    if (auto shape = parse_shape(assignment.value); shape && (!is_scalar || shape->empty())) {
      shapes.push_back({assignment.name, *shape});
    } else if (is_scalar || assignment.value.starts_with('[') || names_file(assignment.value)) {
      const Tensor value = read_input(assignment);
      shapes.push_back({assignment.name, {value.shape().begin(), value.shape().end()}, value});
    } else {
      refuse("input {}: {} is not a shape such as 2x3x4", quote(assignment.name), quote(assignment.value));
    }
  }
  return shapes;
}

void save_tensors(const std::string& destination, std::span<const NamedTensor> tensors) {
  const std::vector<NamedTensor> flat = flattened(tensors);
  if (destination.ends_with(".safetensors")) return save_safetensors(destination, flat);
  if (destination.ends_with(".npy")) {
    if (flat.size() != 1) refuse("a .npy file holds one tensor, not {}: use a .safetensors file", flat.size());
    return save_npy(destination, flat.front().value);
  }

  std::error_code problem;
  std::filesystem::create_directories(destination, problem);
  if (problem) {
    throw Error(ErrorCode::io, fmt::format("cannot make the folder {}: {}", quote(destination), problem.message()));
  }
  std::vector<OutputFile> files;
  for (const auto& [name, value] : flat) {
    OutputFile file(fmt::format("{}/{}.npy", destination, file_name_for(name, files.size())));
    npy::write(file, value);
    file.close();
    files.push_back(std::move(file));
  }
  for (OutputFile& file : files) file.commit();
}

}  // namespace shapevm::cli
