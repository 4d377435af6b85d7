// One product of two run-time matrices, blocked for the caches.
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
  /// Of the product that this is a block of. Only these choose the order of the sums, so that how the work is shared
  /// changes no result.
  std::int64_t whole_rows = rows;
  std::int64_t whole_columns = columns;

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

  /// `right` is the dtype of b. A float16 one goes with float32.
  Gemm(jit::CodeCache& cache, DType right);

  int right_element() const { return right_element_; }
  std::vector<const jit::Code*> code() const;

  /// Takes operands with any strides. `scratch` is 64-byte aligned.
  void multiply(const Product& product, std::byte* scratch) const noexcept;
  Dim scratch_bytes(Dim rows, Dim columns, Dim depth) const;

  // For a b that several products share.
  Dim packed_bytes(Dim columns, Dim depth) const { return depth * round_up(columns * element(), panel_bytes()); }
  void pack(const Matrix& b, std::int64_t columns, std::int64_t depth, std::byte* to) const noexcept;
  /// `product.b.data` is what `pack` wrote for `columns` and `depth`, of which the product may use only the first.
  /// Takes at most `row_block` rows.
  void multiply_packed(const Product& product, std::int64_t columns, std::int64_t depth,
                       std::byte* scratch) const noexcept;

 private:
  bool multiply_by_dots(const Product& product) const noexcept;
  bool is_streamed(const Product& product) const noexcept;
  std::int64_t next_depth(const Product& product, std::int64_t first) const noexcept;
  void multiply_in_place(const Product& product, std::byte* scratch) const noexcept;
  void multiply_by_panels(const Product& product, std::byte* scratch) const noexcept;
  /// Arguments for the depths [first, first + depth), with b as consecutive panels. May copy a to `scratch`.
  jit::TileArgs block_args(const Product& product, std::int64_t first, std::int64_t depth,
                           std::byte* scratch) const noexcept;

  Isa isa_;
  int right_element_;
  Tiles in_place_;  ///< Those that read b in its own dtype.
  std::int64_t l2_bytes_;
};

}  // namespace shapevm::ops
