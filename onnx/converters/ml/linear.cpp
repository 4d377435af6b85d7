// Linear models and support vector machines.
#include <algorithm>

#include "core/text.hpp"
#include "onnx/converters/ml/scores.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx::ml {
namespace {

using std::int64_t;

constexpr int64_t most_paired_classes = 2048;

/// The list of an attribute as a matrix of that many rows.
Value matrix_of(const Use& use, std::string_view name, int64_t rows) {
  const std::vector<double>& numbers = use.reals(name);
  if (rows < 1 || numbers.empty() || std::ssize(numbers) % rows != 0) {
    refuse(cat({"the ", numbers.size(), " numbers of attribute ", quote(name), " do not fill ", rows, " rows"}));
  }
  const std::vector<float> narrowed(numbers.begin(), numbers.end());
  return use.code.add_constant(Tensor::copy_of(DType::float32, {rows, std::ssize(numbers) / rows}, narrowed.data()));
}

/// The first `count` numbers of an attribute.
Value vector_of(const Use& use, std::string_view name, int64_t count) {
  const std::span<const double> numbers = use.reals(name);
  if (std::ssize(numbers) < count)
    refuse(cat({"attribute ", quote(name), " needs ", count, " numbers, not ", numbers.size()}));
  return reals_constant(use.code, numbers.first(static_cast<std::size_t>(count)));
}

Value times_rows(Value x, Value rows) { return emit("matmul", {x, rows}, {{"transpose_b", true}}); }

Value linear_scores(const Use& use, int64_t outputs) {
  const Value scores = times_rows(as_rows(use.input(0)), matrix_of(use, "coefficients", outputs));
  return use.reals("intercepts").empty() ? scores : scores + vector_of(use, "intercepts", outputs);
}

Results linear_regressor(const Use& use) {
  return transformed(linear_scores(use, use.integer("targets", 1)), transform_of(use));
}

Results linear_classifier(const Use& use) {
  const Labels labels(use);
  const int64_t outputs = use.reals("intercepts").empty() ? labels.count : std::ssize(use.reals("intercepts"));
  const Transform transform = transform_of(use);
  const Value scores = linear_scores(use, outputs);
  if (outputs == 1 && labels.count == 2) {
    const Value other = transform == Transform::none || transform == Transform::probit ? 1 - scores : 0 - scores;
    return Values{labels.by_threshold(scores, 0), transformed(concat({other, scores}, 1), transform)};
  }
  if (outputs != labels.count) refuse(cat({"it has ", outputs, " intercepts for ", labels.count, " classes"}));
  return Values{labels.of_highest(scores), transformed(scores, transform)};
}

/// The kernel function of each row with each support vector.
Value similarities(const Use& use, int64_t count) {
  const std::string_view kind = use.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  std::vector<double> parameters = use.reals("kernel_params");
  parameters.resize(3);
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  const Value x = as_rows(use.input(0)), vectors = matrix_of(use, "support_vectors", count);
  if (kind == "RBF") {
    // The terms of a squared distance cancel, so they need float64.
    const Value a = cast(x, DType::float64), b = cast(vectors, DType::float64);
    const Value squares = emit("reduce_sum", {a * a, -1}, {{"keepdims", true}}) + emit("reduce_sum", {b * b, -1});
    return emit("exp", {cast(emit("relu", {squares - times_rows(a, b) * 2}), DType::float32) * -gamma});
  }
  const Value products = times_rows(x, vectors);
  if (kind == "LINEAR") return products;
  const Value scaled = products * gamma + offset;
  return kind == "POLY" ? emit("pow", {scaled, degree}) : emit("tanh", {scaled});
}

Results svm_regressor(const Use& use) {
  const int64_t count = use.integer("n_supports", 0);
  const Value x = count > 0 ? similarities(use, count) : as_rows(use.input(0));
  const Value y = times_rows(x, matrix_of(use, "coefficients", 1)) + vector_of(use, "rho", 1);
  return use.flag("one_class") ? where(less(0, y), use.code.scalar(1, DType::float32), -1)
                               : transformed(y, transform_of(use));
}

/// The decision for each pair (i, j) of classes with i < j, in that order. A positive one is for i.
Value pair_decisions(const Use& use, int64_t classes) {
  const Integers& counts = use.integers("vectors_per_class");
  if (std::ssize(counts) != classes)
    refuse(cat({"'vectors_per_class' has ", counts.size(), " entries for ", classes, " classes"}));
  Integers starts{0};
  for (const int64_t count : counts) {
    if (count < 0 || count > std::ssize(use.reals("support_vectors")))
      refuse(cat({"a class cannot have ", count, " vectors"}));
    starts.push_back(starts.back() + count);
  }
  const Value kernel = similarities(use, starts.back()), coefficients = matrix_of(use, "coefficients", classes - 1);
  if (coefficients.constant().shape()[1] != starts.back())
    refuse("it needs a coefficient for each vector and each other class");
  // Column i * (classes - 1) + k is what the vectors of class i say against the kth other class.
  std::vector<Argument> parts;
  Integers firsts, seconds;
  for (int64_t i = 0; i < classes; ++i) {
    parts.emplace_back(
        times_rows(slice(kernel, 1, starts[i], starts[i + 1]), slice(coefficients, 1, starts[i], starts[i + 1])));
    for (int64_t j = i + 1; j < classes; ++j) {
      firsts.push_back(i * (classes - 1) + j - 1);
      seconds.push_back(j * (classes - 1) + i);
    }
  }
  const Value all = emit(use.code, "concat", parts, {{"axis", 1}}, 1)[0];
  const Value sums = take(all, integers_constant(use.code, firsts), 1);
  return sums + take(all, integers_constant(use.code, seconds), 1) + vector_of(use, "rho", std::ssize(firsts));
}

/// How many of its pairs each class wins.
Value votes(Value decisions, int64_t classes) {
  Integers firsts, seconds;
  for (int64_t i = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      firsts.push_back(i);
      seconds.push_back(j);
    }
  }
  Body& code = *decisions.code;
  const Value winners = where(less(0, decisions), integers_constant(code, firsts), integers_constant(code, seconds));
  const Value none =
      emit("broadcast_to", {code.scalar(0, DType::int32), concat({extent_of(decisions, 0), Integers{classes}})});
  const Value ones = emit("broadcast_like", {code.scalar(1, DType::int32), winners});
  return emit("scatter_elements", {none, winners, ones}, {{"axis", 1}, {"reduction", "add"}});
}

