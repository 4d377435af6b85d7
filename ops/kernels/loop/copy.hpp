// Copies between any two strided layouts: slices, transposes, broadcasts and tiles. Every bit is kept.
// A long copy stops short if the run that it is part of ends.
#pragma once

#include <cstdint>

namespace shapevm::ops {

/// memcpy for a run that may be long, and may be empty with any pointers.
void copy_run(void* to, const void* from, std::int64_t bytes) noexcept;

/// Strides count bytes, and may be 0 or negative.
struct CopyAxis {
  std::int64_t size;
  std::int64_t to;
  std::int64_t from;
};

/// Takes up to twice limits::rank axes, outermost first, and uses `axes` as working space. The two sides are disjoint,
/// or the very same elements.
void copy_box(void* to, const void* from, CopyAxis* axes, int rank, std::int64_t element_bytes) noexcept;

}  // namespace shapevm::ops
