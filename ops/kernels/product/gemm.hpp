// One matrix product, blocked for the caches: what matmul, attention and convolution have in common.
#pragma once

#include "ops/kernels/kernel.hpp"
#include "ops/kernels/product/matrix.hpp"
#include "ops/kernels/product/tiles.hpp"

namespace shapevm::ops {

/// c = a x b + addend. The rows of `c` and `addend` are contiguous, and strides count bytes.
struct Product {
  Matrix a;
  Matrix b;
  std::byte* c;
  std::int64_t c_row;
  std::int64_t rows;  ///< At least 1.
  std::int64_t columns;
  std::int64_t depth;
  const std::byte* addend = nullptr;
  std::int64_t addend_row = 0;

  /// Up to `most` rows, starting at `first`.
  Product some_rows(std::int64_t first, std::int64_t most) const {
    Product part = *this;
    part.a = a.from(first, 0);
    part.c += first * c_row;
    if (addend != nullptr) part.addend += first * addend_row;
    part.rows = rows - first < most ? rows - first : most;
    return part;
  }
};

/// Immutable. Serves float32, float64, and the integers of 4 and 8 bytes.
class Gemm : public Tiles {
 public:
  /// The most columns of b that are packed at a time.
  static constexpr std::int64_t column_block = 256;

  Gemm(jit::CodeCache& cache, DType dtype);

  /// Takes operands with any strides. `scratch` is 64-byte aligned.
  void multiply(const Product& product, std::byte* scratch) const noexcept;
  Dim scratch_bytes(Dim rows, Dim columns, Dim depth) const;

  /// The constant matrix `b` in the order in which `multiply_packed` reads it, in blocks of `block` columns, a
  /// multiple of `panel_columns`. The block that starts at column j is at element j * depth.
  Tensor pack(Planner& planner, const Strided& b, std::int64_t block) const;
  /// `product.b.data` is one such block, and `end` is the end of them all. Takes at most `row_block` rows.
  void multiply_packed(const Product& product, const std::byte* end, std::byte* scratch) const noexcept;
  Dim packed_scratch_bytes(Dim rows, Dim depth) const;

 private:
  bool multiply_by_dots(const Product& product) const noexcept;
  void multiply_in_place(const Product& product, std::byte* scratch) const noexcept;
  /// Whether the rows of a fall into so few cache sets that a padded copy pays.
  bool rows_collide(const Product& product) const noexcept;
  /// Arguments for the depths [first, first + depth), with b as consecutive panels. May copy a to `scratch`.
  jit::TileArgs block_args(const Product& product, std::int64_t first, std::int64_t depth,
                           std::byte* scratch) const noexcept;

  Isa isa_;
  DType dtype_;
  int element_;
  std::int64_t l2_bytes_;
};

/// Uninitialized bytes for a packed weight, on huge pages where it fills them.
Tensor allocate_weight(std::int64_t bytes);

}  // namespace shapevm::ops
