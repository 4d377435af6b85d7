// Inputs that nobody has a file for: zeros, ones and random numbers.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/named_tensor.hpp"
#include "shapevm/program.hpp"

namespace shapevm::cli {

/// Such as "2x3x4". "scalar" and the empty text have no axes.
std::optional<std::vector<std::int64_t>> parse_shape(std::string_view text);

/// For "zeros:2x3", "ones:2x3" and "random:2x3". Nothing for any other text. Random numbers follow from `name`.
std::optional<Tensor> generated(std::string_view text, std::string_view name, DType dtype);

/// Adds to `inputs` each that is missing and has no default. `sizes` has assignments such as "seq=128".
/// Gives lines that say what was chosen, or nothing.
std::string generate_missing(const Program& program, std::vector<NamedTensor>& inputs,
                             std::span<const std::string> sizes);

}  // namespace shapevm::cli
