// What the C interface's handles are, and the guard that lets no exception cross it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/object.hpp"
#include "shapevm/custom_operator.hpp"
#include "shapevm/error.hpp"
#include "shapevm/program.hpp"
#include "shapevm/shapevm.h"
#include "shapevm/vm.hpp"

/// Without a value it is the one error that needs no memory.
struct shapevm_error {
  std::optional<shapevm::Error> value;
};

struct shapevm_operator {
  shapevm::CustomOperator value;
};

struct shapevm_options {
  shapevm::LoadOptions value;
};

struct shapevm_program {
  shapevm::Program value;
  std::span<const shapevm::ValueInfo> outputs;  ///< Inferred at load, so that asking cannot fail.
};

/// The vectors hold the arguments of one call, so that a run allocates nothing.
struct shapevm_vm {
  shapevm::VM value;
  std::vector<shapevm::Tensor> inputs;
  std::vector<shapevm::Tensor> outputs;
  std::vector<shapevm::OutputBuffer> buffers;
  bool running = false;
};

namespace shapevm::api {

/// For a catch block.
shapevm_status report_exception(shapevm_error** error) noexcept;

template <typename Body>
shapevm_status guarded(shapevm_error** error, const Body& body) noexcept {
  try {
    body();
    return SHAPEVM_OK;
  } catch (...) {
    return report_exception(error);
  }
}

[[noreturn]] void refuse_null(const char* name);

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse_null(name);
  return pointer;
}

template <typename T>
std::span<T> array_of(T* first, std::size_t count, const char* name) {
  return {count == 0 ? first : required(first, name), count};
}

DType checked_dtype(shapevm_dtype dtype);

/// A copy with a zero byte after it, for shapevm_text_free.
char* new_text(std::string_view text);

// A shapevm_tensor is an Object, so that handing one over allocates nothing.

inline Object* object_of(const shapevm_tensor* tensor) noexcept {
  return reinterpret_cast<Object*>(const_cast<shapevm_tensor*>(tensor));
}
inline shapevm_tensor* handle_of(Tensor tensor) noexcept {
  return reinterpret_cast<shapevm_tensor*>(Object::release(tensor));
}

/// A Tensor for a reference that the C host keeps.
class HostTensor {
 public:
  explicit HostTensor(const shapevm_tensor* tensor) noexcept : tensor_(Object::adopt(object_of(tensor))) {}
  HostTensor(const HostTensor&) = delete;
  HostTensor& operator=(const HostTensor&) = delete;
  ~HostTensor() { Object::release(tensor_); }

  const Tensor& operator*() const noexcept { return tensor_; }
  const Tensor* operator->() const noexcept { return &tensor_; }

 private:
  Tensor tensor_;
};

}  // namespace shapevm::api
