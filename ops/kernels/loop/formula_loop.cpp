#include "ops/kernels/loop/formula_loop.hpp"

#include <algorithm>

#include "jit/loop/code.hpp"
#include "ops/kernels/loop/copy.hpp"
#include "ops/kernels/loop/interpreted_loop.hpp"
#include "ops/kernels/loop/planes.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using jit::Motion;
using std::int64_t;

Dim scratch_of(const jit::LoopCode& loop, Dim columns) {
  if (loop.scratch_bytes_per_column == 0) return 0;
  return max(round_up(columns, 16), loop.least_scratch_columns) * loop.scratch_bytes_per_column;
}

class CopyLoop final : public FormulaLoop {
 public:
  explicit CopyLoop(const jit::LoopPattern& pattern)
      : rank_(pattern.rank),
        operands_(pattern.operands()),
        source_(static_cast<int>(pattern.formula.terms[0].bits)),
        size_(static_cast<int64_t>(size_of(pattern.formula.terms[0].dtype))) {}

  void run(void* const* data, const int64_t* sizes, const int64_t* strides, std::byte*) const noexcept override {
    CopyAxis axes[max_loop_rank];
    for (int axis = 0; axis < rank_; ++axis, strides += operands_) {
      axes[axis] = {sizes[axis], strides[operands_ - 1] * size_, strides[source_] * size_};
    }
    copy_box(data[operands_ - 1], data[source_], axes, rank_, size_);
  }

  Dim scratch_bytes(Dim) const override { return 0; }
  std::vector<const jit::Code*> code() const override { return {}; }

 private:
  int rank_;
  int operands_;
  int source_;
  int64_t size_;
};

class GeneratedLoop final : public FormulaLoop {
 public:
  explicit GeneratedLoop(jit::LoopCode loop) : loop_(loop) {}

  void run(void* const* data, const int64_t* sizes, const int64_t* strides,
           std::byte* scratch) const noexcept override {
    loop_.code->as<jit::LoopFunction>()(data, sizes, strides, scratch);
  }

  Dim scratch_bytes(Dim columns) const override { return scratch_of(loop_, columns); }
  std::vector<const jit::Code*> code() const override { return {loop_.code}; }

 private:
  jit::LoopCode loop_;
};

/// Generated code takes dense rows only. An operand with any other stride passes through a tile in the scratch, which
/// a blocked transpose fills or empties: that is faster than gathers, and uses whole cache lines.
class StagedLoop final : public FormulaLoop {
 public:
  /// `loop` is of rank 2.
  StagedLoop(const jit::LoopPattern& pattern, jit::LoopCode loop)
      : loop_(loop),
        rank_(pattern.rank),
        whole_rows_(reduces_rows(pattern.formula)),
        element_sizes_(element_sizes(pattern.formula, pattern.steps.size())) {
    for (int i = 0; i < pattern.operands(); ++i) {
      if (pattern.steps[i] == Motion::any) staged_.push_back(i);
    }
  }

  void run(void* const* data, const int64_t* sizes, const int64_t* strides,
           std::byte* scratch) const noexcept override {
    for_each_plane(rank_, element_sizes_, data, sizes, strides, [&](const Plane& plane) {
      const int64_t widest = tile_elements / std::min(plane.rows, tile_rows);
      const int64_t columns = std::max(whole_rows_ ? plane.columns : std::min(plane.columns, widest), int64_t{1});
      const int64_t least_rows = whole_rows_ && columns <= longest_tiled_row ? tile_rows : 1;
      const int64_t step = std::max(tile_elements / columns, least_rows);
      for (int64_t row = 0; row < plane.rows; row += step) {
        for (int64_t column = 0; column == 0 || column < plane.columns; column += columns) {
          const int64_t tile[] = {std::min(step, plane.rows - row), std::min(columns, plane.columns - column)};
          run_tile(plane, row, column, tile, scratch);
        }
      }
    });
  }

