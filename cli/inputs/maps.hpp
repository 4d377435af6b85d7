// Inputs that are maps, from JSON.
#pragma once

#include <string_view>

#include "shapevm/program.hpp"

namespace shapevm::cli {

/// From an object or, if `input` is a list of maps, a list of objects that share their keys. `source` names the file.
Tensor parse_map(std::string_view text, std::string_view source, const ValueInfo& input);

}  // namespace shapevm::cli
