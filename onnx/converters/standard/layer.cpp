// Matrix products, convolution and pooling.
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

Results gemm(const Use& use) {
  const Value a = use.input(0);
  const double alpha = use.real("alpha", 1), beta = use.real("beta", 1);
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

constexpr Converter converters[] = {
    {"AveragePool", same_signature, "average_pool"},
    {"Conv", same_signature, "conv"},
    {"ConvTranspose", same_signature, "conv_transpose"},
    {"Einsum", same_signature, "einsum"},
    {"Gemm", gemm},
    {"MatMul", same_operands, "matmul"},
    {"MaxPool", same_signature, "max_pool"},
};

}  // namespace

std::span<const Converter> layer_converters() { return converters; }

}  // namespace shapevm::onnx
