// The tokenizer that scikit-learn's text vectorizers are exported with.
#include "onnx/converters/constants.hpp"

namespace shapevm::onnx::microsoft {
namespace {

Results tokenizer(const Use& use) {
  const std::vector<std::string_view>& separators = use.texts("separators");
  const std::string_view written = use.text("tokenexp", "");
  if (separators.empty() && written.empty()) refuse("it needs the attribute 'separators' or 'tokenexp'");
  // Both of these stand for every character, line ends too.
  const bool by_characters = separators.empty() ? written == "." : separators.size() == 1 && separators[0].empty();
  const bool separates = !separators.empty() && !by_characters;
  return emit("tokenize", {use.input(0), separates ? strings_constant(use.code, separators) : Value()},
              {{"pattern", separates ? Attribute() : Attribute(std::string(by_characters ? "(?s)." : written))},
               {"min_length", use.integer("mincharnum")},
               {"mark", use.flag("mark")},
               {"padding", std::string(use.text("pad_value", ""))}});
}

constexpr Converter converters[] = {{"Tokenizer", tokenizer}};

}  // namespace

std::span<const Converter> tokenizer_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
