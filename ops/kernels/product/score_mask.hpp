// The mask of an attention's softmax, and the keys at the end of a row that it leaves without any weight.
#pragma once

#include "ops/kernels/product/matrix.hpp"

namespace shapevm::ops {

/// The scores' formula is the softmax of the products times `scale`, with one operand as their mask.
struct ScoreMask {
  int operand = 0;  ///< Among those of the formula's Epilogue.
  /// A float32 operand is added. A bool one puts `fill` in place of the score where it equals `hides_on`.
  bool is_added = true;
  bool hides_on = false;
  float fill = 0;
  double scale = 1;

  /// A count of keys such that, in all of these rows of the mask, each later key gets a weight of exactly 0. No product
  /// is larger in magnitude than `bound`.
  std::int64_t visible_keys(const Matrix& mask, std::int64_t rows, std::int64_t keys, double bound) const noexcept;
};

}  // namespace shapevm::ops
