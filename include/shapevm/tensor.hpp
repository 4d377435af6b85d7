// A shared handle to a dense, row-major array.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "shapevm/dtype.hpp"

namespace shapevm {

struct Object;

/// Copies share their elements. Handles to one tensor may be read, copied and dropped on any thread.
class SHAPEVM_API Tensor {
 public:
  using Shape = std::span<const std::int64_t>;
  /// An integer of any type, so that a shape can be written in place: `Tensor::zeros(dtype, {1, ids.size()})`.
  struct Size {
    template <typename Integer>
    requires std::is_integral_v<Integer> Size(Integer size)
    noexcept : value(static_cast<std::int64_t>(size)) {}
    std::int64_t value;
  };
  using Sizes = std::initializer_list<Size>;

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
  static Tensor zeros(DType dtype, Sizes shape);
  /// For strings, `data` is that of another tensor of strings.
  static Tensor copy_of(DType dtype, Shape shape, const void* data);
  static Tensor copy_of(DType dtype, Sizes shape, const void* data);
  /// Wraps the host's memory, which ShapeVM never writes. `release(context)` runs when the last handle goes.
  static Tensor borrow(DType dtype, Shape shape, const void* data, void (*release)(void*) = nullptr,
                       void* context = nullptr);
  static Tensor borrow(DType dtype, Sizes shape, const void* data, void (*release)(void*) = nullptr,
                       void* context = nullptr);
  /// Copies one text per element, in row-major order. Operators take them as UTF-8.
  static Tensor strings(Shape shape, std::span<const std::string_view> texts);
  static Tensor strings(Sizes shape, std::span<const std::string_view> texts);
  /// For an input that is a sequence. Every item must be a tensor of `dtype`.
  static Tensor sequence(DType dtype, std::span<const Tensor> items);
  /// `keys` is a vector of int64 or strings. `values` is a vector of the same length or, for a list of maps that share
  /// their keys, a matrix with one such row per map.
  static Tensor map(Tensor keys, Tensor values);
  /// An optional input or output that holds nothing.
  static Tensor none(DType dtype);

  explicit operator bool() const noexcept { return object_ != nullptr; }
  DType dtype() const noexcept;
  Shape shape() const noexcept;
  /// The number of elements.
  std::int64_t size() const noexcept;
  std::size_t bytes() const noexcept;
  const void* data() const noexcept;
  /// For filling a new tensor. Writing to one that a program can see is an error that nothing detects.
  void* mutable_data() noexcept;
  /// Throws ErrorCode::invalid_argument unless `is_element_type<T>(dtype())`.
  template <typename T>
  std::span<const T> values() const {
    if (!is_element_type<T>(dtype())) refuse_element_type();
    return {static_cast<const T*>(data()), bytes() / sizeof(T)};
  }
  /// An element of a tensor of strings, followed by a zero byte. It lasts as long as the tensor. Throws
  /// ErrorCode::invalid_argument for another dtype or a position out of range.
  std::string_view string_at(std::int64_t position) const;

  /// A handle may stand for a list of tensors, which has a `dtype` and `items` but no elements of its own. A map is the
  /// list of its keys and its values, and `none` is an empty one.
  bool is_sequence() const noexcept;
  std::span<const Tensor> items() const noexcept;
  /// The narrowest kind that holds this value. That of `none` is `optional_tensor`.
  ValueKind kind() const noexcept;
  bool is_none() const noexcept { return kind() == ValueKind::optional_tensor; }
  /// Whether an input of that kind takes this value.
  bool fits(ValueKind kind) const noexcept;

 private:
  friend struct Object;
  void drop() noexcept;
  [[noreturn]] void refuse_element_type() const;

  Object* object_ = nullptr;
};

}  // namespace shapevm
