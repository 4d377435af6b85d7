// Rows of a few elements, such as the channels of pixels, leave most lanes idle. This joins many into one.
#pragma once

#include "ops/kernels/loop/formula_loop.hpp"

namespace shapevm::ops {

inline constexpr std::int64_t longest_joined_row = 31;

/// `loop` reduces no rows and needs no scratch. Along its last two axes, each operand is dense or has a row stride of
/// 0. One that repeats a row is tiled into the scratch first.
std::shared_ptr<const FormulaLoop> with_joined_rows(std::shared_ptr<const FormulaLoop> loop, const Formula& formula,
                                                    int operands, int rank);

}  // namespace shapevm::ops
