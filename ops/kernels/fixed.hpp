// What the kernels written in C++ share: wrapping a function as a Kernel, and access to its operands.
#pragma once

#include <array>
#include <cstring>

#include "core/bytes.hpp"
#include "ops/kernels/kernel.hpp"
#include "ops/kernels/loop/copy.hpp"

namespace shapevm::ops {

/// `run` must not throw.
std::shared_ptr<const Kernel> fixed_kernel(std::string description, std::function<bool(const KernelArgs&)> run);

template <std::size_t count>
std::array<std::int64_t, count> first_slots(const KernelArgs& args) {
  std::array<std::int64_t, count> slots;
  std::memcpy(slots.data(), args.slots, sizeof slots);
  return slots;
}

inline std::byte* bytes_of(const KernelArgs& args, int operand) { return static_cast<std::byte*>(args.data[operand]); }

/// memcpy, with no call for the size of one element and no demands on the pointers for a size of 0.
inline void copy_bytes(void* to, const void* from, std::int64_t bytes) {
  if (bytes == 4) {
    std::memcpy(to, from, 4);
  } else if (bytes == 8) {
    std::memcpy(to, from, 8);
  } else if (bytes == 1) {
    std::memcpy(to, from, 1);
  } else if (bytes == 2) {
    std::memcpy(to, from, 2);
  } else {
    copy_run(to, from, bytes);
  }
}

inline std::int64_t element_bytes(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

/// A dense tensor as [outer, along, inner], where `along` stands for the axes [first, last).
struct ThreeAxes {
  Dim outer;
  Dim along;
  Dim inner;

  ThreeAxes(const Dims& shape, int first, int last);
};

/// `work`, or 0 if a tensor of this shape is empty. Its other sizes may be huge then.
Dim unless_empty(const Dims& shape, Dim work);

}  // namespace shapevm::ops
