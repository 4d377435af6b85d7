#include "ops/kernels/loop/loop_kernel.hpp"

#include <algorithm>

#include "ops/kernels/loop/planes.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// The VM sizes its ranges for data in the cache. This many elements take a few milliseconds from any memory.
constexpr int64_t elements_per_poll = 1 << 21;

class LoopKernel final : public Kernel {
 public:
  LoopKernel(std::shared_ptr<const FormulaLoop> loop, const Formula& formula, int operands, int rank)
      : loop_(std::move(loop)),
        rank_(rank),
        whole_rows_(reduces_rows(formula)),
        is_copy_(is_copy(formula)),
        element_sizes_(element_sizes(formula, operands)),
        formula_(formula) {}

  bool run(const KernelArgs& args) const noexcept override {
    const int64_t* sizes = slots_after<LoopSlots>(args);
    const int64_t units = args.end - args.begin;
    // A copy polls by itself, and needs its whole box to choose good tiles.
    const int64_t unit_elements = is_copy_ ? 0 : whole_rows_ ? sizes[rank_ - 1] : loop_unit_elements;
    if (units > 1 && units * unit_elements > elements_per_poll) [[unlikely]] {
      const int64_t step = std::max<int64_t>(elements_per_poll / unit_elements, 1);
      for (int64_t first = args.begin; first < args.end && run_may_continue(); first += step) {
        run_part(args, first, std::min(first + step, args.end));
      }
    } else if (units == read_slots<LoopSlots>(args).units) [[likely]] {
      loop_->run(args.data, sizes, sizes + rank_, args.scratch);
    } else {
      run_part(args, args.begin, args.end);
    }
    return true;
  }

  std::string describe() const override { return is_copy_ ? "copy" : to_string(formula_); }
  std::vector<const jit::Code*> code() const override { return loop_->code(); }

 private:
  /// A range in row-major order is at most two boxes per axis.
  [[gnu::noinline]] void run_part(const KernelArgs& args, int64_t first, int64_t last) const {
    const int64_t* sizes = slots_after<LoopSlots>(args);
    const int64_t* strides = sizes + rank_;
    const auto operands = static_cast<std::ptrdiff_t>(element_sizes_.size());
    const int split_rank = whole_rows_ ? rank_ - 1 : rank_;
    int64_t spans[max_loop_rank];  // Positions per step along each axis.
    int64_t total = 1;
    for (int axis = split_rank - 1; axis >= 0; --axis) {
      spans[axis] = total;
      total *= sizes[axis];
    }
    const int64_t unit = whole_rows_ ? 1 : loop_unit_elements;
    const int64_t end = last == read_slots<LoopSlots>(args).units ? total : last * unit;
    for (int64_t position = first * unit; position < end;) {
      void* data[max_loop_operands];
      int64_t box[max_loop_rank];
      std::copy_n(args.data, operands, data);
      std::copy_n(sizes, rank_, box);
      for (int axis = 0; axis < split_rank; ++axis) {
        const int64_t index = position / spans[axis] % sizes[axis];
        for (int i = 0; i < operands; ++i) {
          data[i] = static_cast<std::byte*>(data[i]) + index * strides[axis * operands + i] * element_sizes_[i];
        }
        box[axis] = 1;
        if (position % spans[axis] == 0 && end - position >= spans[axis]) {
          box[axis] = std::min(sizes[axis] - index, (end - position) / spans[axis]);
          position += box[axis] * spans[axis];
          break;
        }
      }
      loop_->run(data, box, strides, args.scratch);
    }
  }

  std::shared_ptr<const FormulaLoop> loop_;
  int rank_;
  bool whole_rows_;
  bool is_copy_;
  std::vector<int64_t> element_sizes_;
  Formula formula_;
};

}  // namespace

std::shared_ptr<const Kernel> make_loop_kernel(std::shared_ptr<const FormulaLoop> loop, const Formula& formula,
                                               int operands, int rank) {
  return std::make_shared<LoopKernel>(std::move(loop), formula, operands, rank);
}

}  // namespace shapevm::ops
