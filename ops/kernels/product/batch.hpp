// A batch of matrix operands as a kernel sees it: where each matrix lies, and a formula over blocks of them.
#pragma once

#include <algorithm>

#include "ops/kernels/loop/formula_loop.hpp"
#include "ops/kernels/product/matrix.hpp"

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
  /// Moves batch axes into the rows where there are right factors, these are shared, and all strides allow it. A kernel
  /// that `holds_weight` has a shared one of its own. Appends to `plan_slots`.
  Batch(std::vector<Strided> operands, int right_factors, Dims& plan_slots, Dim& rows, Dim& count,
        bool holds_weight = false);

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

/// An axis cut into `count` blocks of nearly equal size, in multiples of `grain`. The last ones may be empty.
struct Blocks {
  static Blocks even(std::int64_t total, std::int64_t count, std::int64_t grain) {
    return {total, count, count == 1 ? total : round_up(divide_up(total, count), grain)};
  }

  std::int64_t total;
  std::int64_t count;
  std::int64_t step;
};

/// One unit of work: part of the result at one batch index.
struct Unit {
  std::int64_t index;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

/// Calls `visit` with each unit in the range of `args`. Units are ordered by batch index, rows and then columns.
template <typename Visit>
void for_each_unit(const KernelArgs& args, const Blocks& rows, const Blocks& columns, Visit visit) {
  std::int64_t index = 0;
  std::int64_t row_block = 0;
  std::int64_t column_block = 0;
  if (args.begin != 0) {
    column_block = args.begin % columns.count;
    row_block = args.begin / columns.count % rows.count;
    index = args.begin / columns.count / rows.count;
  }
  for (std::int64_t number = args.begin; number < args.end; ++number) {
    const std::int64_t row = row_block * rows.step;
    const std::int64_t column = column_block * columns.step;
    const Unit unit{index, row, std::min(rows.step, rows.total - row), column,
                    std::min(columns.step, columns.total - column)};
    if (unit.rows > 0 && unit.columns > 0) visit(unit);
    if (++column_block < columns.count) continue;
    column_block = 0;
    if (++row_block < rows.count) continue;
    row_block = 0;
    ++index;
  }
}

/// A formula over a block of 4-byte elements. It may be empty.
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

  /// `block` holds the unit's part of the result, with rows `block_row` bytes apart.
  void apply(const Matrices& operands, const Unit& unit, std::byte* block, std::int64_t block_row,
             std::byte* scratch) const noexcept {
    apply(operands, unit, block, block_row, block, block_row / 4, scratch);
  }
  /// The same into `to`, whose row stride counts elements.
  void apply(const Matrices& operands, const Unit& unit, std::byte* block, std::int64_t block_row, std::byte* to,
             std::int64_t to_row, std::byte* scratch) const noexcept;

 private:
  std::shared_ptr<const FormulaLoop> loop_;
  int first_operand_ = 0;
  std::vector<int> element_sizes_;
  std::string description_;
};

/// Takes a kernel's raw sums to its output, through its epilogue, which may end in any dtype.
class BlockOutput {
 public:
  /// Where the tiles write one unit, and what they add. Strides count bytes.
  struct Place {
    std::byte* c;
    std::int64_t c_row;
    const std::byte* addend;
    std::int64_t addend_row;
    std::byte* scratch;  ///< What is left of it.
  };

  /// The epilogue's operands are those of a Batch from `first_operand` on, and the output follows them. Only sums of 4
  /// bytes take an epilogue. With `tiles_add`, one that only adds is left to the tiles.
  BlockOutput(const KernelRequest& request, int first_operand, bool tiles_add = true);

  /// For units of up to this size, whose sums need `for_sums`.
  Dim scratch_bytes(Dim rows, Dim columns, Dim for_sums) const;
  void append_code(std::vector<const jit::Code*>& code) const { formula_.append_code(code); }
  std::string description() const { return adds_ ? ", then $0 + $1" : formula_.description(); }

  Place place(const Matrices& operands, const Unit& unit, std::byte* scratch) const noexcept {
    Place found{destination(operands, unit), operands.row_strides[output_] * element_, nullptr, 0, scratch};
    if (is_staged_) {
      found.c = scratch;
      found.c_row = padded_row(unit.columns * 4);
      found.scratch += unit.rows * found.c_row;
    } else if (adds_) {
      const Matrix addend = operands.matrix(output_ - 1, element_).from(unit.row, unit.column);
      found.addend = addend.data;
      found.addend_row = addend.row_stride;
    }
    return found;
  }

  void finish(const Matrices& operands, const Unit& unit, const Place& sums) const noexcept {
    if (!formula_) return;
    formula_.apply(operands, unit, sums.c, sums.c_row, destination(operands, unit), operands.row_strides[output_],
                   sums.scratch);
  }

 private:
  std::byte* destination(const Matrices& operands, const Unit& unit) const noexcept {
    return operands.data[output_] + (unit.row * operands.row_strides[output_] + unit.column) * element_;
  }

  int output_;
  int element_;
  bool adds_;
  bool is_staged_;  ///< The output's elements have another size, so the sums lie in the scratch.
  BlockFormula formula_;
};

}  // namespace shapevm::ops
