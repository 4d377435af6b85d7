// Linear quantization. Casts to integers saturate, so nothing here clamps.
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

bool is_constant_scalar(Value x) { return x.constant() && x.constant().shape().empty(); }

/// A scale or zero point, shaped to broadcast against the first input.
Value spread(const Use& use, Value parameter) {
  const Value x = use.input(0);
  const std::int64_t axis = use.axis("axis", 1), block = use.integer("block_size", 0);
  if (block < 0) refuse("attribute 'block_size' is negative");
  if (is_constant_scalar(parameter)) return parameter;
  if (block > 0) return take(parameter, positions(x, axis) / block, axis);
  return along(reshape(parameter, Integers{-1}), x, axis);
}

/// A parameter that was spread as a vector of one may have added axes to `result`.
Value shaped_like_input(const Use& use, Value result) {
  const bool are_scalars =
      is_constant_scalar(use.input(1)) && (!use.optional_input(2) || is_constant_scalar(use.input(2)));
  return are_scalars ? result : reshape(result, shape_of(use.input(0)));
}

Results quantize(const Use& use) {
  const Value scale = use.input(1), zero = use.optional_input(2);
  const DType precision = use.dtype("precision", is_float(scale.dtype()) ? scale.dtype() : DType::float32);
  const Value divisor = cast(spread(use, scale), precision);
  Value y = emit("round", {widen(cast(use.input(0), precision) / divisor)});
  if (zero) y = y + cast(spread(use, zero), y.dtype());
  return shaped_like_input(use, cast(y, zero ? zero.dtype() : use.dtype("output_dtype", DType::uint8)));
}

Results dequantize(const Use& use) {
  const Value scale = use.input(1), zero = use.optional_input(2);
  Value y = cast(use.input(0), DType::float32);
  if (zero) y = y - cast(spread(use, zero), DType::float32);
  y = y * cast(spread(use, scale), DType::float32);
  return shaped_like_input(use, cast(y, use.dtype("output_dtype", scale.dtype())));
}

Results dynamic_quantize(const Use& use) {
  const Value x = use.input(0);
  const Value lowest = emit("min", {emit("reduce_min", {x}), 0});
  const Value span = emit("max", {emit("reduce_max", {x}), 0}) - lowest;
  const Value scale = where(equal(span, 0), 1, span / 255);
  const Value zero = emit("round", {clamp(0 - lowest / scale, 0, 255)});
  return Values{cast(emit("round", {x / scale}) + zero, DType::uint8), scale, cast(zero, DType::uint8)};
}

Results matmul_integer(const Use& use) {
  Value a = cast(use.input(0), DType::int32), b = cast(use.input(1), DType::int32);
  if (const Value zero = cast(use.optional_input(2), DType::int32)) {
    // A vector has one zero point for each row.
    const Value column = reshape(zero, concat({slice(shape_of(zero), 0, 0, -2), Integers{-1, 1}}));
    const Value shape = shape_of(a);
    a = reshape(a - column, shape);
  }
  if (const Value zero = cast(use.optional_input(3), DType::int32)) b = b - zero;
  return emit("matmul", {a, b});
}

constexpr Converter converters[] = {
    {"DequantizeLinear", dequantize},
    {"DynamicQuantizeLinear", dynamic_quantize},
    {"MatMulInteger", matmul_integer},
    {"QuantizeLinear", quantize},
};

}  // namespace

std::span<const Converter> quantization_converters() { return converters; }

}  // namespace shapevm::onnx
