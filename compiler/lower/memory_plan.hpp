// Places a region's intermediates in one arena, at offsets that the shape function computes.
#pragma once

#include <cstddef>
#include <vector>

#include "shape/dim.hpp"

namespace shapevm::compiler {

struct Lifetime {
  Dim bytes;              ///< A multiple of the alignment.
  std::size_t first = 0;  ///< Steps, inclusive.
  std::size_t last = 0;
};

struct MemoryPlan {
  Dims offsets;
  Dim bytes;
  /// For each buffer, those whose highest end is its offset.
  std::vector<std::vector<std::size_t>> below;
};

/// Typical sizes decide which buffer lies above which. Each offset is then the end of the highest buffer below it, so
/// the plan is valid at every size. `buffers` is ordered by `first`.
MemoryPlan plan_memory(DimPool& pool, const std::vector<Lifetime>& buffers);

}  // namespace shapevm::compiler
