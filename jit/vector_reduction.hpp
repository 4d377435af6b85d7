// The vector form of a row reduction: lanes accumulate apart, and are combined at the end of the row.
#pragma once

#include <vector>

#include "jit/vector_terms.hpp"

namespace shapevm::jit {

class VectorReduction {
 public:
  explicit VectorReduction(const Term& term);

  /// How many of the emitter's accumulators it uses.
  int accumulators() const { return tracks_nan_ ? 2 : 1; }
  int lane_bytes() const { return is_wide(computed_) ? 8 : 4; }

  void start(VectorBlock& block) const;
  /// Appends the term's argument to `parts`, in the form that `accumulate` takes. `masks`, if set, marks the lanes
  /// that count.
  void prepare(VectorBlock& block, Lanes value, Lanes masks, std::vector<Vec>& parts) const;
  void accumulate(VectorBlock& block, std::vector<Vec> parts) const;
  /// The result, in every lane.
  Lanes finish(VectorBlock& block) const;

  /// A float sum must `flush` its accumulator into float64 totals now and then, or its error would grow with the row.
  /// The totals are vectors at two offsets in the frame.
  bool needs_totals() const { return combine_ == Primitive::add && is_float(computed_); }
  void flush(VectorBlock& block, const int totals[2]) const;
  /// Moves the totals back into the accumulator, and leaves them 0.
  void collect(VectorBlock& block, const int totals[2]) const;

 private:
  Vec identity(VectorBlock& block) const;
  Vec combine(VectorBlock& block, Vec a, Vec b) const;
  Lanes with_totals(VectorBlock& block, const int totals[2]) const;

  Primitive combine_;
  DType dtype_;
  DType computed_;
  /// The minimum and maximum instructions drop NaN, so a second accumulator records whether there was any.
  bool tracks_nan_;
};

}  // namespace shapevm::jit
