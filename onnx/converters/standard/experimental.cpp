// The experiments that ONNX dropped in opset 10. Models from Caffe and Core ML hold them, and ONNX Runtime runs them.
#include "onnx/converter.hpp"
#include "onnx/converters/standard/activations.hpp"

namespace shapevm::onnx {
namespace {

Results affine(const Use& use) { return use.input(0) * use.real("alpha", 1) + use.real("beta", 0); }

Results scale(const Use& use) { return use.input(0) * use.real("scale", 1); }

Results scaled_tanh(const Use& use) {
  return emit("tanh", {use.input(0) * use.real("beta", 1)}) * use.real("alpha", 1);
}

Results parametric_softplus(const Use& use) {
  return softplus(use.input(0) * use.real("beta", 1)) * use.real("alpha", 1);
}

Results image_scaler(const Use& use) {
  const Value x = use.input(0), scaled = x * use.real("scale", 1);
  const std::vector<double>& bias = use.reals("bias");
  if (bias.empty()) return scaled;
  const Value vector = use.code.add_constant(Tensor::copy_of(DType::float64, {std::ssize(bias)}, bias.data()));
  return scaled + along(cast(vector, x.dtype()), x, 1);
}

Results crop(const Use& use) {
  const Integers &border = use.integers("border"), &size = use.integers("scale");
  if (border.size() != 4 || (!size.empty() && size.size() != 2)) refuse("it needs 4 borders, and 2 sizes or none");
  const Value x = use.input(0), whole = slice(shape_of(x), 0, 2, to_end);
  const Value first = whole * 0 + Integers{border[1], border[0]};
  const Value last = size.empty() ? whole - Integers{border[3], border[2]} : first + size;
  require(both(both(less(-1, first), less(first - 1, last)), less(last - 1, whole)), "the crop leaves the image");
  return emit("strided_slice", {x, first, last, Integers{2, 3}});
}

constexpr Converter converters[] = {
    {"Affine", affine},
    {"Crop", crop},
    {"DynamicSlice", same_operands, "strided_slice"},
    {"ImageScaler", image_scaler},
    {"ParametricSoftplus", parametric_softplus},
    {"Scale", scale},
    {"ScaledTanh", scaled_tanh},
};

}  // namespace

std::span<const Converter> experimental_converters() { return converters; }

}  // namespace shapevm::onnx
