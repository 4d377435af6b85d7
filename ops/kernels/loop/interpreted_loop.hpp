// Evaluates a formula without generated code: each term in turn, over a chunk of elements.
#pragma once

#include "jit/loop/pattern.hpp"
#include "ops/kernels/loop/formula_loop.hpp"

namespace shapevm::ops {

std::shared_ptr<const FormulaLoop> make_interpreted_loop(jit::LoopPattern pattern);

}  // namespace shapevm::ops
