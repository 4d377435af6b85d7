// The inner loops of every matrix product: register tiles, generated for AVX2 and AVX-512 alike.
#pragma once

#include <cstddef>
#include <cstdint>

#include "jit/code_cache.hpp"
#include "shapevm/dtype.hpp"

namespace shapevm::jit {

/// One block of c = a x b + addend + row_bias. Strides and widths count bytes. Nothing need be aligned, and nothing
/// outside the block is read or written, except that AVX2 reads each row of b up to a multiple of 32 bytes.
struct TileArgs {
  const std::byte* a;  ///< Its rows are contiguous.
  std::int64_t a_row;
  const std::byte* b;  ///< Panels of `panel_bytes` columns, whose rows are contiguous.
  std::int64_t b_row;
  std::int64_t b_panel;
  std::byte* c;
  std::int64_t c_row;
  const std::byte* addend;  ///< Null for none. May be `c` itself.
  std::int64_t addend_row;
  const std::byte* row_bias;  ///< One element for each row, or null.
  std::int64_t rows;          ///< At least 1.
  std::int64_t width;         ///< Above 0.
  std::int64_t depth;
  /// While it works on a panel, the code prefetches from this far past the panel's start, and moves on by
  /// `prefetch_step` with each row of b that a tile uses. Keep that inside memory in use: a prefetch from an absent
  /// page cannot fault, but walks the page tables every time.
  std::int64_t prefetch_offset;
  std::int64_t prefetch_step;
};

using TileFunction = void (*)(const TileArgs*);

/// Up to this many rows, a product waits for b. Its tiles then span several panels, since memory gives several streams
/// faster than one.
constexpr int streaming_rows = 3;

/// A panel is two vectors wide.
constexpr int panel_bytes(Isa isa) { return isa == Isa::avx512 ? 128 : 64; }
constexpr int tile_rows(Isa isa) { return isa == Isa::avx512 ? 12 : 6; }

/// Code of type TileFunction for float32, float64 or int32, or null where the cache generates none.
const Code* compile_tiles(CodeCache& cache, DType dtype);

}  // namespace shapevm::jit
