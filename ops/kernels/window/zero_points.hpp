// Tiles with VNNI multiply bytes as they lie, so each sum starts from what the zero points take from it. Over the taps
// inside the image, with r the middle of the weights' range less their zero point,
//
//   sum (x - zero) * (w + r) = sum x * w + r * sum x - zero * sum (w + r).
#pragma once

#include "jit/tiles/matmul_tiles.hpp"
#include "ops/kernels/window/filters.hpp"

namespace shapevm::ops {

/// The totals of a panel of quads are rows of int32 with one for each column: r, and then for each tap and for the end
/// the sum of w + r over the taps before it.
inline std::int64_t total_bytes(const FilterLayout& layout) { return (layout.taps + 2) * layout.columns * 4; }

/// Writes the totals of `count` packed panels, whose first has the number `first`.
void total_filters(const FilterLayout& layout, const void* zeros, std::int64_t first, std::int64_t count,
                   const std::byte* panels, std::byte* to) noexcept;

struct ZeroPoints {
  int image = 0;
  bool has_remainders = false;  ///< Whether any r may differ from 0.
};

/// Sets the addend of `args`, which describes a strip for some panels of one group. `row` has room for one of their
/// rows, and the result itself may be written.
void start_sums(const FilterLayout& layout, const std::byte* totals, ZeroPoints zeros, std::byte* row,
                jit::TileArgs& args) noexcept;

}  // namespace shapevm::ops
