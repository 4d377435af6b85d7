#include "ops/kernels/loop/loop_kernel.hpp"

#include <algorithm>

#include "ops/kernels/loop/planes.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

class LoopKernel final : public Kernel {
 public:
  LoopKernel(std::shared_ptr<const FormulaLoop> loop, const Formula& formula, int operands, int rank)
      : loop_(std::move(loop)),
        rank_(rank),
        whole_rows_(reduces_rows(formula)),
        element_sizes_(element_sizes(formula, operands)),
        formula_(formula) {}

  bool run(const KernelArgs& args) const noexcept override {
    if (args.end - args.begin == args.slots[0]) [[likely]] {
      loop_->run(args.data, args.slots + 1, args.slots + 1 + rank_, args.scratch);
    } else {
      run_part(args);
    }
    return true;
  }

  std::string describe() const override { return is_copy(formula_) ? "copy" : to_string(formula_); }
  std::vector<const jit::Code*> code() const override { return loop_->code(); }

 private:
  /// A range in row-major order is at most two boxes per axis.
  [[gnu::noinline]] void run_part(const KernelArgs& args) const {
    const int64_t* sizes = args.slots + 1;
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
    const int64_t end = args.end == args.slots[0] ? total : args.end * unit;
    for (int64_t position = args.begin * unit; position < end;) {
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
  std::vector<int64_t> element_sizes_;
  Formula formula_;
};

}  // namespace

std::shared_ptr<const Kernel> make_loop_kernel(std::shared_ptr<const FormulaLoop> loop, const Formula& formula,
                                               int operands, int rank) {
  return std::make_shared<LoopKernel>(std::move(loop), formula, operands, rank);
}

}  // namespace shapevm::ops