  Dim scratch_bytes(Dim columns) const override {
    Dim elements = tile_elements;
    if (whole_rows_) elements = round_up(max(max(columns, elements), min(columns, longest_tiled_row) * tile_rows), 64);
    Dim bytes = scratch_of(loop_, columns);
    for (const int operand : staged_) bytes = bytes + elements * element_sizes_[operand];
    return bytes;
  }

  std::vector<const jit::Code*> code() const override { return {loop_.code}; }

 private:
  static constexpr int64_t tile_elements = 4096;
  static constexpr int64_t tile_rows = 16;  ///< A cache line of float32 in a transposed operand.
  static constexpr int64_t longest_tiled_row = 65536;

  void run_tile(const Plane& plane, int64_t row, int64_t column, const int64_t tile[2], std::byte* scratch) const {
    const int output = static_cast<int>(element_sizes_.size()) - 1;
    void* data[max_loop_operands];
    int64_t row_strides[max_loop_operands];
    for (int i = 0; i <= output; ++i) {
      data[i] = plane.data[i] + (row * plane.row_strides[i] + column * plane.column_strides[i]) * element_sizes_[i];
      row_strides[i] = plane.row_strides[i];
    }
    void* const destination = data[output];
    for (const int i : staged_) {
      if (plane.column_strides[i] == 1) continue;
      const int64_t size = element_sizes_[i];
      const bool one_row = i != output && row_strides[i] == 0;
      if (i != output) {
        CopyAxis axes[] = {{one_row ? 1 : tile[0], tile[1] * size, row_strides[i] * size},
                           {tile[1], size, plane.column_strides[i] * size}};
        copy_box(scratch, data[i], axes, 2, size);
      }
      data[i] = scratch;
      row_strides[i] = one_row ? 0 : tile[1];
      scratch += (tile[0] * tile[1] * size + 63) & ~int64_t{63};
    }
    loop_.code->as<jit::LoopFunction>()(data, tile, row_strides, scratch);
    if (data[output] != destination) {
      const int64_t size = element_sizes_[output];
      CopyAxis axes[] = {{tile[0], plane.row_strides[output] * size, tile[1] * size},
                         {tile[1], plane.column_strides[output] * size, size}};
      copy_box(destination, data[output], axes, 2, size);
    }
  }

  jit::LoopCode loop_;
  int rank_;
  bool whole_rows_;
  std::vector<int64_t> element_sizes_;
  std::vector<int> staged_;
};

}  // namespace

std::shared_ptr<const FormulaLoop> FormulaLoop::make(jit::CodeCache& cache, const Formula& formula,
                                                     const Dims& column_strides, int rank) {
  jit::LoopPattern pattern{formula, {}, rank};
  const std::vector<int64_t> sizes = element_sizes(formula, column_strides.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const Dim stride = column_strides[i];
    pattern.steps.push_back(stride == 0 || sizes[i] == 0 ? Motion::none : stride == 1 ? Motion::unit : Motion::any);
  }
  if (is_copy(formula)) return std::make_shared<CopyLoop>(pattern);
  // An output that stands still under a result that is not one per row has a single column.
  const bool per_row = reduces_rows(formula) && !jit::contains(pattern.varying(), pattern.result());
  if (pattern.steps.back() == Motion::none && !per_row) pattern.steps.back() = Motion::unit;

  jit::LoopPattern dense = pattern;
  std::replace(dense.steps.begin(), dense.steps.end(), Motion::any, Motion::unit);
  const bool staged = dense.steps != pattern.steps;
  if (staged) dense.rank = 2;
  const jit::LoopCode loop = jit::compile_loop(cache, dense, run_may_continue);
  if (loop.code == nullptr) return make_interpreted_loop(std::move(pattern));
  if (staged) return std::make_shared<StagedLoop>(pattern, loop);
  return std::make_shared<GeneratedLoop>(loop);
}

}  // namespace shapevm::ops
