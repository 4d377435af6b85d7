// The tile of a convolution with too few filters to fill a vector, such as the last layer of a vocoder.
#pragma once

#include "jit/tiles/matmul_tiles.hpp"

namespace shapevm::ops {

/// Up to this many filters, dot products along the depth are faster than the register tiles.
inline constexpr std::int64_t few_filters = 4;

/// Does what the float32 register tiles do, without an addend, for panels of one column. Needs AVX2.
void dot_tiles(const jit::TileArgs& args) noexcept;

}  // namespace shapevm::ops
