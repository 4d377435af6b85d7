// Applies a small matrix along each axis of a tile of pixels, for all channels: the two ends of Winograd's method.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "jit/code_cache.hpp"
#include "shapevm/dtype.hpp"

namespace shapevm::jit {

/// Rows of at most 8 whole numbers. Code is shorter where two neighbouring rows or columns differ only in signs.
using SmallMatrix = std::vector<std::vector<std::int32_t>>;

struct TileTransform {
  DType dtype = DType::float32;  ///< Or int16 or int32, which wrap.
  SmallMatrix matrix;
  int axes = 1;  ///< 1 or 2.
  /// From points to pixels. Otherwise from pixels to points.
  bool gives_pixels = false;
  /// The pixels that become int16 points are uint8, less a zero point.
  bool reads_bytes = false;
  /// int32 pixels are multiplied by `factor` and then shifted right.
  std::int32_t factor = 1;
  int shift = 0;
};

/// The vector that the code works in, in bytes.
constexpr int transform_vector(Isa isa) { return isa == Isa::avx512 ? 64 : 32; }

/// Pixel i of the tile is the row at `pixels + offsets[i]`, and point i the row at `points + i * point_stride`, both
/// counted row by row. Rows of points have `width` bytes, at least one vector. Returns false if float pixels that it
/// gave may hold an infinity or a NaN.
using TransformFunction = bool (*)(const std::byte* pixels, const std::int64_t* offsets, std::byte* points,
                                   std::int64_t point_stride, std::int64_t width, int zero);

/// Code of type TransformFunction, or null where the cache generates none.
const Code* compile_tile_transform(CodeCache& cache, const TileTransform& transform);

}  // namespace shapevm::jit
