// Walks a strided box one plane of its last two axes at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/limits.hpp"
#include "jit/loop/pattern.hpp"

namespace shapevm::ops {

inline constexpr int max_loop_rank = 2 * limits::rank;
/// Every load, an epilogue's raw result even if nothing loads it, and the output.
inline constexpr int max_loop_operands = Formula::max_loads + 2;

/// Bytes per element of each operand. An input that the formula never loads has 0.
inline std::vector<std::int64_t> element_sizes(const Formula& formula, std::size_t operands) {
  std::vector<std::int64_t> sizes(operands);
  for (const Term& term : formula.terms) {
    if (term.primitive == Primitive::load) sizes[term.bits] = static_cast<std::int64_t>(size_of(term.dtype));
  }
  sizes.back() = static_cast<std::int64_t>(size_of(formula.terms.back().dtype));
  return sizes;
}

/// Strides count elements.
struct Plane {
  std::int64_t rows;
  std::int64_t columns;
  const std::int64_t* row_strides;
  const std::int64_t* column_strides;
  std::byte* data[max_loop_operands];
};

/// Calls `visit(plane)` for each. The arguments are those of FormulaLoop::run.
template <typename Visit>
void for_each_plane(int rank, const std::vector<std::int64_t>& element_sizes, void* const* data,
                    const std::int64_t* sizes, const std::int64_t* strides, Visit visit) {
  const auto operands = static_cast<std::ptrdiff_t>(element_sizes.size());
  const std::int64_t* column_strides = strides + (rank - 1) * operands;
  Plane plane{rank > 1 ? sizes[rank - 2] : 1, sizes[rank - 1], rank > 1 ? column_strides - operands : column_strides,
              column_strides};
  for (int i = 0; i < operands; ++i) plane.data[i] = static_cast<std::byte*>(data[i]);
  std::int64_t index[max_loop_rank];
  for (int axis = 0; axis < rank - 2; ++axis) index[axis] = 0;
  for (int axis = 0; axis >= 0;) {
    visit(plane);
    for (axis = rank - 3; axis >= 0; --axis) {
      const bool wraps = ++index[axis] == sizes[axis];
      const std::int64_t moves = wraps ? 1 - sizes[axis] : 1;
      for (int i = 0; i < operands; ++i) plane.data[i] += moves * strides[axis * operands + i] * element_sizes[i];
      if (!wraps) break;
      index[axis] = 0;
    }
  }
}

}  // namespace shapevm::ops
