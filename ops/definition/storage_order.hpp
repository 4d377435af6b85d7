// Lets an operator work on a tensor with its axes in the order in which they are stored.
//
// A node is always dense in its own axes. One that is stored channels last is a node [n, height, width, channels],
// which the program sees through a transposing view. An operator that undoes that view on its operand, and puts it
// back on its result, moves no data for it.
#pragma once

#include <vector>

#include "ops/definition/builder.hpp"

namespace shapevm::ops {

class StorageOrder {
 public:
  /// The order that `x` keeps. If it keeps none, or is null, nothing here changes anything.
  StorageOrder(Builder& builder, Value x);
  /// Stored axis i is the program's axis `order[i]`.
  StorageOrder(Builder& builder, std::vector<int> order);
  /// [batch, spatial axes..., channels], for a program's [batch, channels, spatial axes...].
  static StorageOrder channels_last(Builder& builder, int rank);

  int logical_axis(int stored_axis) const { return permutes_ ? order_[stored_axis] : stored_axis; }
  int stored_axis(int logical_axis) const { return permutes_ ? inverse_[logical_axis] : logical_axis; }

  Dims stored(const Dims& logical) const;
  Value stored(Value logical) const { return permutes_ ? builder_.transpose(logical, order_) : logical; }
  /// The program's view of a result, whose readers will keep the order too.
  Value logical(Value stored) const;

 private:
  Builder& builder_;
  std::vector<int> order_;
  std::vector<int> inverse_;
  bool permutes_;
};

}  // namespace shapevm::ops
