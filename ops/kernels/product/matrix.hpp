// Strided matrices, and the fixed routines around the register tiles: packing and dot products.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/bytes.hpp"
#include "jit/tiles/matmul_tiles.hpp"

namespace shapevm::ops {

/// Strides count bytes. The elements may be unaligned.
struct Matrix {
  const std::byte* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  Matrix from(std::int64_t row, std::int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

/// Copies elements of 2, 4 or 8 bytes into contiguous rows, which must have room up to a multiple of 32 bytes.
void copy_matrix(Isa isa, int element, const Matrix& from, std::int64_t rows, std::int64_t columns, std::byte* to,
                 std::int64_t to_row) noexcept;

/// A stride for copied rows of this many bytes, which spreads them over the cache's sets.
constexpr std::int64_t padded_row(std::int64_t bytes) { return round_up(bytes, 64) + 64; }
/// Whether the rows of a left factor fall into so few cache sets that a padded copy pays.
inline bool rows_collide(const Matrix& a, std::int64_t rows, std::int64_t result_columns) {
  return a.row_stride % 2048 == 0 && rows >= 6 && result_columns >= 64;
}
/// A left factor as the tiles read it: `a` itself, or a copy in `scratch` with padded rows.
inline Matrix contiguous_rows(Isa isa, int element, const Matrix& a, std::int64_t rows, std::int64_t depth,
                              std::int64_t result_columns, std::byte* scratch) noexcept {
  if (a.column_stride == element && !rows_collide(a, rows, result_columns)) return a;
  copy_matrix(isa, element, a, rows, depth, scratch, padded_row(depth * element));
  return {scratch, padded_row(depth * element), element};
}

// In what follows, an element of 2 bytes is a float16, which is read as float32.

/// Copies `from` into consecutive panels, each of `rows` rows of jit::panel_bytes. For the vector tiles, rows are
/// padded to a multiple of 32 bytes with zeros or copies, since stray subnormals there would be slow.
void pack_panels(Isa isa, int element, const Matrix& from, std::int64_t rows, std::int64_t columns,
                 std::byte* to) noexcept;

/// The largest magnitude, or NaN if there is one. Infinity, without a look, where no vector could load the elements.
float largest_magnitude(Isa isa, int element, const Matrix& x, std::int64_t rows, std::int64_t columns) noexcept;

/// c[i][j] = the dot product of row i of `a` and row j of `b`, plus addend[i][j] if given. All rows are contiguous, and
/// all but those of `b` are float32.
struct Dots {
  Matrix a;
  std::int64_t a_rows;
  Matrix b;
  std::int64_t b_rows;
  std::int64_t depth;
  Matrix addend;
  std::byte* c;
  std::int64_t c_row;
};

/// Needs AVX2. Reads `b` from memory once.
void dot_products(const Dots& dots) noexcept;

}  // namespace shapevm::ops
