// Linear quantization. Casts to integers of 8 bits and more saturate.
#include "onnx/converters/standard/quantization.hpp"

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

/// A tiny float may overflow instead, unless `saturate`.
Value saturated(Value x, DType dtype, bool saturate) {
  if (is_tiny_float(dtype)) return emit("cast", {x}, {{"dtype", std::string(name_of(dtype))}, {"saturate", saturate}});
  if (!is_tiny_integer(dtype)) return cast(x, dtype);
  const int count = 1 << traits_of(dtype).bits;
  const bool is_signed = family_of(dtype) == DTypeFamily::tiny_signed;
  const int lowest = is_signed ? -count / 2 : 0;
  // Bytes stand for the tiny integers, so that a DequantizeLinear after this joins the same loop.
  Value bytes = cast(clamp(x, lowest, lowest + count - 1), is_signed ? DType::int8 : DType::uint8);
  bytes.stands_for = dtype;
  return bytes;
}

Results quantize(const Use& use) {
  const Value scale = use.input(1), zero = use.optional_input(2);
  const DType precision = use.dtype("precision", is_float(scale.dtype()) ? scale.dtype() : DType::float32);
  const Value divisor = cast(spread(use, scale), precision);
  const DType dtype = zero ? zero.dtype() : use.dtype("output_dtype", DType::uint8);
  Value y = widen(cast(use.input(0), precision) / divisor);
  if (!is_tiny_float(dtype)) y = emit("round", {y});
  if (zero) y = y + cast(spread(use, zero), y.dtype());
  return shaped_like_input(use, saturated(y, dtype, use.flag("saturate", true)));
}

Results dequantize(const Use& use) {
  const std::int64_t block = use.integer("block_size", 0);
  const auto parameter = [&](Value given) {
    return !given || block != 0 || is_constant_scalar(given) ? given : reshape(given, Integers{-1});
  };
  const Value scale = use.input(1);
  const Value y = emit_as_held("dequantize", {use.input(0), parameter(scale), parameter(use.optional_input(2))},
                               {{"axis", use.axis("axis", 1)}, {"block_size", block}});
  return cast(y, use.dtype("output_dtype", is_float(scale.dtype()) ? scale.dtype() : DType::float32));
}

Results dynamic_quantize(const Use& use) { return emit_many("dynamic_quantize", {use.input(0)}, 3); }

/// A vector has a value for each row.
Value for_rows(Value parameter) {
  return reshape(parameter, concat({slice(shape_of(parameter), 0, 0, -2), Integers{-1, 1}}));
}

Value centred_product(Value a, Value a_zero, Value b, Value b_zero, DType dtype) {
  a = cast(a, dtype);
  b = cast(b, dtype);
  if (a_zero) {
    const Value shape = shape_of(a);
    a = reshape(a - for_rows(cast(a_zero, dtype)), shape);
  }
  return emit("matmul", {a, b_zero ? b - cast(b_zero, dtype) : b});
}

Results matmul_integer(const Use& use) {
  return integer_product(use.input(0), use.optional_input(2), use.input(1), use.optional_input(3));
}

Results quantized_matmul(const Use& use) {
  const Value a = use.input(0), b = use.input(3), zero = use.input(7);
  const bool are_integers = is_integer(a.dtype()) && is_integer(b.dtype());
  const Value sums = centred_product(a, use.input(2), b, use.input(5), are_integers ? DType::int32 : DType::float32);
  const Value scale = for_rows(widen(use.input(1))) * widen(use.input(4)) / for_rows(widen(use.input(6)));
  const Value y = reshape(cast(sums, DType::float32) * scale, shape_of(sums));
  return cast((is_integer(zero.dtype()) ? emit("round", {y}) : y) + cast(zero, DType::float32), zero.dtype());
}

constexpr Converter converters[] = {
    {"DequantizeLinear", dequantize},  {"DynamicQuantizeLinear", dynamic_quantize},
    {"MatMulInteger", matmul_integer}, {"QLinearMatMul", quantized_matmul},
    {"QuantizeLinear", quantize},
};

}  // namespace

Value integer_product(Value a, Value a_zero, Value b, Value b_zero) {
  return centred_product(a, a_zero, b, b_zero, DType::int32);
}

std::span<const Converter> quantization_converters() { return converters; }

}  // namespace shapevm::onnx
