// Plans the loop that evaluates a formula over strided operands: all elementwise work, row reductions and copies.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Every input and the one output have the same shape, of up to twice limits::rank axes. Input i is the formula's
/// operand i. Rows are the last axis. If the formula reduces rows and the output's last stride is the constant 0, each
/// row stores one value, even an empty row.
///
/// The output may be the very memory of an input that has the same strides and element size.
KernelPlan plan_loop(const KernelRequest& request, const Formula& formula);

}  // namespace shapevm::ops
