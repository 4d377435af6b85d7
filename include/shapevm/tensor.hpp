// A shared handle to a dense, row-major array.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "shapevm/dtype.hpp"

namespace shapevm {

struct Object;

/// Copies share their elements. Handles to one tensor may be read, copied and dropped on any thread.
class SHAPEVM_API Tensor {
 public:
  using Shape = std::span<const std::int64_t>;

  /// A handle to nothing, which converts to false.
  Tensor() noexcept = default;
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Tensor() {
    if (object_ != nullptr) drop();
  }

  /// New storage, 64-byte aligned. These throw on a negative size, a size that overflows, or too many axes.
  static Tensor zeros(DType dtype, Shape shape);
  static Tensor copy_of(DType dtype, Shape shape, const void* data);
  /// Wraps the host's memory, which ShapeVM never writes. `release(context)` runs when the last handle goes.
  static Tensor borrow(DType dtype, Shape shape, const void* data, void (*release)(void*) = nullptr,
                       void* context = nullptr);
  /// For an input that is a sequence. Every item must be a tensor of `dtype`.
  static Tensor sequence(DType dtype, std::span<const Tensor> items);

  explicit operator bool() const noexcept { return object_ != nullptr; }
  DType dtype() const noexcept;
  Shape shape() const noexcept;
  /// The number of elements.
  std::int64_t size() const noexcept;
  std::size_t bytes() const noexcept;
  const void* data() const noexcept;
  /// For filling a new tensor. Writing to one that a program can see is an error that nothing detects.
  void* mutable_data() noexcept;
  template <typename T>
  std::span<const T> values() const noexcept {
    return {static_cast<const T*>(data()), bytes() / sizeof(T)};
  }

  /// A register may hold a sequence of tensors, of which only `dtype` and `items` may be asked.
  bool is_sequence() const noexcept;
  std::span<const Tensor> items() const noexcept;

 private:
  friend struct Object;
  void drop() noexcept;

  Object* object_ = nullptr;
};

}  // namespace shapevm
