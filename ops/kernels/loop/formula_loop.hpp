// A formula applied to a box of strided operands: by generated code where there is some, otherwise interpreted.
// `plan_loop` runs whole tensors through it, and a kernel with an epilogue runs each finished block as a box of rank 2.
#pragma once

#include <memory>
#include <span>

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Immutable, so any number of threads may run it.
class FormulaLoop {
 public:
  /// `column_strides` has the stride along the last axis of each input and then of the output. Only whether it is the
  /// constant 0, the constant 1 or neither matters here. A formula that reduces rows stores one value per row if the
  /// output's is the constant 0.
  static std::shared_ptr<const FormulaLoop> make(jit::CodeCache& cache, const Formula& formula,
                                                 const Dims& column_strides, int rank = 2);
  virtual ~FormulaLoop() = default;

  /// `data` has the inputs and then the output. `sizes` has one entry per axis: {rows, columns} for a block. Only the
  /// last may be 0, and a formula that reduces rows needs them whole. `strides[axis * operands + operand]` counts
  /// elements: for a block, every operand's row stride and then every operand's column stride.
  ///
  /// The output may be the very memory of an input that has the same strides and element size.
  /// `scratch` is 64-byte aligned.
  virtual void run(void* const* data, const std::int64_t* sizes, const std::int64_t* strides,
                   std::byte* scratch) const noexcept = 0;

  /// What `run` needs for rows of up to `columns` elements. A multiple of 64.
  virtual Dim scratch_bytes(Dim columns) const = 0;
  /// For Kernel::code. Empty if the formula is interpreted.
  virtual std::vector<const jit::Code*> code() const = 0;
};

}  // namespace shapevm::ops
