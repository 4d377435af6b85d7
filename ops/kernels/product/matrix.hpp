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

/// Copies elements of 4 or 8 bytes into contiguous rows, which must have room up to a multiple of 32 bytes.
void copy_matrix(Isa isa, int element, const Matrix& from, std::int64_t rows, std::int64_t columns, std::byte* to,
                 std::int64_t to_row) noexcept;

/// Copies `from` into consecutive panels, each of `rows` rows of jit::panel_bytes. For the vector tiles, rows are
/// padded to a multiple of 32 bytes with zeros or copies, since stray subnormals there would be slow.
void pack_panels(Isa isa, int element, const Matrix& from, std::int64_t rows, std::int64_t columns,
                 std::byte* to) noexcept;

/// to[i] = the float32 dot product of `vector` and the contiguous row i of `rows`, plus addend[i] if given. Needs AVX2.
void dot_products(const std::byte* vector, const Matrix& rows, std::int64_t count, std::int64_t depth,
                  const std::byte* addend, std::byte* to) noexcept;

}  // namespace shapevm::ops
