// Recognizes a masked softmax between the two products of an attention.
#pragma once

#include <optional>

#include "jit/formula.hpp"
#include "ops/kernels/product/score_mask.hpp"

namespace shapevm::compiler {

/// Operand 0 of `scores` is the first product.
std::optional<ops::ScoreMask> find_softmax_mask(const Formula& scores);

}  // namespace shapevm::compiler
