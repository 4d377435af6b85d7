// Reads one element of a tensor whose dtype is known only at run time.
#pragma once

#include <cstdint>
#include <cstring>

#include "shapevm/tensor.hpp"

namespace shapevm {

/// Of a bool or integer tensor, whose data may be unaligned.
inline std::int64_t integer_at(const Tensor& tensor, std::int64_t position) {
  const std::size_t size = size_of(tensor.dtype());
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(tensor.data()) + position * size, size);
  if (tensor.dtype() == DType::boolean) return bits != 0 ? 1 : 0;
  const std::size_t unused = is_unsigned(tensor.dtype()) ? 0 : 64 - 8 * size;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

}  // namespace shapevm
