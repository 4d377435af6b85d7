#include "ops/definition/storage_order.hpp"

#include <algorithm>

namespace shapevm::ops {

StorageOrder::StorageOrder(Builder& builder, Value x)
    : StorageOrder(builder, x != nullptr ? builder.kept_order(x) : std::vector<int>()) {}

StorageOrder::StorageOrder(Builder& builder, std::vector<int> order)
    : builder_(builder),
      order_(std::move(order)),
      inverse_(order_.size()),
      permutes_(!std::is_sorted(order_.begin(), order_.end())) {
  for (std::size_t i = 0; i < order_.size(); ++i) inverse_[order_[i]] = static_cast<int>(i);
}

StorageOrder StorageOrder::channels_last(Builder& builder, int rank) {
  std::vector<int> order = {0};
  for (int axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.push_back(1);
  return {builder, std::move(order)};
}

Dims StorageOrder::stored(const Dims& logical) const {
  if (!permutes_) return logical;
  Dims dims;
  for (const int axis : order_) dims.push_back(logical[axis]);
  return dims;
}

Value StorageOrder::logical(Value stored) const {
  if (!order_.empty()) builder_.keep_order(stored);
  return permutes_ ? builder_.transpose(stored, inverse_) : stored;
}

}  // namespace shapevm::ops
