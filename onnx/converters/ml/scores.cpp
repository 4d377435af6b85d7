#include "onnx/converters/ml/scores.hpp"

#include <numbers>

namespace shapevm::onnx::ml {
namespace {

/// By Winitzki's approximation of the inverse of erf, as ONNX's reference and ONNX Runtime both compute it.
Value probit(Value p) {
  constexpr double a = 0.147;
  const Value y = p * 2 - 1;
  const Value log = emit("log", {(1 - y) * (1 + y)});
  const Value middle = log * 0.5 + 2 / (std::numbers::pi * a);
  const Value root = emit("sqrt", {emit("relu", {emit("sqrt", {middle * middle - log / a}) - middle})});
  return where(less(y, 0), 0 - root, root) * std::numbers::sqrt2;
}

}  // namespace

Transform transform_of(const Use& use) {
  const std::string_view name = use.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  if (name == "SOFTMAX") return Transform::softmax;
  if (name == "LOGISTIC") return Transform::logistic;
  if (name == "SOFTMAX_ZERO") return Transform::softmax_zero;
  return name == "PROBIT" ? Transform::probit : Transform::none;
}

Value transformed(Value scores, Transform transform) {
  switch (transform) {
    case Transform::softmax:
      return emit("softmax", {scores});
    case Transform::logistic:
      return emit("sigmoid", {scores});
    case Transform::softmax_zero:
      return emit("softmax", {where(less(emit("abs", {scores}), 1e-7), -infinity, scores)});
    case Transform::probit:
      return probit(scores);
    default:
      return scores;
  }
}

Value as_rows(Value x, DType dtype) { return emit("flatten", {cast(x, dtype)}, {{"axis", -1}}); }

Labels::Labels(const Use& use)
    : names(list_constant(use, {"classlabels_strings",
                                use.find("classlabels_ints") != nullptr ? "classlabels_ints" : "classlabels_int64s"})),
      count(names.constant().size()) {}

Value Labels::of_highest(Value scores) const { return take(names, emit("argmax", {scores})); }

Value Labels::by_threshold(Value column, double threshold) const {
  return take(names, cast(less(threshold, take(column, 0, 1)), DType::int64));
}

}  // namespace shapevm::onnx::ml
