// Matrix products, convolution and pooling.
#include "onnx/converters/standard/layer.hpp"

namespace shapevm::onnx {
namespace {

Results gemm(const Use& use) {
  const Value a = use.input(0);
  const double alpha = use.real("alpha", 1), beta = use.real("beta", 1);
  require(equal(rank_of(use.input(1)), 2), "Gemm needs a matrix as its second input");
  if (use.opset < 29) require(equal(rank_of(a), 2), "before opset 29, Gemm needs a matrix as its first input");
  const bool scales_integers = !is_float(a.dtype()) && (alpha != 1 || beta != 1);
  const auto scaled = [&](Value x, double factor) {
    x = scales_integers ? cast(x, DType::float64) : widen(x);
    return factor == 1 ? x : x * factor;
  };
  Value y = scaled(emit("matmul", {widen(a), widen(use.input(1))},
                        {{"transpose_a", use.flag("transA")}, {"transpose_b", use.flag("transB")}}),
                   alpha);
  if (use.optional_input(2) && beta != 0) y = y + scaled(use.input(2), beta);
  return cast(y, a.dtype());
}

/// For an operator that has ONNX's own attributes.
Results same_signature(const Use& use) {
  return emit_unchanged(use, *ops::find_operator(use.op), use.wants_output(1) ? 2 : 1);
}

Results quantized_conv(const Use& use) {
  Value sums = emit_window(use, "conv_integer", {use.input(0), use.input(3), use.input(2), use.input(5)});
  if (const Value bias = use.optional_input(8)) sums = sums + along(bias, sums, 1);
  const Value scale = reshape(use.input(1) * use.input(4) / use.input(6), Integers{-1});
  const Value zero = reshape(use.input(7), Integers{});
  const Value steps = emit("round", {cast(sums, DType::float32) * along(scale, sums, 1)});
  return cast(steps + cast(zero, DType::float32), zero.dtype());
}

constexpr Converter converters[] = {
    {"AveragePool", same_signature, "average_pool"},
    {"Conv", same_signature, "conv"},
    {"ConvInteger", same_signature, "conv_integer"},
    {"ConvTranspose", same_signature, "conv_transpose"},
    {"Einsum", same_signature, "einsum"},
    {"Gemm", gemm},
    {"MatMul", same_operands, "matmul"},
    {"MaxPool", same_signature, "max_pool"},
    {"QLinearConv", quantized_conv},
};

}  // namespace

Value emit_window(const Use& use, std::string_view name, Arguments args) {
  const ops::Operator& op = *ops::find_operator(name);
  Attributes attrs;
  for (const ops::AttributeSpec& spec : op.attributes) {
    if (Attribute value = use.forward(spec.name); value.present()) attrs.entries.emplace_back(spec.name, value);
  }
  return use.code.emit(op, args, std::move(attrs), 1)[0];
}

std::span<const Converter> layer_converters() { return converters; }

}  // namespace shapevm::onnx
