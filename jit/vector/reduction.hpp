// The vector form of a row reduction: lanes accumulate apart, and are combined at the end of the row.
#pragma once

#include <vector>

#include "jit/vector/terms.hpp"

namespace shapevm::jit {

/// Row i of a group accumulates in register i.
class VectorReduction {
 public:
  explicit VectorReduction(const Term& term);

  int lane_bytes() const { return is_wide(computed_) ? 8 : 4; }

  void start(VectorBlock& block, int row) const;
  /// Appends the term's argument to `parts`, in the form that `accumulate` takes. `masks`, if set, marks the lanes
  /// that count.
  void prepare(VectorBlock& block, Lanes value, Lanes masks, std::vector<Vec>& parts) const;
  void accumulate(VectorBlock& block, std::vector<Vec> parts, int row) const;
  /// The result of one row in every lane, or those of a group of rows, repeated across the lanes.
  Lanes finish(VectorBlock& block, int rows) const;

  /// A float sum must `flush` its accumulator into float64 totals now and then, or its error would grow with the row.
  /// The totals are vectors at two offsets in the frame.
  bool needs_totals() const { return combine_ == Primitive::add && is_float(computed_); }
  void flush(VectorBlock& block, const int totals[2]) const;
  /// Moves the totals back into the accumulator, and leaves them 0.
  void collect(VectorBlock& block, const int totals[2]) const;

 private:
  Vec identity(VectorBlock& block) const;
  /// For a float minimum or maximum, this gives `b` if either is NaN.
  Vec combine_numbers(VectorBlock& block, Vec a, Vec b) const;
  Vec combine(VectorBlock& block, Vec a, Vec b) const;
  Vec either_is_nan(VectorBlock& block, Vec a, Vec b) const;
  Lanes with_totals(VectorBlock& block, const int totals[2]) const;

  Primitive reduction_;
  Primitive combine_;
  DType dtype_;
  DType computed_;
  /// The minimum and maximum instructions may drop a NaN. A true condition is a NaN too, so an `or` puts one back.
  bool drops_nan_;
};

}  // namespace shapevm::jit
