// Dimension expressions that a user wrote, evaluated inside a rule.
#pragma once

#include <string>
#include <string_view>

#include "core/text.hpp"
#include "ops/definition/builder.hpp"
#include "shape/text.hpp"

namespace shapevm::ops {

/// A user's text in quotes, as part of a check's message, where "{}" has a meaning.
inline std::string literally(std::string_view text) {
  std::string result = quote(text);
  for (std::size_t at = 0; (at = result.find("{}", at)) != std::string::npos;) result.insert(at + 1, " ");
  return result;
}

/// The value of `text`, with the check that the sizes of each `broadcast` in it do broadcast.
inline Dim written_size(Builder& builder, std::string_view text, const NameLookup& lookup) {
  return parse_dim(text, lookup, [&](Dim a, Dim b) {
    std::vector<std::string> names = names_in_dim(text);
    Dims shown = {a, b};
    for (std::string& name : names) {
      shown.push_back(lookup(name));
      name = printable(name) + " = {}";
    }
    builder.require(
        broadcastable(a, b),
        cat({literally(text), " cannot broadcast {} against {}", names.empty() ? "" : " for ", join(names)}), shown);
  });
}

}  // namespace shapevm::ops