Results svm_classifier(const Use& use) {
  const Labels labels(use);
  const Transform transform = transform_of(use);
  if (std::ranges::all_of(use.integers("vectors_per_class"), [](int64_t count) { return count == 0; })) {
    const Value scores =
        times_rows(as_rows(use.input(0)), matrix_of(use, "coefficients", labels.count)) + vector_of(use, "rho", 1);
    return Values{labels.of_highest(scores), transformed(scores, transform)};
  }
  if (labels.count > most_paired_classes) {
    throw Error(ErrorCode::limit, cat({labels.count, " classes are above the limit of ", most_paired_classes}));
  }
  const Value decisions = pair_decisions(use, labels.count);
  Value scores = decisions;
  if (!use.reals("prob_a").empty()) {
    constexpr double least = 1e-7;
    const int64_t pairs = labels.count * (labels.count - 1) / 2;
    const Value odds = decisions * vector_of(use, "prob_a", pairs) + vector_of(use, "prob_b", pairs);
    scores =
        emit("pairwise_coupling", {clamp(emit("sigmoid", {0 - odds}), least, 1 - least)}, {{"classes", labels.count}});
  } else if (labels.count == 2) {
    scores = concat({0 - decisions, decisions}, 1);
  }
  return Values{labels.of_highest(votes(decisions, labels.count)), transformed(scores, transform)};
}

constexpr Converter converters[] = {
    {"LinearClassifier", linear_classifier},
    {"LinearRegressor", linear_regressor},
    {"SVMClassifier", svm_classifier},
    {"SVMRegressor", svm_regressor},
};

}  // namespace

std::span<const Converter> linear_converters() { return converters; }

}  // namespace shapevm::onnx::ml
