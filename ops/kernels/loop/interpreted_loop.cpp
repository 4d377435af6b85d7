#include "ops/kernels/loop/interpreted_loop.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/kernels/loop/copy.hpp"
#include "ops/kernels/loop/planes.hpp"
#include "ops/kernels/loop/primitives.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using jit::TermSet;
using std::int64_t;

/// The part of a plane that the terms' buffers hold, in row-major order.
struct Chunk {
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t columns;

  int count() const { return static_cast<int>(rows * columns); }
};

class InterpretedLoop final : public FormulaLoop {
 public:
  explicit InterpretedLoop(jit::LoopPattern pattern)
      : pattern_(std::move(pattern)), element_sizes_(element_sizes(pattern_.formula, pattern_.steps.size())) {
    for (int i = 0; i <= pattern_.result(); ++i) {
      if (term(i).primitive == Primitive::constant) constants_ |= jit::only(i);
      if (is_row_reduction(term(i).primitive)) reductions_ |= jit::only(i);
      chunk_cycles_ += chunk_elements * (1 + instructions_of(term(i).primitive));
      offsets_.push_back(scratch_bytes_);
      scratch_bytes_ += chunk_elements * static_cast<int64_t>(size_of(term(i).dtype));
    }
    for (int i = 0; i <= pattern_.result(); ++i) needs_.push_back(pattern_.needed_for(i) & ~(constants_ | reductions_));
  }

  void run(void* const* data, const int64_t* sizes, const int64_t* strides,
           std::byte* scratch) const noexcept override {
    for (TermSet rest = constants_; rest != 0; rest &= rest - 1) {
      const int i = std::countr_zero(rest);
      const std::uint64_t bits = term(i).dtype == DType::boolean ? (term(i).bits & 0xff) != 0 : term(i).bits;
      fill(i, &bits, chunk_elements, scratch);
    }
    Pace pace;
    for_each_plane(pattern_.rank, element_sizes_, data, sizes, strides,
                   [&](const Plane& plane) { run_plane(plane, scratch, pace); });
  }

  Dim scratch_bytes(Dim) const override { return scratch_bytes_; }
  std::vector<const jit::Code*> code() const override { return {}; }

 private:
  const Term& term(int index) const { return pattern_.formula.terms[index]; }

  void fill(int index, const void* element, int64_t count, std::byte* scratch) const {
    const auto size = static_cast<int64_t>(size_of(term(index).dtype));
    CopyAxis axis{count, size, 0};
    copy_box(scratch + offsets_[index], element, &axis, 1, size);
  }

  void run_plane(const Plane& plane, std::byte* scratch, Pace& pace) const {
    const int64_t stored = pattern_.steps.back() == jit::Motion::none ? 1 : plane.columns;
    if (stored == 0) return;
    // Short rows share a chunk, unless each has reductions of its own.
    const int64_t row_step = reductions_ != 0 ? 1 : std::max<int64_t>(1, chunk_elements / stored);
    for (int64_t row = 0; row < plane.rows; row += row_step) {
      for (TermSet rest = reductions_; rest != 0; rest &= rest - 1) {
        reduce(std::countr_zero(rest), plane, row, scratch, pace);
      }
      for (int64_t column = 0; column < stored; column += chunk_elements) {
        const Chunk chunk{row, column, std::min(row_step, plane.rows - row),
                          std::min<int64_t>(chunk_elements, stored - column)};
        if (!pace.spend(chunk_cycles_)) return;
        transfer(pattern_.output(), evaluate(pattern_.result(), plane, chunk, scratch), plane, chunk);
      }
    }
  }

  void reduce(int index, const Plane& plane, int64_t row, std::byte* scratch, Pace& pace) const {
    RowReduction reduction(term(index).primitive, term(index).dtype);
    for (int64_t column = 0; column < plane.columns; column += chunk_elements) {
      const Chunk chunk{row, column, 1, std::min<int64_t>(chunk_elements, plane.columns - column)};
      if (!pace.spend(chunk_cycles_)) break;
      reduction.add(evaluate(term(index).args[0], plane, chunk, scratch), chunk.count());
    }
    alignas(8) std::byte element[8];
    reduction.finish(element);
    fill(index, element, std::clamp<int64_t>(plane.columns, 1, chunk_elements), scratch);
  }

  std::byte* evaluate(int root, const Plane& plane, const Chunk& chunk, std::byte* scratch) const {
    for (TermSet rest = needs_[root]; rest != 0; rest &= rest - 1) {
      const int index = std::countr_zero(rest);
      const Term& now = term(index);
      std::byte* out = scratch + offsets_[index];
      if (now.primitive == Primitive::load) {
        transfer(static_cast<int>(now.bits), out, plane, chunk);
        if (now.dtype == DType::boolean) {
          for (int i = 0, count = chunk.count(); i < count; ++i) out[i] = std::byte{out[i] != std::byte{0}};
        }
        continue;
      }
      const void* args[3] = {};
      DType operand = now.dtype;
      for (int i = 0; i < 3 && now.args[i] >= 0; ++i) {
        args[i] = scratch + offsets_[now.args[i]];
        operand = term(now.args[i]).dtype;
      }
      apply_primitive(now.primitive, operand, now.dtype, args, out, chunk.count());
    }
    return scratch + offsets_[root];
  }

  /// Copies a chunk from an input to `buffer`, or from `buffer` to the output.
  void transfer(int operand, std::byte* buffer, const Plane& plane, const Chunk& chunk) const {
    const int64_t size = element_sizes_[operand];
    const int64_t down = plane.row_strides[operand] * size;
    const int64_t across = plane.column_strides[operand] * size;
    std::byte* first = plane.data[operand] + chunk.row * down + chunk.column * across;
    if (operand == pattern_.output()) {
      CopyAxis axes[] = {{chunk.rows, down, chunk.columns * size}, {chunk.columns, across, size}};
      copy_box(first, buffer, axes, 2, size);
    } else {
      CopyAxis axes[] = {{chunk.rows, chunk.columns * size, down}, {chunk.columns, size, across}};
      copy_box(buffer, first, axes, 2, size);
    }
  }

  jit::LoopPattern pattern_;
  std::vector<int64_t> element_sizes_;
  std::vector<int64_t> offsets_;  ///< Of each term's buffer in the scratch.
  std::vector<TermSet> needs_;    ///< What to evaluate per chunk to get each term.
  int64_t scratch_bytes_ = 0;
  int64_t chunk_cycles_ = 0;
  TermSet constants_ = 0;
  TermSet reductions_ = 0;
};

}  // namespace

std::shared_ptr<const FormulaLoop> make_interpreted_loop(jit::LoopPattern pattern) {
  return std::make_shared<InterpretedLoop>(std::move(pattern));
}

}  // namespace shapevm::ops
