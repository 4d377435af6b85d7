#include "api/c/handles.hpp"
#include "core/text.hpp"
#include "jit/cpu.hpp"
#include "shapevm/library.hpp"

using namespace shapevm;
using namespace shapevm::api;

namespace {

LoadOptions& value_of(shapevm_options* options) { return required(options, "options")->value; }
LoadOptions or_defaults(const shapevm_options* options) { return options != nullptr ? options->value : LoadOptions(); }
const ValueInfo& info_of(const shapevm_value_info* value) { return *reinterpret_cast<const ValueInfo*>(value); }

const shapevm_value_info* entry(std::span<const ValueInfo> values, std::size_t index) {
  return index < values.size() ? reinterpret_cast<const shapevm_value_info*>(&values[index]) : nullptr;
}

const Dimension* dimension_of(const shapevm_value_info* value, std::size_t axis) {
  const auto& shape = info_of(value).shape;
  return shape && axis < shape->size() ? &(*shape)[axis] : nullptr;
}

/// What does not fit the enumeration's byte must not wrap into a valid number.
template <typename Enumeration>
Enumeration enumerator(int number) {
  return static_cast<Enumeration>(number >= 0 && number < UINT8_MAX ? number : UINT8_MAX);
}

shapevm_program* wrap(const Program& program) { return new shapevm_program{program, program.outputs()}; }

}  // namespace

const char* shapevm_version(void) { return version().data(); }
shapevm_isa shapevm_best_isa(void) { return static_cast<shapevm_isa>(jit::host_cpu().best_isa); }

shapevm_status shapevm_options_create(shapevm_options** options, shapevm_error** error) {
  return guarded(error, [&] {
    required(options, "options");
    *options = new shapevm_options;
  });
}

void shapevm_options_free(shapevm_options* options) { delete options; }

shapevm_status shapevm_options_set_optimize(shapevm_options* options, int on, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).optimize(on != 0); });
}

shapevm_status shapevm_options_set_isa(shapevm_options* options, shapevm_isa isa, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).isa(enumerator<Isa>(isa)); });
}

shapevm_status shapevm_options_set_precision(shapevm_options* options, shapevm_precision precision,
                                             shapevm_error** error) {
  return guarded(error, [&] { value_of(options).precision(enumerator<Precision>(precision)); });
}

shapevm_status shapevm_options_set_threads(shapevm_options* options, int count, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).threads(count); });
}

shapevm_status shapevm_options_set_function(shapevm_options* options, const char* name, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).function(required(name, "name")); });
}

shapevm_status shapevm_options_set_directory(shapevm_options* options, const char* path, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).directory(required(path, "path")); });
}

shapevm_status shapevm_options_set_perf_map(shapevm_options* options, int on, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).perf_map(on != 0); });
}

shapevm_status shapevm_options_set_keep_listings(shapevm_options* options, int on, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).keep_listings(on != 0); });
}

shapevm_status shapevm_options_set_seed(shapevm_options* options, uint64_t seed, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).seed(seed); });
}

shapevm_status shapevm_options_add_output(shapevm_options* options, const char* name, shapevm_error** error) {
  return guarded(error, [&] { value_of(options).add_output(required(name, "name")); });
}

shapevm_status shapevm_options_add_operator(shapevm_options* options, const shapevm_operator* custom,
                                            shapevm_error** error) {
  return guarded(error, [&] { value_of(options).add_operator(required(custom, "custom")->value); });
}

shapevm_status shapevm_program_load(const char* path, const shapevm_options* options, shapevm_program** program,
                                    shapevm_error** error) {
  return guarded(error, [&] {
    required(program, "program");
    *program = wrap(Program::load(required(path, "path"), or_defaults(options)));
  });
}

shapevm_status shapevm_program_from_memory(const void* bytes, size_t size, const shapevm_options* options,
                                           shapevm_program** program, shapevm_error** error) {
  return guarded(error, [&] {
    required(program, "program");
    const std::span<const char> text = array_of(static_cast<const char*>(bytes), size, "bytes");
    *program = wrap(Program::from_memory({text.data(), text.size()}, or_defaults(options)));
  });
}

