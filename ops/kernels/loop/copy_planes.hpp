// The two innermost loops of a copy, in 16-byte vectors, which every x86-64 CPU has. Wider ones would gain little:
// long runs go to the C library, and the rest waits for memory or is too short.
#pragma once

#include <cstddef>

#include "ops/kernels/loop/copy.hpp"

namespace shapevm::ops {

/// Copies `outer.size * inner.size` items of `bytes` each.
using PlaneCopy = void (*)(std::byte* to, const std::byte* from, const CopyAxis& outer, const CopyAxis& inner,
                           std::int64_t bytes);

/// The fastest one for these strides.
PlaneCopy choose_plane_copy(const CopyAxis& outer, const CopyAxis& inner, std::int64_t bytes);

}  // namespace shapevm::ops
