// Tensors on their way in from the command line, and out to files.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/named_tensor.hpp"
#include "shapevm/program.hpp"

namespace shapevm::cli {

/// Whether the text of a value is a path, and not a literal.
bool names_file(std::string_view value);

/// A .npy file, or a JSON literal, which takes `dtype`.
Tensor read_value(const std::string& value, std::optional<DType> dtype);

/// The tensors of the safetensors `file`, if one is named, and over them the NAME=VALUE assignments.
/// The items of a sequence are given as NAME[0], NAME[1] and so on.
std::vector<NamedTensor> read_inputs(const Program& program, const std::string& file,
                                     std::span<const std::string> assignments);

/// From assignments such as x=2x3x4, scalar= and reps=[1,2].
std::vector<InputShape> read_shapes(const Program& program, std::span<const std::string> assignments);

/// To one file if `destination` ends in ".safetensors" or ".npy", and otherwise to .npy files in that folder.
/// Writes all or none.
void save_tensors(const std::string& destination, std::span<const NamedTensor> tensors);

}  // namespace shapevm::cli
