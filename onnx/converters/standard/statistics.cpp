// Losses, running totals, and the other operators that sum up a tensor in a way of their own.
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

/// `scores` are logarithms of probabilities, with the classes on axis 1.
Value negative_log_likelihood(const Use& use, Value scores) {
  Value classes = cast(use.input(1), DType::int64);
  require(equal(concat({extent_of(scores, 0), slice(shape_of(scores), 0, 2, to_end)}), shape_of(classes)),
          "the targets must have the shape of the scores without their classes");
  const Value is_ignored = use.find("ignore_index") != nullptr ? equal(classes, use.integer("ignore_index")) : Value();
  const auto unless_ignored = [&](Value x) { return is_ignored ? where(is_ignored, 0, x) : x; };
  classes = unless_ignored(classes);
  const Value picked = take(emit("gather_elements", {scores, expand_dims(classes, 1)}, {{"axis", 1}}), 0, 1);
  const Value weights = use.optional_input(2) ? take(use.input(2), classes)
                                              : emit("broadcast_like", {use.code.scalar(1, scores.dtype()), classes});
  const Value losses = unless_ignored(emit("neg", {picked}) * weights);
  const std::string_view reduction = use.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const Value total = emit("reduce_sum", {losses});
  return reduction == "sum" ? total : total / emit("reduce_sum", {unless_ignored(weights)});
}

Results likelihood_loss(const Use& use) { return negative_log_likelihood(use, use.input(0)); }

Results cross_entropy_loss(const Use& use) {
  const Value scores = emit("log_softmax", {use.input(0)}, {{"axis", 1}});
  return Values{negative_log_likelihood(use, scores), scores};
}

Results mean_variance_normalization(const Use& use) {
  const Value x = use.input(0);
  // The two flags are from before opset 9.
  const Integers usual = use.flag("across_channels") ? Integers{0, 1, 2, 3} : Integers{0, 2, 3};
  const Integers& axes = use.find("axes") != nullptr ? use.integers("axes") : usual;
  const auto mean = [&](Value of) {
    return emit("reduce_mean", {of, axes.empty() ? Argument(Value()) : axes}, {{"keepdims", true}});
  };
  const Value centered = x - mean(x);
  if (!use.flag("normalize_variance", true)) return centered;
  return centered / (emit("sqrt", {mean(centered * centered)}) + use.real("epsilon", 1e-9F));
}

Value mark_largest(Value x, std::int64_t axis) {
  const Value best = emit("argmax", {x}, {{"axis", axis}, {"keepdims", true}});
  return cast(equal(along(positions(x, axis), x, axis), best), x.dtype());
}

Results hardmax(const Use& use) {
  const Value x = use.input(0);
  if (use.opset >= 13) return mark_largest(x, use.axis("axis", -1));
  return reshape(mark_largest(emit("flatten", {x}, {{"axis", use.axis("axis", 1)}}), -1), shape_of(x));
}

Results running_total(const Use& use) {
  return emit_on_inputs(use, {{"exclusive", use.flag("exclusive")}, {"reverse", use.flag("reverse")}});
}

Results log_cumsum_exp(const Use& use) { return emit("log_cumsum_exp", {use.input(0), use.integer("axis", 0)}); }

constexpr Converter converters[] = {
    {"CumProd", running_total, "cumprod"},
    {"CumSum", running_total, "cumsum"},
    {"Det", same_operands, "det"},
    {"Hardmax", hardmax},
    {"LogCumSumExp", log_cumsum_exp},
    {"MeanVarianceNormalization", mean_variance_normalization},
    {"NegativeLogLikelihoodLoss", likelihood_loss},
    {"SoftmaxCrossEntropyLoss", cross_entropy_loss},
};

}  // namespace

std::span<const Converter> statistics_converters() { return converters; }

}  // namespace shapevm::onnx
