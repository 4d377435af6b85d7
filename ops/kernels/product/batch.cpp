#include "ops/kernels/product/batch.hpp"

namespace shapevm::ops {
namespace {

bool can_join_rows(const std::vector<Strided>& operands, int right_factors, std::size_t axis, Dim rows) {
  for (int i = 0; i < static_cast<int>(operands.size()); ++i) {
    const Dims& strides = operands[i].strides;
    const bool is_right = i >= 1 && i <= right_factors;
    if (is_right ? strides[axis] != 0 : rows != 1 && strides[axis] != rows * strides[strides.size() - 2]) return false;
  }
  return true;
}

}  // namespace

Batch::Batch(std::vector<Strided> operands, int right_factors, Dims& plan_slots, Dim& rows, Dim& count,
             bool holds_weight)
    : first_slot_(static_cast<int>(plan_slots.size())), operands_(static_cast<int>(operands.size())) {
  const Dims shape = operands[0].shape;
  const std::size_t row_axis = shape.size() - 2;
  rows = shape[row_axis];
  std::vector<std::size_t> kept;
  for (std::size_t axis = row_axis; axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if ((right_factors == 0 && !holds_weight) || !can_join_rows(operands, right_factors, axis, rows)) {
      kept.insert(kept.begin(), axis);
      continue;
    }
    for (int i = 0; i < operands_ && rows == 1; ++i) {
      if (i == 0 || i > right_factors) operands[i].strides[row_axis] = operands[i].strides[axis];
    }
    rows = rows * shape[axis];
  }

  rank_ = static_cast<int>(kept.size());
  count = 1;
  for (const std::size_t axis : kept) {
    plan_slots.push_back(shape[axis]);
    count = count * shape[axis];
  }
  for (const std::size_t axis : kept) {
    for (const Strided& operand : operands) {
      plan_slots.push_back(operand.strides[axis] * static_cast<std::int64_t>(size_of(operand.dtype)));
    }
  }
  // A factor or an output counts as contiguous along an axis of size 1, which opens the fast paths to it.
  for (const std::size_t axis : {row_axis, row_axis + 1}) {
    for (int i = 0; i < operands_; ++i) {
      const bool is_right = i >= 1 && i <= right_factors;
      const bool is_single = (axis == row_axis && !is_right ? rows : operands[i].shape[axis]) == 1;
      plan_slots.push_back(is_single && (i <= right_factors || i == operands_ - 1) ? 1 : operands[i].strides[axis]);
    }
  }
}

BlockFormula::BlockFormula(jit::CodeCache& cache, const Epilogue& epilogue, int first_operand)
    : first_operand_(first_operand) {
  if (epilogue.formula.terms.empty()) return;
  Dims column_strides = {1};
  for (const Strided& operand : epilogue.operands) {
    column_strides.push_back(operand.strides.back());
    element_sizes_.push_back(static_cast<int>(size_of(operand.dtype)));
  }
  column_strides.push_back(1);
  loop_ = FormulaLoop::make(cache, epilogue.formula, column_strides);
  description_ = ", then " + to_string(epilogue.formula);
}

void BlockFormula::append_code(std::vector<const jit::Code*>& code) const {
  if (!loop_) return;
  for (const jit::Code* function : loop_->code()) code.push_back(function);
}

void BlockFormula::apply(const Matrices& operands, const Unit& unit, std::byte* block, std::int64_t block_row,
                         std::byte* to, std::int64_t to_row, std::byte* scratch) const noexcept {
  const int count = static_cast<int>(element_sizes_.size()) + 2;
  void* data[Formula::max_loads + 2];
  std::int64_t strides[2 * (Formula::max_loads + 2)];
  data[0] = block;
  data[count - 1] = to;
  strides[0] = block_row / 4;
  strides[count - 1] = to_row;
  strides[count] = strides[2 * count - 1] = 1;
  for (int i = 1; i < count - 1; ++i) {
    const int operand = first_operand_ + i - 1;
    strides[i] = operands.row_strides[operand];
    strides[count + i] = operands.column_strides[operand];
    data[i] =
        operands.data[operand] + (unit.row * strides[i] + unit.column * strides[count + i]) * element_sizes_[i - 1];
  }
  const std::int64_t sizes[] = {unit.rows, unit.columns};
  loop_->run(data, sizes, strides, scratch);
}

BlockOutput::BlockOutput(const KernelRequest& request, int first_operand, bool tiles_add)
    : output_(first_operand + static_cast<int>(request.epilogue.operands.size())),
      element_(static_cast<int>(size_of(request.outputs[0].dtype))),
      adds_(tiles_add && request.epilogue.only_adds),
      is_staged_(element_ != 4 && !request.epilogue.formula.terms.empty()) {
  if (!adds_) formula_ = BlockFormula(request.planner.code(), request.epilogue, first_operand);
}

Dim BlockOutput::scratch_bytes(Dim rows, Dim columns, Dim for_sums) const {
  return (is_staged_ ? rows * (columns * 4 + 128) : 0) + max(for_sums, formula_.scratch_bytes(columns));
}

}  // namespace shapevm::ops
