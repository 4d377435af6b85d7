#include <new>

#include "api/c/handles.hpp"
#include "core/text.hpp"

using namespace shapevm;

namespace {

constinit shapevm_error no_memory;

static_assert(static_cast<int>(ErrorCode::assertion) == SHAPEVM_ASSERTION);

template <typename T>
const T* entry(const std::vector<T>& entries, std::size_t index) {
  return index < entries.size() ? &entries[index] : nullptr;
}

const OperandFacts* operand_of(const shapevm_error* error, std::size_t operand) {
  return error->value ? entry(error->value->details().operands, operand) : nullptr;
}

const Clash* clash_of(const shapevm_error* error, std::size_t operand, std::size_t index) {
  const OperandFacts* facts = operand_of(error, operand);
  return facts != nullptr ? entry(facts->clashes, index) : nullptr;
}

/// Throws std::bad_alloc if that is the current exception.
Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& exception) {
    return {ErrorCode::unsupported, cat({"internal error: ", printable(exception.what())})};
  } catch (...) {
    return {ErrorCode::invalid_argument, "a callback threw an exception"};
  }
}

}  // namespace

shapevm_status api::report_exception(shapevm_error** error) noexcept {
  try {
    const Error current = current_error();
    if (error != nullptr) *error = new shapevm_error{current};
    return static_cast<shapevm_status>(current.code());
  } catch (const std::bad_alloc&) {
    if (error != nullptr) *error = &no_memory;
    return SHAPEVM_OUT_OF_MEMORY;
  }
}

void api::refuse_null(const char* name) {
  throw Error(ErrorCode::invalid_argument, cat({"argument '", name, "' is null"}));
}

void shapevm_error_free(shapevm_error* error) {
  if (error != &no_memory) delete error;
}

shapevm_status shapevm_error_code(const shapevm_error* error) {
  return error->value ? static_cast<shapevm_status>(error->value->code()) : SHAPEVM_OUT_OF_MEMORY;
}

const char* shapevm_error_summary(const shapevm_error* error) {
  return error->value ? error->value->summary().c_str() : "out of memory";
}

const char* shapevm_error_message(const shapevm_error* error) {
  return error->value ? error->value->what() : shapevm_error_summary(error);
}

int shapevm_error_location(const shapevm_error* error, size_t frame, shapevm_location* location) {
  const Location* found = error->value ? entry(error->value->details().stack, frame) : nullptr;
  if (found == nullptr) return 0;
  *location = {found->function.c_str(), found->position, found->name.c_str(), found->text.c_str()};
  return 1;
}

int shapevm_error_operand(const shapevm_error* error, size_t operand, shapevm_operand_facts* facts) {
  const OperandFacts* found = operand_of(error, operand);
  if (found == nullptr) return 0;
  *facts = {found->name.c_str(), static_cast<shapevm_dtype>(found->dtype), found->shape.size(), found->shape.data()};
  return 1;
}

int shapevm_error_clash(const shapevm_error* error, size_t operand, size_t index, shapevm_clash* clash) {
  const Clash* found = clash_of(error, operand, index);
  if (found == nullptr) return 0;
  *clash = {found->index, found->is_element ? 1 : 0, found->value, found->origin.c_str()};
  return 1;
}

const char* shapevm_error_clash_input(const shapevm_error* error, size_t operand, size_t clash, size_t index) {
  const Clash* found = clash_of(error, operand, clash);
  const std::string* input = found != nullptr ? entry(found->inputs, index) : nullptr;
  return input != nullptr ? input->c_str() : nullptr;
}

int shapevm_error_axis(const shapevm_error* error, int64_t* axis) {
  if (!error->value || !error->value->details().axis) return 0;
  *axis = *error->value->details().axis;
  return 1;
}

int shapevm_error_bad_index(const shapevm_error* error, shapevm_bad_index* index) {
  if (!error->value || !error->value->details().index) return 0;
  const BadIndex& found = *error->value->details().index;
  *index = {found.value, found.lowest, found.highest, found.position.size(), found.position.data()};
  return 1;
}
