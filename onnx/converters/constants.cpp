#include "onnx/converters/constants.hpp"

#include "core/text.hpp"

namespace shapevm::onnx {

Value reals_constant(Body& code, std::span<const double> numbers, DType dtype) {
  if (dtype == DType::float64) return code.add_constant(Tensor::copy_of(dtype, {numbers.size()}, numbers.data()));
  const std::vector<float> narrowed(numbers.begin(), numbers.end());
  return code.add_constant(Tensor::copy_of(DType::float32, {narrowed.size()}, narrowed.data()));
}

Value integers_constant(Body& code, std::span<const std::int64_t> numbers) {
  return code.add_constant(Tensor::copy_of(DType::int64, {numbers.size()}, numbers.data()));
}

Value strings_constant(Body& code, std::span<const std::string_view> texts) {
  return code.add_constant(Tensor::strings({texts.size()}, texts));
}

Value list_constant(const Use& use, std::initializer_list<std::string_view> names) {
  std::vector<std::string> listed;
  for (const std::string_view name : names) {
    listed.push_back(quote(name));
    const NodeAttribute* found = use.find(name);
    if (found == nullptr) continue;
    if (found->tensor) return reshape(use.code.add_constant(use.load(*found->tensor)), Integers{-1});
    if (!found->texts.empty()) return strings_constant(use.code, found->texts);
    if (!found->integers.empty()) return integers_constant(use.code, found->integers);
    if (!found->reals.empty()) return reals_constant(use.code, found->reals);
  }
  refuse(cat({"it needs the attribute ", join(listed, " or ")}));
}

}  // namespace shapevm::onnx
