// Arithmetic, comparisons, casts and activations.
#include "onnx/converter.hpp"
#include "onnx/converters/standard/activations.hpp"

namespace shapevm::onnx {
namespace {

/// Converter::op between all the inputs, from the left.
Value fold_inputs(const Use& use, Value (*prepare)(Value)) {
  Value result = prepare(use.input(0));
  for (const Value next : use.inputs_from(1)) result = emit(use.op, {result, prepare(next)});
  return result;
}

Value with_more_axes(Value x, Value count) { return emit("expand_dims", {x, emit("range", {0 - count, 0})}); }

/// Until opset 7, the attribute `axis` says where the axes of the second input begin among those of the first.
Results binary(const Use& use) {
  if (use.find("axis") == nullptr || !use.flag("broadcast")) return same_operands(use);
  const Value a = use.input(0), b = use.input(1);
  const std::int64_t axis = use.axis("axis", 0);
  const Value after = axis < 0 ? -axis - rank_of(b) : rank_of(a) - axis - rank_of(b);
  return emit(use.op, {a, with_more_axes(b, after)});
}

Results extreme(const Use& use) {
  return fold_inputs(use, [](Value x) { return x; });
}

Results sum(const Use& use) { return cast(fold_inputs(use, widen), use.input(0).dtype()); }

Results mean(const Use& use) {
  return cast(fold_inputs(use, widen) / static_cast<std::int64_t>(use.inputs.size()), use.input(0).dtype());
}

Results mod(const Use& use) { return emit_on_inputs(use, {{"fmod", use.flag("fmod")}}); }

Results bit_shift(const Use& use) {
  use.attribute("direction");
  const bool is_left = use.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return emit(is_left ? "shift_left" : "shift_right", {use.input(0), use.input(1)});
}

Results clip(const Use& use) {
  Value x = use.input(0);
  if (use.opset < 11) {
    constexpr double largest = std::numeric_limits<float>::max();
    return cast(clamp(widen(x), use.real("min", -largest), use.real("max", largest)), x.dtype());
  }
  if (use.optional_input(1)) x = emit("max", {x, use.input(1)});
  return use.optional_input(2) ? emit("min", {x, use.input(2)}) : x;
}

Results is_inf(const Use& use) {
  const Value x = widen(use.input(0));
  const bool negative = use.flag("detect_negative", true), positive = use.flag("detect_positive", true);
  if (negative && positive) return equal(emit("abs", {x}), infinity);
  if (negative || positive) return equal(x, positive ? infinity : -infinity);
  return less(infinity, x);
}

Results erf(const Use& use) {
  const Value x = use.input(0);  // Integers were allowed until opset 13.
  return cast(emit("erf", {is_float(x.dtype()) ? x : cast(x, DType::float64)}), x.dtype());
}

Results dropout(const Use& use) {
  const Value x = use.input(0), ratio = use.optional_input(1), training = use.optional_input(2);
  if (training && !is_always(training, false)) {
    const Value chance = where(training, ratio ? cast(ratio, DType::float32) : use.code.scalar(0.5, DType::float32), 0);
    require(both(emit("less_equal", {0, chance}), less(chance, 1)), "the ratio of Dropout must be from 0 to below 1");
    const Value noise = emit("random_uniform", {shape_of(x)}, {{"seed", use.forward("seed")}});
    const Value is_kept = emit("less_equal", {chance, noise});
    return Values{where(is_kept, x / cast(1 - chance, x.dtype()), 0), is_kept};
  }
  if (!use.wants_output(1)) return x;
  return Values{x, emit("broadcast_like", {use.code.scalar(1, use.opset < 10 ? x.dtype() : DType::boolean), x})};
}

Results prelu(const Use& use) {
  const Value x = use.input(0), slope = use.input(1);
  if (use.opset >= 7) return leaky_relu(x, slope);
  // Until then, a vector has one slope for each channel.
  return leaky_relu(x, with_more_axes(slope, where(equal(rank_of(slope), 1), rank_of(x) - 2, 0)));
}

Results shrink(const Use& use) {
  const Value given = use.input(0), x = is_float(given.dtype()) ? given : cast(given, DType::float64);
  const double threshold = use.real("lambd", 0.5), bias = use.real("bias", 0);
  return cast(where(less(x, -threshold), x + bias, where(less(threshold, x), x - bias, 0)), given.dtype());
}

/// A formula of the first input, times the second.
template <Value (*formula)(const Use&, Value)>
Results gated(const Use& use) {
  const Value gate = use.input(0), value = use.input(1);
  require(both(equal(rank_of(gate), rank_of(value)), equal(shape_of(gate), shape_of(value))),
          "the gate and the value must have one shape");
  return formula(use, gate) * value;
}

/// exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), which cancels nothing. Halving would round a subnormal number.
Value expm1_formula(const Use&, Value x) {
  return where(less(emit("abs", {x}), 1e-30), x, emit("tanh", {x * 0.5}) * (emit("exp", {x}) + 1));
}

/// A formula of the first input that rounds to its dtype only at the end.
template <Value (*formula)(const Use&, Value)>
Results widened(const Use& use) {
  return cast(formula(use, widen(use.input(0))), use.input(0).dtype());
}

Value celu_formula(const Use& use, Value x) {
  const double alpha = use.real("alpha", 1);
  return where(less(x, 0), (emit("exp", {x / alpha}) - 1) * alpha, x);
}

Value gelu_formula(const Use& use, Value x) {
  return use.choice("approximate", {"none", "tanh"}) == "tanh" ? tanh_gelu(x) : gelu(x);
}

Value selu_formula(const Use& use, Value x) {
  return elu(x, use.real("alpha", 1.67326319217681884765625)) * use.real("gamma", 1.05070102214813232421875);
}

Value elu_formula(const Use& use, Value x) { return elu(x, use.real("alpha", 1)); }
Value hard_sigmoid_formula(const Use& use, Value x) {
  return hard_sigmoid(x, use.real("alpha", 0.2F), use.real("beta", 0.5));
}
Value hard_swish_formula(const Use&, Value x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }
Value leaky_relu_formula(const Use& use, Value x) { return leaky_relu(x, use.real("alpha", 0.01F)); }
Value mish_formula(const Use&, Value x) { return x * emit("tanh", {softplus(x)}); }
Value reciprocal_formula(const Use&, Value x) { return 1 / x; }
Value softplus_formula(const Use&, Value x) { return softplus(x); }
Value softsign_formula(const Use&, Value x) { return softsign(x); }
Value swish_formula(const Use& use, Value x) { return x * emit("sigmoid", {x * use.real("alpha", 1)}); }
Value thresholded_relu_formula(const Use& use, Value x) { return thresholded_relu(x, use.real("alpha", 1)); }

constexpr Converter converters[] = {
    {"Abs", same_operands, "abs"},
    {"Acos", same_operands, "acos"},
    {"Acosh", same_operands, "acosh"},
    {"Add", binary, "add"},
    {"And", binary, "and"},
    {"Asin", same_operands, "asin"},
    {"Asinh", same_operands, "asinh"},
    {"Atan", same_operands, "atan"},
    {"Atanh", same_operands, "atanh"},
    {"BitShift", bit_shift},
    {"BitwiseAnd", same_operands, "bitwise_and"},
    {"BitwiseNot", same_operands, "bitwise_not"},
    {"BitwiseOr", same_operands, "bitwise_or"},
    {"BitwiseXor", same_operands, "bitwise_xor"},
    {"Ceil", same_operands, "ceil"},
    {"Celu", widened<celu_formula>},
    {"Clip", clip},
    {"Cos", same_operands, "cos"},
    {"Cosh", same_operands, "cosh"},
    {"Div", binary, "div"},
    {"Dropout", dropout},
    {"Elu", widened<elu_formula>},
    {"Equal", binary, "equal"},
    {"Erf", erf},
    {"Exp", same_operands, "exp"},
    {"Expm1", widened<expm1_formula>},
    {"Floor", same_operands, "floor"},
    {"GeGLU", gated<gelu_formula>},
    {"Gelu", widened<gelu_formula>},
    {"Greater", binary, "greater"},
    {"GreaterOrEqual", same_operands, "greater_equal"},
    {"HardSigmoid", widened<hard_sigmoid_formula>},
    {"HardSwish", widened<hard_swish_formula>},
    {"IsInf", is_inf},
    {"IsNaN", same_operands, "is_nan"},
    {"LeakyRelu", widened<leaky_relu_formula>},
    {"Less", binary, "less"},
    {"LessOrEqual", same_operands, "less_equal"},
    {"Log", same_operands, "log"},
    {"Log1p", same_operands, "log1p"},
    {"Max", extreme, "max"},
    {"Mean", mean, "add"},
    {"Min", extreme, "min"},
    {"Mish", widened<mish_formula>},
    {"Mod", mod, "mod"},
    {"Mul", binary, "mul"},
    {"Neg", same_operands, "neg"},
    {"Not", same_operands, "not"},
    {"Or", binary, "or"},
    {"PRelu", prelu},
    {"Pow", binary, "pow"},
    {"Reciprocal", widened<reciprocal_formula>},
    {"Relu", same_operands, "relu"},
    {"Round", same_operands, "round"},
    {"Selu", widened<selu_formula>},
    {"Shrink", shrink},
    {"Sigmoid", same_operands, "sigmoid"},
    {"Sign", same_operands, "sign"},
    {"Sin", same_operands, "sin"},
    {"Sinh", same_operands, "sinh"},
    {"Softplus", widened<softplus_formula>},
    {"Softsign", widened<softsign_formula>},
    {"Sqrt", same_operands, "sqrt"},
    {"Sub", binary, "sub"},
    {"Sum", sum, "add"},
    {"SwiGLU", gated<swish_formula>},
    {"Swish", widened<swish_formula>},
    {"Tan", same_operands, "tan"},
    {"Tanh", same_operands, "tanh"},
    {"ThresholdedRelu", widened<thresholded_relu_formula>},
    {"Where", same_operands, "where"},
    {"Xor", binary, "xor"},
};

}  // namespace

std::span<const Converter> elementwise_converters() { return converters; }

}  // namespace shapevm::onnx
