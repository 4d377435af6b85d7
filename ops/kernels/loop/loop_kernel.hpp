// The kernel behind `plan_loop`: turns a range of work into boxes for a FormulaLoop.
#pragma once

#include "ops/kernels/loop/formula_loop.hpp"

namespace shapevm::ops {

/// Elements per unit of work. A formula that reduces rows has one row per unit instead.
inline constexpr std::int64_t loop_unit_elements = 1024;

/// The sizes and the strides follow, as FormulaLoop::run takes them.
template <typename T>
struct LoopSlots {
  T units;
};

std::shared_ptr<const Kernel> make_loop_kernel(std::shared_ptr<const FormulaLoop> loop, const Formula& formula,
                                               int operands, int rank);

}  // namespace shapevm::ops
