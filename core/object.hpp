// What a Tensor handle points to. Generated shape functions read `shape` and `data` at their offsets.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "core/limits.hpp"
#include "shapevm/tensor.hpp"

namespace shapevm {

/// Each kind of storage derives from this and sets `destroy`.
struct Object {
  /// The `rank` of a sequence, so that one comparison tells it from every tensor.
  static constexpr std::uint8_t sequence_rank = 255;
  static constexpr std::uint8_t no_axis = 255;
  /// Where `shape` holds the number of spare entries, so that a shape function reads it as it reads a size.
  static constexpr std::size_t spare_index = limits::rank;

  std::atomic<std::uint32_t> references{1};
  DType dtype = DType::float32;
  std::uint8_t rank = 0;
  /// Only a VM's own tensors set these two. A *roomy* tensor has the strides of one that is longer on this axis.
  std::uint8_t spare_axis = no_axis;
  /// Roomy, of a 16-bit float, and standing for a float32 tensor of the same values.
  bool is_narrowed = false;
  void* data = nullptr;
  void (*destroy)(Object*) noexcept = nullptr;
  std::int64_t shape[limits::rank + 1] = {};

  static Object* of(const Tensor& tensor) noexcept { return tensor.object_; }
  /// Takes over one reference.
  static Tensor adopt(Object* object) noexcept {
    Tensor tensor;
    tensor.object_ = object;
    return tensor;
  }
  /// Gives up the handle's reference without dropping it.
  static Object* release(Tensor& tensor) noexcept { return std::exchange(tensor.object_, nullptr); }
};

/// The bytes of such a tensor. Throws on a negative size, on overflow and on too many axes.
std::size_t checked_bytes(DType dtype, Tensor::Shape shape);

/// A tensor whose elements lie at `data`, inside the storage that `owner` keeps alive.
Tensor make_view(const Tensor& owner, DType dtype, Tensor::Shape shape, const void* data);

/// The tensor that owns the elements: `tensor` itself, unless `make_view` made it.
const Tensor& owner_of(const Tensor& tensor) noexcept;

/// `kind` is what Tensor::kind gives.
Tensor make_sequence(DType dtype, std::vector<Tensor> items, ValueKind kind = ValueKind::sequence);

}  // namespace shapevm
