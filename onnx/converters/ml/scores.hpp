// What the classifiers and regressors share: rows of features in, and labels and transformed scores out.
#pragma once

#include "onnx/converters/constants.hpp"

namespace shapevm::onnx::ml {

/// In the order of TreeEnsemble's numbers for them.
enum class Transform : std::uint8_t { none, softmax, logistic, softmax_zero, probit };

/// The node's `post_transform`, where that is a text.
Transform transform_of(const Use& use);
/// Along the last axis.
Value transformed(Value scores, Transform transform);

/// A matrix of `dtype`. A vector is one row.
Value as_rows(Value x, DType dtype = DType::float32);

/// The node's class labels.
struct Labels {
  explicit Labels(const Use& use);

  /// The label of each row's first highest score.
  Value of_highest(Value scores) const;
  /// For each row of a column, the second label if it is above `threshold`, and otherwise the first.
  Value by_threshold(Value column, double threshold) const;

  Value names;
  std::int64_t count;
};

}  // namespace shapevm::onnx::ml
