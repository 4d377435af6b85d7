// The inner loops of every matrix product: register tiles, generated for AVX2 and AVX-512 alike.
#pragma once

#include <cstddef>
#include <cstdint>

#include "jit/code_cache.hpp"
#include "shapevm/dtype.hpp"

namespace shapevm::jit {

/// What a tile multiplies. In one step it takes 4 bytes of each row of a (8 for float64) and one row of a panel of b,
/// which has a group of neighbouring depths for each column in turn. Integer sums wrap, and never saturate.
enum class Factors : std::uint8_t {
  float32,
  float64,
  int32,
  int64,          ///< No code is generated for it.
  float16,        ///< float32 x float16 into float32.
  bfloat16,       ///< float32 x bfloat16 into float32.
  bfloat16_dots,  ///< Two bfloat16 x two bfloat16 into float32, with AVX-512 BF16.
  words,          ///< Two int16 x two int16 into int32.
  words_bytes,    ///< Two int16 x two int8 into int32.
  /// Four uint8 x four int8 into int32. For `run` steps, each half of the four is summed in 16 bits. So in those
  /// 2 * run weights the positive ones must add up to at most 128, and the negative ones to at least -128.
  bytes,
  byte_dots,  ///< The same with VNNI, for any weights.
  /// Four int8 x four 4-bit weights, scaled into float32 after each run. In a, each run starts with a RunHeader.
  /// A row of b has the columns 0 to 7 in its low halves and 8 to 15 in its high ones. Each `block` steps of b start
  /// with two rows of float32 scales and, with `zero_points`, a row that has each twice. Without, they are 8.
  nibbles,
  nibble_dots,  ///< The same with VNNI, and twice the columns in a row of b.
};

struct RunHeader {
  std::int16_t negated_sums[2];  ///< Of the first two values of each step, and of the last two.
  float scale;
};

struct TileKind {
  Factors factors = Factors::float32;
  int run = 1;    ///< 1, 2, 4 or 8, and for nibbles at least 4. The depth is a multiple.
  int block = 0;  ///< A power of two, at least `run`. The depth is a multiple.
  bool zero_points = false;
  /// Every width ends with a whole panel, or with at most half a vector. AMD multiplies those halves twice as fast.
  bool short_edge = false;
};

/// The kind for a number of columns that is known, and cut only between panels.
inline TileKind kind_for_columns(Factors factors, Isa isa, std::int64_t columns) {
  const bool has_halves = isa == Isa::avx512 && (factors == Factors::float32 || factors == Factors::byte_dots);
  return {.factors = factors, .short_edge = has_halves && columns % 16 >= 1 && columns % 16 <= 8};
}

/// The sizes that follow from a kind and an instruction set.
struct TileGeometry {
  bool is_wide;  ///< Uses AVX-512.
  int rows;
  int element;     ///< Bytes of an element of c, and of a step in a.
  int vector;      ///< Bytes of a vector of c. A panel is two vectors wide.
  int panel_row;   ///< Bytes of a step in a panel of b.
  int step_depth;  ///< How many depths a step takes.

  int panel_columns() const { return 2 * vector / element; }
};

TileGeometry geometry_of(Factors factors, Isa isa);

/// Where one stretch of the depth starts, in bytes from a row of a and from a panel of b.
struct Tap {
  std::int64_t a = 0;
  std::int64_t b = 0;
};

inline constexpr Tap only_tap;

/// One block of c = a x b + addend. Strides count bytes. Nothing need be aligned, and nothing outside the
/// block is read or written, except that b is read in whole vectors unless it is float32, float64 or int32 on AVX-512.
/// Every sum runs through the taps and the depth in order, whatever its row and column.
struct TileArgs {
  const std::byte* a;  ///< Its rows are contiguous.
  std::int64_t a_row;
  const std::byte* b;  ///< Panels, whose rows are contiguous.
  std::int64_t b_row;
  std::int64_t b_panel;
  std::byte* c;
  std::int64_t c_row;
  const std::byte* addend;  ///< Null for none. May be `c` itself.
  std::int64_t addend_row;
  std::int64_t rows;   ///< At least 1.
  std::int64_t width;  ///< Bytes of a row of c, above 0.
  std::int64_t depth;  ///< Steps in each tap.
  /// While it works on a panel, the code prefetches from this far past the panel's start, and moves on by
  /// `prefetch_step` with each row of b that a tile uses. Keep that inside memory in use: a prefetch from an absent
  /// page cannot fault, but walks the page tables every time.
  std::int64_t prefetch_offset;
  std::int64_t prefetch_step;
  const Tap* taps = &only_tap;
  std::int64_t tap_count = 1;
};

using TileFunction = void (*)(const TileArgs*);

/// Up to this many rows, a product waits for b. Its tiles then span several panels, since memory gives several streams
/// faster than one.
constexpr int streaming_rows = 3;
constexpr int streaming_panels(std::int64_t rows) { return rows == 1 ? 4 : 2; }

/// For factors of one dtype.
constexpr int panel_bytes(Isa isa) { return isa == Isa::avx512 ? 128 : 64; }
constexpr int tile_rows(Isa isa) { return isa == Isa::avx512 ? 12 : 6; }

/// Code of type TileFunction, or null where the cache generates none or the CPU lacks the instructions.
const Code* compile_tiles(CodeCache& cache, const TileKind& kind);

}  // namespace shapevm::jit
