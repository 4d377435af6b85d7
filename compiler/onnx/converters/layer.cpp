// Matrix products, convolution and pooling.
#include "compiler/onnx/converter.hpp"

namespace shapevm::compiler::onnx {
namespace {

Setting same(const Use& use, const char* name) { return {name, use.forward(name)}; }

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

Results einsum(const Use& use) { return emit_on_inputs(use, {same(use, "equation")}); }

Results conv(const Use& use) {
  return emit_on_inputs(use, {same(use, "auto_pad"), same(use, "dilations"), same(use, "group"), same(use, "pads"),
                              same(use, "strides"), same(use, "output_padding"), same(use, "output_shape")});
}

Results pool(const Use& use) {
  const auto flag = [&](const char* name) { return Setting{name, use.flag(name) ? Attribute(true) : Attribute()}; };
  return emit_on_inputs(
      use,
      {same(use, "kernel_shape"), same(use, "auto_pad"), same(use, "dilations"), same(use, "pads"),
       same(use, "strides"), same(use, "storage_order"), flag("ceil_mode"), flag("count_include_pad")},
      use.wants_output(1) ? 2 : 1);
}

constexpr Converter converters[] = {
    {"AveragePool", pool, "average_pool"}, {"Conv", conv, "conv"}, {"ConvTranspose", conv, "conv_transpose"},
    {"Einsum", einsum, "einsum"},          {"Gemm", gemm},         {"MatMul", same_operands, "matmul"},
    {"MaxPool", pool, "max_pool"},
};

}  // namespace

std::span<const Converter> layer_converters() { return converters; }

}  // namespace shapevm::compiler::onnx
