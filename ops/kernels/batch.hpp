// A batch of matrix operands as a kernel sees it: where each matrix lies, and a formula over blocks of them.
#pragma once

#include <algorithm>

#include "ops/formula_loop.hpp"
#include "ops/kernels/matrix.hpp"

namespace shapevm::ops {

/// Three factors, two formulas and an output.
inline constexpr int max_batch_operands = 2 * Formula::max_loads + 4;

/// The matrices at one batch index.
struct Matrices {
  std::byte* data[max_batch_operands];
  /// In elements.
  const std::int64_t* row_strides;
  const std::int64_t* column_strides;

  Matrix matrix(int operand, int element) const {
    return {data[operand], row_strides[operand] * element, column_strides[operand] * element};
  }
};

/// Operands [..., rows, columns] with equal batch axes. Operand 0 is the left factor, the next `right_factors` are
/// right factors, and all others have the rows of operand 0.
class Batch {
 public:
  /// Moves batch axes into the rows where the right factors are shared and all strides allow it.
  /// Appends to `plan_slots`.
  Batch(std::vector<Strided> operands, int right_factors, Dims& plan_slots, Dim& rows, Dim& count);

  Matrices locate(const KernelArgs& args, std::int64_t index) const noexcept {
    const std::int64_t* sizes = args.slots + first_slot_;
    const std::int64_t* strides = sizes + rank_;
    Matrices found;
    found.row_strides = strides + std::int64_t{rank_} * operands_;
    found.column_strides = found.row_strides + operands_;
    for (int i = 0; i < operands_; ++i) found.data[i] = static_cast<std::byte*>(args.data[i]);
    for (int axis = rank_; index != 0 && axis-- > 0;) {
      const bool is_last = index < sizes[axis];
      const std::int64_t position = is_last ? index : index % sizes[axis];
      index = is_last ? 0 : index / sizes[axis];
      for (int i = 0; i < operands_; ++i) found.data[i] += position * strides[axis * operands_ + i];
    }
    return found;
  }

 private:
  int first_slot_;
  int operands_;
  int rank_ = 0;
};

/// Rows cut into blocks of nearly equal size, in whole tiles.
struct RowBlocks {
  /// `blocks` is the fewest that keep each within a limit of several tiles, and 12 divides that limit.
  RowBlocks(std::int64_t all_rows, std::int64_t blocks)
      : rows(all_rows), step(blocks == 1 ? rows : round_up(divide_up(rows, blocks), 12)) {}

  std::int64_t first(std::int64_t block) const { return block * step; }
  std::int64_t size(std::int64_t block) const { return std::min(step, rows - first(block)); }

  std::int64_t rows;
  std::int64_t step;
};

/// A formula that rewrites a float32 block in place. It may be empty.
class BlockFormula {
 public:
  BlockFormula() = default;
  /// The epilogue's operands are those of a Batch from `first_operand` on.
  BlockFormula(jit::CodeCache& cache, const Epilogue& epilogue, int first_operand);

  explicit operator bool() const { return loop_ != nullptr; }
  Dim scratch_bytes(Dim columns) const { return loop_ ? loop_->scratch_bytes(columns) : 0; }
  void append_code(std::vector<const jit::Code*>& code) const;
  /// Such as ", then $0 + $1", or nothing.
  const std::string& description() const { return description_; }

  /// `block` has the rows and columns `sizes` from (row, column) on. `block_row` counts bytes.
  void apply(const Matrices& operands, std::int64_t row, std::int64_t column, const std::int64_t (&sizes)[2],
             std::byte* block, std::int64_t block_row, std::byte* scratch) const noexcept;

 private:
  std::shared_ptr<const FormulaLoop> loop_;
  int first_operand_ = 0;
  std::vector<int> element_sizes_;
  std::string description_;
};

}  // namespace shapevm::ops
