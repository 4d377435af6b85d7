// The operators that ONNX has adopted from ONNX Runtime, where they have some further attributes.
#include "core/text.hpp"
#include "onnx/domain.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx::microsoft {
namespace {

constexpr std::pair<std::string_view, std::int64_t> further_attributes[] = {
    {"channels_last", 0},        {"input_channel_offset", 0}, {"input_channels", 0},        {"ndim", 1},
    {"state_channels_last", -1}, {"state_length", 0},         {"state_update_capacity", 0}, {"state_window", 0},
};

Results as_adopted(const Use& use) {
  for (const auto& [name, usual] : further_attributes) {
    if (use.integer(name, usual) == usual) continue;
    throw Error(ErrorCode::unsupported, cat({"attribute ", quote(name), " is supported only as ", usual}));
  }
  const Converter& converter = *find_converter({.type = use.node.type}, use.opset);
  Use standard = use;
  standard.op = converter.op;
  return converter.convert(standard);
}

constexpr Converter converters[] = {
    {"CausalConvWithState", as_adopted},
    {"GridSample", as_adopted},
    {"LinearAttention", as_adopted},
    {"Trilu", as_adopted},
};

}  // namespace

std::span<const Converter> adopted_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
