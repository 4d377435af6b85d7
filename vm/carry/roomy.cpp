#include "vm/carry/roomy.hpp"

#include <algorithm>

#include "core/bytes.hpp"
#include "core/half.hpp"
#include "ops/kernels/loop/copy.hpp"
#include "vm/region.hpp"

namespace shapevm::vm {

bool is_contiguous(const Object& tensor) noexcept {
  if (tensor.spare_axis == Object::no_axis) return true;
  const auto is_one = [](std::int64_t size) { return size == 1; };
  return !tensor.is_narrowed && std::all_of(tensor.shape, tensor.shape + tensor.spare_axis, is_one);
}

bool RegionInput::accepts_other_layout(const Object& object) const noexcept {
  if (object.spare_axis == Object::no_axis) return takes_dense;
  return spare_axis == Object::no_axis && object.spare_axis != copied_axis && is_contiguous(object);
}

Runs::Runs(const Object& tensor, std::size_t axis) noexcept : entry_bytes(size_of(tensor.dtype)) {
  for (std::size_t i = 0; i < tensor.rank; ++i) {
    if (i != axis) (i < axis ? count : entry_bytes) *= static_cast<std::size_t>(tensor.shape[i]);
  }
  bytes = entry_bytes * static_cast<std::size_t>(axis < tensor.rank ? tensor.shape[axis] : 1);
  stride = bytes + entry_bytes * static_cast<std::size_t>(tensor.shape[Object::spare_index]);
  if (bytes == 0) count = 0;
}

void copy_runs(const void* from, const Runs& runs, void* to, std::size_t to_stride) noexcept {
  for (std::size_t run = 0; run < runs.count; ++run) {
    ops::copy_run(static_cast<std::byte*>(to) + run * to_stride,
                  static_cast<const std::byte*>(from) + run * runs.stride, static_cast<std::int64_t>(runs.bytes));
  }
}

void copy_densely(const Object& tensor, void* to) noexcept {
  const Runs runs(tensor, tensor.spare_axis == Object::no_axis ? 0 : tensor.spare_axis);
  if (!tensor.is_narrowed) return copy_runs(tensor.data, runs, to, runs.bytes);
  auto* next = static_cast<float*>(to);
  for (std::size_t run = 0; run < runs.count; ++run) {
    const std::byte* first = static_cast<const std::byte*>(tensor.data) + run * runs.stride;
    for (std::size_t i = 0; i < runs.bytes / 2; ++i) {
      const auto bits = load_at<std::uint16_t>(first, static_cast<std::int64_t>(i));
      *next++ = tensor.dtype == DType::float16 ? from_float16(bits) : from_bfloat16(bits);
    }
  }
}

}  // namespace shapevm::vm
