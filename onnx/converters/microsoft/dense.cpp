// Products and activations that ONNX Runtime's optimizer has fused.
#include "onnx/converter.hpp"
#include "onnx/converters/standard/activations.hpp"

namespace shapevm::onnx::microsoft {
namespace {

/// A formula of the first input plus the second, if there is one.
template <Value (*formula)(Value)>
Results biased(const Use& use) {
  const Value x = widen(use.input(0)), bias = widen(use.optional_input(1));
  return cast(formula(bias ? x + bias : x), use.input(0).dtype());
}

Results quick_gelu(const Use& use) {
  const Value x = widen(use.input(0));
  const double alpha = use.real("alpha", 1.702F);
  return cast(x * emit("sigmoid", {alpha == 1 ? x : x * alpha}), use.input(0).dtype());
}

Results fused_matmul(const Use& use) {
  const auto factor = [&](std::size_t index, const char* batch_flag) {
    const Value x = widen(use.input(index));
    return use.flag(batch_flag) ? emit("move_axis", {x}, {{"source", 0}, {"destination", -2}}) : x;
  };
  const Value a = factor(0, "transBatchA"), b = factor(1, "transBatchB");
  const Value y = emit("matmul", {a, b}, {{"transpose_a", use.flag("transA")}, {"transpose_b", use.flag("transB")}});
  const double alpha = use.real("alpha", 1);
  return cast(alpha == 1 ? y : y * alpha, use.input(0).dtype());
}

constexpr Converter converters[] = {
    {"BiasGelu", biased<gelu>}, {"FastGelu", biased<tanh_gelu>}, {"FusedMatMul", fused_matmul},
    {"Gelu", biased<gelu>},     {"QuickGelu", quick_gelu},
};

}  // namespace

std::span<const Converter> dense_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
