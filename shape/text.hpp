// Dimension expressions as people write them, in `requires` and in a custom operator's rule.
#pragma once

#include <functional>
#include <string_view>

#include "shape/dim.hpp"

namespace shapevm {

/// Parses text such as "total == past + seq". `lookup` gives the value of a name, or throws.
/// Throws ErrorCode::invalid_program with the column of a syntax error.
Dim parse_dim(std::string_view text, const std::function<Dim(std::string_view name)>& lookup);

}  // namespace shapevm