shapevm_status shapevm_program_with_function(const shapevm_program* program, const char* name, shapevm_program** other,
                                             shapevm_error** error) {
  return guarded(error, [&] {
    required(other, "other");
    *other = wrap(required(program, "program")->value.with_function(required(name, "name")));
  });
}

void shapevm_program_free(shapevm_program* program) { delete program; }

size_t shapevm_program_input_count(const shapevm_program* program) { return program->value.inputs().size(); }
size_t shapevm_program_output_count(const shapevm_program* program) { return program->outputs.size(); }

const shapevm_value_info* shapevm_program_input(const shapevm_program* program, size_t index) {
  return entry(program->value.inputs(), index);
}

const shapevm_value_info* shapevm_program_output(const shapevm_program* program, size_t index) {
  return entry(program->outputs, index);
}

shapevm_status shapevm_program_input_index(const shapevm_program* program, const char* name, size_t* index,
                                           shapevm_error** error) {
  return guarded(error, [&] {
    *required(index, "index") = required(program, "program")->value.input_index(required(name, "name"));
  });
}

shapevm_status shapevm_program_output_index(const shapevm_program* program, const char* name, size_t* index,
                                            shapevm_error** error) {
  return guarded(error, [&] {
    *required(index, "index") = required(program, "program")->value.output_index(required(name, "name"));
  });
}

shapevm_status shapevm_program_output_shape(const shapevm_program* program, size_t input_count,
                                            shapevm_tensor* const* inputs, size_t output, int* rank, int64_t* shape,
                                            shapevm_error** error) {
  return guarded(error, [&] {
    required(rank, "rank");
    required(shape, "shape");
    const std::span<const ValueInfo> declared = required(program, "program")->value.inputs();
    if (input_count != declared.size()) {
      throw Error(ErrorCode::invalid_argument,
                  cat({"the program has ", declared.size(), " inputs, not ", input_count}));
    }
    if (output >= program->outputs.size()) {
      throw Error(ErrorCode::invalid_argument, cat({"the program has no output ", output}));
    }
    std::vector<InputShape> given;
    for (std::size_t i = 0; i < input_count; ++i) {
      const HostTensor input(required(inputs, "inputs")[i]);
      const Tensor& value = *input ? *input : declared[i].default_value;
      if (value && !value.is_sequence()) given.push_back({declared[i].name, {}, value});
    }
    const auto sizes = program->value.output_shapes(given)[output].shape;
    *rank = sizes ? static_cast<int>(sizes->size()) : -1;
    for (int axis = 0; axis < *rank; ++axis) shape[axis] = (*sizes)[axis].size.value_or(-1);
  });
}

const char* shapevm_value_name(const shapevm_value_info* value) { return info_of(value).name.c_str(); }
shapevm_dtype shapevm_value_dtype(const shapevm_value_info* value) { return static_cast<int>(info_of(value).dtype); }
shapevm_kind shapevm_value_kind(const shapevm_value_info* value) { return static_cast<int>(info_of(value).kind); }
int shapevm_value_is_sequence(const shapevm_value_info* value) { return info_of(value).is_sequence ? 1 : 0; }
int shapevm_value_has_default(const shapevm_value_info* value) { return info_of(value).default_value ? 1 : 0; }

int shapevm_value_rank(const shapevm_value_info* value) {
  return info_of(value).shape ? static_cast<int>(info_of(value).shape->size()) : -1;
}

int64_t shapevm_value_size(const shapevm_value_info* value, size_t axis) {
  const Dimension* dimension = dimension_of(value, axis);
  return dimension != nullptr ? dimension->size.value_or(-1) : -1;
}

const char* shapevm_value_symbol(const shapevm_value_info* value, size_t axis) {
  const Dimension* dimension = dimension_of(value, axis);
  return dimension != nullptr ? dimension->symbol.c_str() : "";
}
