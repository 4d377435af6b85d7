// The integer products that ONNX Runtime's quantizer fuses with their scales, and the layers built on them.
#include "onnx/converters/microsoft/attention.hpp"
#include "onnx/converters/standard/quantization.hpp"
#include "onnx/converters/standard/recurrent.hpp"

namespace shapevm::onnx::microsoft {
namespace {

/// Integers that stand for `(values - zero) * scale`. The zero point may be omitted.
struct Quantized {
  Value values, scale, zero;
};

Quantized quantized_now(Value x) {
  const Values parts = emit_many("dynamic_quantize", {widen(x)}, 3);
  return {parts[0], parts[1], parts[2]};
}

/// In float32. `bias` may be omitted.
Value real_product(const Quantized& a, const Quantized& b, Value bias = {}) {
  const Value sums = cast(integer_product(a.values, a.zero, b.values, b.zero), DType::float32);
  const Value y = sums * (widen(a.scale) * widen(b.scale));
  return bias ? y + widen(bias) : y;
}

Results dynamic_quantize_matmul(const Use& use) {
  return real_product(quantized_now(use.input(0)), {use.input(1), use.input(2), use.optional_input(3)},
                      use.optional_input(4));
}

Results matmul_integer_to_float(const Use& use) {
  return cast(real_product({use.input(0), use.input(2), use.optional_input(4)},
                           {use.input(1), use.input(3), use.optional_input(5)}, use.optional_input(6)),
              use.input(2).dtype());
}

Results quantized_gemm(const Use& use) {
  const auto factor = [&](std::size_t index, const char* flag) {
    return use.flag(flag) ? transpose(use.input(index), {1, 0}) : use.input(index);
  };
  Value sums = integer_product(factor(0, "transA"), use.optional_input(2), factor(3, "transB"), use.optional_input(5));
  if (use.optional_input(6)) sums = sums + use.input(6);
  const Value scale = use.input(1) * use.input(4) * use.real("alpha", 1);
  if (!use.optional_input(7)) return cast(sums, DType::float32) * scale;
  const Value zero = use.input(8);
  const Value steps = emit("round", {cast(sums, DType::float32) * (scale / use.input(7))});
  return cast(steps + cast(zero, DType::float32), zero.dtype());
}

Results quantized_attention(const Use& use) {
  const Value projected = real_product({use.input(0), use.input(3), use.optional_input(6)},
                                       {use.input(1), use.input(4), use.optional_input(7)}, use.input(2));
  return self_attention(use, projected, {.mask = use.optional_input(5), .past = use.optional_input(8)},
                        use.input(2).dtype());
}

/// The scales and zero points of inputs 1 and 2 follow LSTM's own eight inputs.
Results dynamic_quantize_lstm(const Use& use) {
  return lstm_with(use, [](const Use& node, Value x, std::size_t weights, std::int64_t direction) {
    const auto part = [&](std::size_t input) { return leading_part(node.input(input), direction); };
    return real_product(quantized_now(x), {part(weights), part(6 + 2 * weights), part(7 + 2 * weights)});
  });
}

constexpr Converter converters[] = {
    {"DynamicQuantizeLSTM", dynamic_quantize_lstm},
    {"DynamicQuantizeMatMul", dynamic_quantize_matmul},
    {"MatMulIntegerToFloat", matmul_integer_to_float},
    {"QAttention", quantized_attention},
    {"QGemm", quantized_gemm},
};

}  // namespace

std::span<const Converter> quantized_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
