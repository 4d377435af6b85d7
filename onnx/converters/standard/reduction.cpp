// Reductions, softmax and the normalizations.
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

/// `op` over the axes that the node names.
Value reduce(const Use& use, std::string_view op, Value x, bool keepdims) {
  const Integers none;
  Argument axes = use.list_or_input("axes", use.node.type == "ReduceSum" ? 13 : 18, 1);
  const bool empty_means_all = !use.flag("noop_with_empty_axes");
  if (!empty_means_all && axes.kind == Argument::Kind::value && !axes.value) axes = none;
  const bool may_be_empty = axes.value && (!axes.value.constant() || axes.value.constant().size() == 0);
  return emit(op, {x, axes}, {{"keepdims", keepdims}, {"all_if_empty", empty_means_all && may_be_empty}});
}

Value reduce(const Use& use, std::string_view op, Value x) { return reduce(use, op, x, use.flag("keepdims", true)); }

/// The input in a dtype that has square roots and logarithms.
Value real_input(const Use& use) {
  const Value x = use.input(0);
  return is_float(x.dtype()) ? widen(x) : cast(x, DType::float64);
}

Value like_input(const Use& use, Value result) { return cast(result, use.input(0).dtype()); }

Results plain_reduction(const Use& use) { return reduce(use, use.op, use.input(0)); }

Results reduce_l1(const Use& use) { return reduce(use, "reduce_sum", emit("abs", {use.input(0)})); }

Results reduce_sum_square(const Use& use) {
  const Value x = widen(use.input(0));
  return like_input(use, reduce(use, "reduce_sum", x * x));
}

Results reduce_l2(const Use& use) {
  const Value x = real_input(use);
  return like_input(use, emit("sqrt", {reduce(use, "reduce_sum", x * x)}));
}

Results reduce_log_sum(const Use& use) {
  return like_input(use, emit("log", {reduce(use, "reduce_sum", real_input(use))}));
}

Results reduce_log_sum_exp(const Use& use) {
  const Value x = real_input(use);
  const Value peak = reduce(use, "reduce_max", x, true);
  const Value shift = where(equal(emit("abs", {peak}), infinity), 0, peak);
  const Value result = emit("log", {reduce(use, "reduce_sum", emit("exp", {x - shift}), true)}) + shift;
  // A second reduction, over axes of size 1, removes them.
  return like_input(use, use.flag("keepdims", true) ? result : reduce(use, "reduce_max", result));
}

Results arg_extreme(const Use& use) {
  return emit_on_inputs(use, {{"axis", use.integer("axis", 0)},
                              {"keepdims", use.flag("keepdims", true)},
                              {"select_last", use.flag("select_last_index")}});
}

Results global_pool(const Use& use) {
  return emit(use.op, {use.input(0), axes_from(use.input(0), 2)}, {{"keepdims", true}});
}

Results softmax(const Use& use) {
  const std::int64_t axis = use.integer("axis", use.opset < 13 ? 1 : -1);
  if (use.opset >= 13 || axis == -1) return emit_on_inputs(use, {{"axis", axis}});
  // Before opset 13, all the axes from `axis` on form one row. The others stay, so that with the usual last axis
  // neither reshape changes anything and attention still fuses.
  const Value x = use.input(0);
  const Value length = extent_of(emit("flatten", {x}, {{"axis", axis}}), 1);
  const Value rows = emit(use.op, {reshape(x, concat({slice(shape_of(x), 0, 0, axis), length}))});
  return reshape(rows, shape_of(x));
}

Value mean_over(Value x, Argument axes) { return emit("reduce_mean", {x, axes}, {{"keepdims", true}}); }

Value inverse_deviation(const Use& use, Value variance) {
  return 1 / emit("sqrt", {variance + use.real("epsilon", 1e-5F)});
}

struct Standardized {
  Value values, mean, inverse_deviation;
};

Standardized standardize(const Use& use, Value x, Argument axes) {
  const Value mean = mean_over(x, axes);
  const Value centered = x - mean;
  const Value inverse = inverse_deviation(use, mean_over(centered * centered, axes));
  return {centered * inverse, mean, inverse};
}

/// The axes from the node's `axis` on. The usual last one is written as a literal.
Argument normalized_axes(const Use& use) {
  const std::int64_t axis = use.axis("axis", -1);
  if (axis == -1) return -1;
  if (axis >= 0) require(less(axis, rank_of(use.input(0))), "the axis of the normalization is out of range");
  return axes_from(use.input(0), axis);
}

Results layer_normalization(const Use& use) {
  const Standardized standard = standardize(use, widen(use.input(0)), normalized_axes(use));
  Value y = standard.values * widen(use.input(1));
  if (use.optional_input(2)) y = y + widen(use.input(2));
  const DType stash = use.dtype("stash_type", DType::float32);
  return Values{like_input(use, y), use.wants_output(1) ? cast(standard.mean, stash) : Value(),
                use.wants_output(2) ? cast(standard.inverse_deviation, stash) : Value()};
}

Results rms_normalization(const Use& use) {
  const Value x = widen(use.input(0)), scale = use.input(1);
  const Argument axes = normalized_axes(use);
  const Value inverse = inverse_deviation(use, mean_over(x * x, axes));
  return Values{cast(x * inverse * cast(scale, x.dtype()), scale.dtype()),
                use.wants_output(1) ? cast(inverse, use.dtype("stash_type", DType::float32)) : Value()};
}

