#include <stdexcept>

#include "api/c/handles.hpp"

using namespace shapevm;
using namespace shapevm::api;

struct shapevm_call {
  const KernelContext& context;
};

namespace {

std::vector<std::string> strings_of(const char* const* first, std::size_t count, const char* name) {
  std::vector<std::string> strings;
  for (const char* text : array_of(first, count, name)) strings.emplace_back(required(text, name));
  return strings;
}

CustomOperator& value_of(shapevm_operator* custom) { return required(custom, "custom")->value; }

int get_operand(std::span<const KernelOperand> operands, std::size_t index, shapevm_kernel_operand* operand) {
  if (index >= operands.size()) return 0;
  const KernelOperand& found = operands[index];
  *operand = {static_cast<shapevm_dtype>(found.dtype), found.shape.size(), found.shape.data(), found.size, found.data};
  return 1;
}

template <typename T>
const T* find_attribute(const shapevm_call* call, const char* name) noexcept {
  const T* value = nullptr;
  guarded(nullptr, [&] { value = std::get_if<T>(&call->context.attribute(required(name, "name"))); });
  return value;
}

template <typename T>
void add_list(shapevm_operator* custom, const char* name, std::size_t count, const T* fallback) {
  const std::span<const T> values = array_of(fallback, count, "fallback");
  value_of(custom).attribute(required(name, "name"), std::vector<T>(values.begin(), values.end()));
}

template <typename T>
int get_list(const shapevm_call* call, const char* name, std::size_t* count, const T** values) {
  const auto* found = find_attribute<std::vector<T>>(call, name);
  if (found == nullptr) return 0;
  *count = found->size();
  *values = found->data();
  return 1;
}

}  // namespace

shapevm_status shapevm_operator_create(const char* name, shapevm_kernel kernel, void* context,
                                       shapevm_operator** custom, shapevm_error** error) {
  return guarded(error, [&] {
    required(custom, "custom");
    required(kernel, "kernel");
    *custom = new shapevm_operator{CustomOperator(required(name, "name")).kernel([=](const KernelContext& arguments) {
      const shapevm_call call{arguments};
      if (const char* message = kernel(context, &call)) throw std::runtime_error(message);
    })};
  });
}

void shapevm_operator_free(shapevm_operator* custom) { delete custom; }

shapevm_status shapevm_operator_add_input(shapevm_operator* custom, const char* name, shapevm_dtype dtype, size_t rank,
                                          const char* const* shape, shapevm_error** error) {
  return guarded(error, [&] {
    value_of(custom).input(required(name, "name"), checked_dtype(dtype), strings_of(shape, rank, "shape"));
  });
}

shapevm_status shapevm_operator_add_sizes_input(shapevm_operator* custom, const char* name, size_t count,
                                                const char* const* elements, shapevm_error** error) {
  return guarded(
      error, [&] { value_of(custom).sizes_input(required(name, "name"), strings_of(elements, count, "elements")); });
}

shapevm_status shapevm_operator_add_output(shapevm_operator* custom, shapevm_dtype dtype, size_t rank,
                                           const char* const* shape, shapevm_error** error) {
  return guarded(error, [&] { value_of(custom).output(checked_dtype(dtype), strings_of(shape, rank, "shape")); });
}

shapevm_status shapevm_operator_require(shapevm_operator* custom, const char* condition, shapevm_error** error) {
  return guarded(error, [&] { value_of(custom).require(required(condition, "condition")); });
}

shapevm_status shapevm_operator_add_integer(shapevm_operator* custom, const char* name, int64_t fallback,
                                            shapevm_error** error) {
  return guarded(error, [&] { value_of(custom).attribute(required(name, "name"), fallback); });
}

shapevm_status shapevm_operator_add_real(shapevm_operator* custom, const char* name, double fallback,
                                         shapevm_error** error) {
  return guarded(error, [&] { value_of(custom).attribute(required(name, "name"), fallback); });
}

shapevm_status shapevm_operator_add_text(shapevm_operator* custom, const char* name, const char* fallback,
                                         shapevm_error** error) {
  return guarded(
      error, [&] { value_of(custom).attribute(required(name, "name"), std::string(required(fallback, "fallback"))); });
}

shapevm_status shapevm_operator_add_bool(shapevm_operator* custom, const char* name, int fallback,
                                         shapevm_error** error) {
  return guarded(error, [&] { value_of(custom).attribute(required(name, "name"), fallback != 0); });
}

shapevm_status shapevm_operator_add_integers(shapevm_operator* custom, const char* name, size_t count,
                                             const int64_t* fallback, shapevm_error** error) {
  return guarded(error, [&] { add_list(custom, name, count, fallback); });
}

shapevm_status shapevm_operator_add_reals(shapevm_operator* custom, const char* name, size_t count,
                                          const double* fallback, shapevm_error** error) {
  return guarded(error, [&] { add_list(custom, name, count, fallback); });
}

int shapevm_call_input(const shapevm_call* call, size_t index, shapevm_kernel_operand* operand) {
  return get_operand(call->context.inputs(), index, operand);
}

int shapevm_call_output(const shapevm_call* call, size_t index, shapevm_kernel_operand* operand) {
  return get_operand(call->context.outputs(), index, operand);
}

int shapevm_call_integer(const shapevm_call* call, const char* name, int64_t* value) {
  const auto* found = find_attribute<std::int64_t>(call, name);
  if (found != nullptr) *value = *found;
  return found != nullptr ? 1 : 0;
}

int shapevm_call_real(const shapevm_call* call, const char* name, double* value) {
  const auto* found = find_attribute<double>(call, name);
  if (found != nullptr) *value = *found;
  return found != nullptr ? 1 : 0;
}

int shapevm_call_text(const shapevm_call* call, const char* name, const char** value) {
  const auto* found = find_attribute<std::string>(call, name);
  if (found != nullptr) *value = found->c_str();
  return found != nullptr ? 1 : 0;
}

int shapevm_call_bool(const shapevm_call* call, const char* name, int* value) {
  const auto* found = find_attribute<bool>(call, name);
  if (found != nullptr) *value = *found ? 1 : 0;
  return found != nullptr ? 1 : 0;
}

int shapevm_call_integers(const shapevm_call* call, const char* name, size_t* count, const int64_t** values) {
  return get_list(call, name, count, values);
}

int shapevm_call_reals(const shapevm_call* call, const char* name, size_t* count, const double** values) {
  return get_list(call, name, count, values);
}
