// Tensors with spare entries on one axis (Object::spare_axis), which can grow where they lie. Only regions read them
// as they are: a tensor is made dense before it reaches an operator on sequences, or the host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/object.hpp"

namespace shapevm::vm {

/// For a handle that nothing else has seen yet.
inline void make_roomy(const Tensor& tensor, std::uint8_t axis, std::int64_t spare, bool is_narrowed) noexcept {
  Object& object = *Object::of(tensor);
  object.spare_axis = axis;
  object.is_narrowed = is_narrowed;
  object.shape[Object::spare_index] = spare;
}

/// Whether it is stored as a dense tensor is, however many spare entries it has.
bool is_contiguous(const Object& tensor) noexcept;

/// A tensor as `count` runs of adjacent bytes. A dense tensor's runs are those that it would have if it were roomy.
struct Runs {
  Runs(const Object& tensor, std::size_t axis) noexcept;

  std::size_t count = 1;
  std::size_t entry_bytes = 0;  ///< One step along the axis.
  std::size_t bytes = 0;        ///< Of one run.
  std::size_t stride = 0;
};

/// Copies the elements to `to`, with `to_stride` bytes from one run to the next. Under an ops::RunContext, this and
/// `copy_densely` stop short once the run has been stopped.
void copy_runs(const void* from, const Runs& runs, void* to, std::size_t to_stride) noexcept;

/// The dtype of the tensor that it stands for.
inline DType outward_dtype(const Object& tensor) noexcept { return tensor.is_narrowed ? DType::float32 : tensor.dtype; }

/// Writes the elements in row-major order, in the outward dtype.
void copy_densely(const Object& tensor, void* to) noexcept;

}  // namespace shapevm::vm
