#include <algorithm>

#include "api/bundle.hpp"
#include "api/program_state.hpp"
#include "bytecode/json.hpp"
#include "core/files/weight_memory.hpp"
#include "core/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

template <typename Named>
std::vector<std::string> names_of(const std::vector<Named>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

/// The nearest name or else, where that is short, the whole list.
std::string hint(std::string_view name, std::vector<std::string> names) {
  constexpr std::size_t most_listed = 12;
  std::string nearest = suggestion(name, names);
  if (!nearest.empty() || names.size() > most_listed) return nearest;
  for (std::string& other : names) other = quote(other);
  return cat({" (it has ", names.empty() ? "none" : join(names), ")"});
}

std::vector<Dimension> dimensions_of(const std::vector<bytecode::Dimension>& shape) {
  std::vector<Dimension> dimensions;
  dimensions.reserve(shape.size());
  for (const bytecode::Dimension& dimension : shape) dimensions.push_back({dimension.size, dimension.symbol});
  return dimensions;
}

ValueInfo declared(const bytecode::Input& input, const bytecode::Program& program) {
  ValueInfo info{input.name, input.dtype, input.kind == ValueKind::sequence, input.kind};
  if (input.shape) info.shape = dimensions_of(*input.shape);
  if (is_optional(input.kind)) info.default_value = Tensor::none(input.dtype);
  if (!input.default_constant.empty()) {
    info.default_value = std::ranges::find(program.constants, input.default_constant, &bytecode::Constant::name)->value;
    keep_weight(info.default_value);
  }
  return info;
}

}  // namespace

std::uint32_t api::function_index(const bytecode::Program& program, std::string_view name) {
  for (std::uint32_t i = 0; i < program.functions.size(); ++i) {
    if (program.functions[i].name == name) return i;
  }
  throw Error(ErrorCode::invalid_argument,
              cat({"the program has no function ", quote(name), hint(name, names_of(program.functions))}));
}

ValueInfo api::describe(std::string name, DType dtype, Tensor::Shape shape) {
  ValueInfo info{std::move(name), dtype, false, ValueKind::tensor, std::vector<Dimension>()};
  for (const std::int64_t size : shape) info.shape->push_back({size, {}});
  return info;
}

std::string ValueInfo::type_text() const {
  std::vector<std::string> sizes;
  if (shape) {
    for (const auto& [size, symbol] : *shape) sizes.push_back(size ? cat({*size}) : symbol.empty() ? "?" : symbol);
  }
  if (key_dtype(kind)) return cat({type_prefix(kind), dtype});
  return cat({type_prefix(kind), dtype, "[", shape ? printable(join(sizes)) : "...", "]"});
}

Program::State::State(std::shared_ptr<compiler::Module> compiled, const LoadOptions& given, std::string_view entry_name,
                      std::vector<std::string> files)
    : module(std::move(compiled)),
      options(given),
      function(api::function_index(source(), entry_name)),
      source_files(std::move(files)) {
  // The callback may refer to things that last only as long as the load.
  options.on_progress({}).function(entry().name);
  for (const bytecode::Input& input : entry().inputs) inputs.push_back(declared(input, source()));
}

std::size_t Program::State::input_index(std::string_view name) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].name == name) return i;
  }
  throw Error(ErrorCode::invalid_input,
              cat({"function ", quote(entry().name), " has no input ", quote(name), hint(name, names_of(inputs))}));
}

std::vector<Tensor> Program::State::by_position(std::span<const NamedTensor> named) const {
  std::vector<Tensor> tensors(inputs.size());
  for (std::size_t i = 0; i < named.size(); ++i) {
    const auto& [name, value] = named[i];
    Tensor& tensor = tensors[i < inputs.size() && inputs[i].name == name ? i : input_index(name)];
    if (tensor) throw Error(ErrorCode::invalid_input, cat({"input ", quote(name), " is given twice"}));
    tensor = value;
  }
  return tensors;
}

const Tensor& Program::State::checked_input(std::size_t index, const Tensor& given) const {
  const ValueInfo& input = inputs[index];
  const Tensor& value = given ? given : input.default_value;
  if (!value) {
    throw Error(ErrorCode::invalid_input, cat({"input ", quote(input.name), " is missing: ", input.type_text()}));
  }
  if (value.dtype() != input.dtype || !value.fits(input.kind)) {
    const std::string actual = value.is_none()       ? "none"
                               : value.is_sequence() ? cat({"a ", type_prefix(value.kind()), value.dtype()})
                                                     : cat({value.dtype(), value.shape()});
    throw Error(ErrorCode::invalid_input,
                cat({"input ", quote(input.name), " must be ", input.type_text(), ", not ", actual}));
  }
  return value;
}

Program Program::with_function(std::string_view name) const {
  return Program(std::make_shared<const State>(state_->module, state_->options, name, state_->source_files));
}

std::size_t Program::output_index(std::string_view name) const {
  const bytecode::Function& entry = state_->entry();
  const auto found = std::ranges::find(entry.outputs, name);
  if (found != entry.outputs.end()) return static_cast<std::size_t>(found - entry.outputs.begin());
  throw Error(ErrorCode::invalid_argument,
              cat({"function ", quote(entry.name), " has no output ", quote(name), hint(name, entry.outputs)}));
}

std::optional<std::vector<Dimension>> Program::declared_shape(std::string_view output) const {
  const std::vector<bytecode::DeclaredShape>& shapes = state_->entry().declared_shapes;
  const auto found = std::ranges::find(shapes, output_names()[output_index(output)], &bytecode::DeclaredShape::output);
  if (found == shapes.end()) return std::nullopt;
  return dimensions_of(found->shape);
}

std::span<const std::string> Program::output_names() const noexcept { return state_->entry().outputs; }
const Metadata& Program::metadata() const noexcept { return state_->source().metadata; }
const Metadata& Program::provenance() const noexcept { return state_->source().provenance; }
std::span<const ValueInfo> Program::inputs() const noexcept { return state_->inputs; }
std::size_t Program::input_index(std::string_view name) const { return state_->input_index(name); }
const LoadOptions& Program::options() const noexcept { return state_->options; }
Isa Program::isa() const noexcept { return state_->module->options().isa; }
int Program::threads() const noexcept { return state_->module->options().threads; }
bool Program::is_optimized() const noexcept { return state_->module->options().optimize; }
const std::string& Program::entry_function() const noexcept { return state_->entry().name; }
std::vector<std::string> Program::functions() const { return names_of(state_->source().functions); }
std::size_t Program::compilations() const { return state_->module->compilations(); }

void Program::save(const std::string& path) const {
  const vm::DefaultFloatMode mode;
  api::refuse_to_replace(state_->source_files, path);
  bytecode::write_program(state_->source(), path);
}

std::string Program::serialize() const {
  const vm::DefaultFloatMode mode;
  return api::write_bundle(state_->source());
}

}  // namespace shapevm
