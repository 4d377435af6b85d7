// Products and activations that ONNX Runtime's optimizer has fused.
#include "core/text.hpp"
#include "onnx/converters/standard/activations.hpp"
#include "onnx/domain.hpp"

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

/// What ONNX's own operator `type` gives.
Value apply_standard(const Use& use, std::string_view type, Values inputs, std::vector<BoundAttribute> attributes) {
  constexpr std::int64_t opset = 21;
  const Converter& converter = *find_converter({.type = type}, opset);
  Use standard = use;
  standard.opset = opset;
  standard.inputs = std::move(inputs);
  standard.attributes = std::move(attributes);
  standard.op = converter.op;
  return converter.convert(standard).values[0];
}

/// The node without the activation that was fused into it.
Value apply_unfused(const Use& use, std::string_view type) {
  std::vector<BoundAttribute> attributes = use.attributes;
  std::erase_if(attributes, [](const BoundAttribute& bound) { return bound.name.starts_with("activation"); });
  return apply_standard(use, type, {use.input(0), use.input(1), use.optional_input(2)}, std::move(attributes));
}

Results fused_gemm(const Use& use) {
  const Value y = apply_unfused(use, "Gemm");
  if (use.find("activation") == nullptr) return y;
  const std::string_view type = use.choice("activation", {"Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid",
                                                          "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  constexpr std::string_view prefix = "activation_";
  std::vector<BoundAttribute> parameters;
  for (const auto& [name, value] : use.attributes) {
    if (name.starts_with(prefix)) parameters.push_back({name.substr(prefix.size()), value});
  }
  return apply_standard(use, type, {y}, std::move(parameters));
}

Results fused_conv(const Use& use) {
  Value y = apply_unfused(use, "Conv");
  if (use.optional_input(3)) y = y + use.input(3);
  if (use.find("activation") == nullptr) return y;
  const std::string_view type =
      use.choice("activation", {"Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"});
  const auto parameter = [&](std::size_t index) {
    const std::vector<double>& given = use.reals("activation_params");
    if (index >= given.size()) refuse(cat({"attribute 'activation_params' is too short for ", type}));
    return given[index];
  };
  if (type == "Clip") return clamp(y, parameter(0), parameter(1));
  if (type == "HardSigmoid") return hard_sigmoid(y, parameter(0), parameter(1));
  return type == "LeakyRelu" ? leaky_relu(y, parameter(0)) : apply_standard(use, type, {y}, {});
}

/// For the forms that took 16-bit and 4-bit integers before ONNX's own did.
Results same_as_standard(const Use& use) { return apply_standard(use, use.node.type, use.inputs, use.attributes); }

constexpr Converter converters[] = {
    {"BiasGelu", biased<gelu>},      {"DequantizeLinear", same_as_standard},
    {"FastGelu", biased<tanh_gelu>}, {"FusedConv", fused_conv},
    {"FusedGemm", fused_gemm},       {"FusedMatMul", fused_matmul},
    {"Gelu", biased<gelu>},          {"QuantizeLinear", same_as_standard},
    {"QuickGelu", quick_gelu},
};

}  // namespace

std::span<const Converter> dense_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