/// `x * scale + bias`, where those have one value for each entry of axis 1.
Value scale_channels(Value x, Value scale, Value bias) {
  const Value scaled = x * along(scale, x, 1);
  return scaled + along(bias, x, 1);
}

/// Normalizes each of `groups` runs of channels of each image on its own.
Value normalize_groups(const Use& use, Value groups, bool scales_groups) {
  const Value x = widen(use.input(0)), scale = widen(use.input(1)), bias = widen(use.input(2));
  const Value image = extent_of(emit("flatten", {x}), 1);
  const Value rows = reshape(x, concat({extent_of(x, 0), groups, image / groups}));
  const Value standard = standardize(use, rows, -1).values;
  if (scales_groups) return like_input(use, reshape(scale_channels(standard, scale, bias), shape_of(x)));
  return like_input(use, scale_channels(reshape(standard, shape_of(x)), scale, bias));
}

Results instance_normalization(const Use& use) { return normalize_groups(use, extent_of(use.input(0), 1), true); }

Results group_normalization(const Use& use) {
  const std::int64_t count = use.integer("num_groups");
  if (count < 1) refuse("attribute 'num_groups' must be positive");
  require(equal(emit("mod", {size_of(use.input(0), 1), count}), 0), "the groups do not divide the channels");
  return normalize_groups(use, use.code.add_constant(Tensor::copy_of(DType::int64, Integers{1}, &count)),
                          use.opset < 21);
}

Results batch_normalization(const Use& use) {
  const Value x = widen(use.input(0));
  const bool is_spatial = use.flag("spatial", true);  // If not, each element of an image has parameters of its own.
  const auto spread = [&](Value parameter) { return is_spatial ? along(parameter, x, 1) : parameter; };
  const auto parameter = [&](std::size_t index) { return cast(use.input(index), x.dtype()); };
  Value mean = parameter(3), variance = parameter(4);
  Values results{Value(), use.input(3), use.input(4)};
  // Before opset 14, naming more outputs asks for training, whether they are read or not.
  const bool names_more = use.wants_output(1) || use.wants_output(2) || use.wants_output(3) || use.wants_output(4);
  if (use.opset < 14 ? names_more && !use.flag("is_test") : use.flag("training_mode")) {
    const double momentum = use.real("momentum", 0.9F);
    const auto follow = [&](std::size_t output, Value& statistic, Value current) {
      results[output] = cast(statistic * momentum + current * (1 - momentum), results[output].dtype());
      statistic = current;
    };
    const Argument axes = is_spatial ? Argument(concat({Integers{0}, axes_from(x, 2)})) : 0;
    follow(1, mean, emit("reduce_mean", {x, axes}));
    const Value centered = x - spread(mean);
    follow(2, variance, emit("reduce_mean", {centered * centered, axes}));
  }
  if (use.opset < 14) results.insert(results.end(), {like_input(use, mean), like_input(use, variance)});
  const Value scale = parameter(1) * inverse_deviation(use, variance);
  const Value shift = parameter(2) - mean * scale, scaled = x * spread(scale);
  results[0] = like_input(use, scaled + spread(shift));
  return results;
}

Results lp_normalization(const Use& use) {
  const Value x = widen(use.input(0));
  const std::int64_t p = use.integer("p", 2);
  if (p != 1 && p != 2) refuse("attribute 'p' must be 1 or 2");
  Value norm = emit("reduce_sum", {p == 1 ? emit("abs", {x}) : x * x, use.integer("axis", -1)}, {{"keepdims", true}});
  if (p == 2) norm = emit("sqrt", {norm});
  return like_input(use, x / where(equal(norm, 0), 1, norm));
}

constexpr Converter converters[] = {
    {"ArgMax", arg_extreme, "argmax"},
    {"ArgMin", arg_extreme, "argmin"},
    {"BatchNormalization", batch_normalization},
    {"GlobalAveragePool", global_pool, "reduce_mean"},
    {"GlobalMaxPool", global_pool, "reduce_max"},
    {"GroupNormalization", group_normalization},
    {"InstanceNormalization", instance_normalization},
    {"LayerNormalization", layer_normalization},
    {"LogSoftmax", softmax, "log_softmax"},
    {"LpNormalization", lp_normalization},
    {"RMSNormalization", rms_normalization},
    {"ReduceL1", reduce_l1},
    {"ReduceL2", reduce_l2},
    {"ReduceLogSum", reduce_log_sum},
    {"ReduceLogSumExp", reduce_log_sum_exp},
    {"ReduceMax", plain_reduction, "reduce_max"},
    {"ReduceMean", plain_reduction, "reduce_mean"},
    {"ReduceMin", plain_reduction, "reduce_min"},
    {"ReduceProd", plain_reduction, "reduce_prod"},
    {"ReduceSum", plain_reduction, "reduce_sum"},
    {"ReduceSumSquare", reduce_sum_square},
    {"SimplifiedLayerNormalization", rms_normalization},
    {"Softmax", softmax, "softmax"},
};

}  // namespace

std::span<const Converter> reduction_converters() { return converters; }

}  // namespace shapevm::onnx
