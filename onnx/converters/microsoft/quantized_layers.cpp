// The QLinear operators that ONNX Runtime's quantizer writes. Each is its float operator between a dequantization and a
// quantization, which fuse with it into one loop over 8-bit tensors.
#include "onnx/converters/standard/layer.hpp"

namespace shapevm::onnx::microsoft {
namespace {

Value scalar_input(const Use& use, std::size_t index) {
  return cast(reshape(use.input(index), Integers{}), DType::float32);
}

/// Input `index`, whose scale and zero point follow it.
Value real_input(const Use& use, std::size_t index) {
  const Value x = cast(use.input(index), DType::float32);
  return (use.optional_input(index + 2) ? x - scalar_input(use, index + 2) : x) * scalar_input(use, index + 1);
}

/// `y` under the scale at input `index` and the zero point after it. Without one, it has the dtype of the first input.
Value quantized(const Use& use, Value y, std::size_t index) {
  y = emit("round", {y / scalar_input(use, index)});
  const Value zero = use.optional_input(index + 1);
  return zero ? cast(y + scalar_input(use, index + 1), zero.dtype()) : cast(y, use.input(0).dtype());
}

Results unary(const Use& use) { return quantized(use, emit(use.op, {real_input(use, 0)}), 3); }

Results binary(const Use& use) {
  const Value a = real_input(use, 0);
  return quantized(use, emit(use.op, {a, real_input(use, 3)}), 6);
}

Results leaky_relu(const Use& use) {
  const Value x = real_input(use, 0);
  const Value is_negative = less(x, 0);
  return quantized(use, where(is_negative, x * use.real("alpha", 0.01F), x), 3);
}

Results choose(const Use& use) {
  const Value then = real_input(use, 1);
  return quantized(use, where(use.input(0), then, real_input(use, 4)), 7);
}

Results concatenate(const Use& use) {
  if (use.inputs.size() < 5 || use.inputs.size() % 3 != 2) refuse("each tensor needs a scale and a zero point");
  std::vector<Argument> parts;
  for (std::size_t i = 2; i < use.inputs.size(); i += 3) parts.emplace_back(quantized(use, real_input(use, i), 0));
  return emit(use.code, "concat", parts, {{"axis", use.integer("axis")}}, 1);
}

Results softmax(const Use& use) {
  const Value x = real_input(use, 0);
  const std::int64_t axis = use.integer("axis", -1);
  if (use.integer("opset") >= 13 || axis == -1) return quantized(use, emit("softmax", {x}, {{"axis", axis}}), 3);
  // Before opset 13, all the axes from `axis` on form one row.
  const Value rows = emit("softmax", {emit("flatten", {x}, {{"axis", axis}})});
  return quantized(use, reshape(rows, shape_of(x)), 3);
}

Results average_pool(const Use& use) {
  const Value x = real_input(use, 0);
  if (!use.flag("channels_last")) return quantized(use, emit_window(use, "average_pool", {x}), 3);
  const std::int64_t last = std::ssize(use.integers("kernel_shape")) + 1;
  Integers there = {0, last};
  Integers back = {0};
  for (std::int64_t axis = 1; axis < last; ++axis) {
    there.push_back(axis);
    back.push_back(axis + 1);
  }
  back.push_back(1);
  return quantized(use, transpose(emit_window(use, "average_pool", {transpose(x, there)}), back), 3);
}

Results global_average_pool(const Use& use) {
  const Value x = real_input(use, 0);
  const Value axes = use.flag("channels_last") ? slice(axes_from(x, 1), 0, 0, -1) : axes_from(x, 2);
  return quantized(use, emit("reduce_mean", {x, axes}, {{"keepdims", true}}), 3);
}

constexpr Converter converters[] = {
    {"QLinearAdd", binary, "add"},
    {"QLinearAveragePool", average_pool},
    {"QLinearConcat", concatenate},
    {"QLinearGlobalAveragePool", global_average_pool},
    {"QLinearLeakyRelu", leaky_relu},
    {"QLinearMul", binary, "mul"},
    {"QLinearSigmoid", unary, "sigmoid"},
    {"QLinearSoftmax", softmax},
    {"QLinearWhere", choose},
};

}  // namespace

std::span<const Converter> quantized_layer_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
