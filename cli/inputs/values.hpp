// Tensors on their way in from the command line.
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

/// A file, a generator such as "zeros:2x3", or a JSON literal. The last two take `dtype`.
Tensor read_value(const std::string& value, std::string_view name, DType dtype);

/// The tensors of the file or folder, if one is named, and over them the NAME=VALUE assignments.
/// The items of a sequence are given as NAME[0], NAME[1] and so on.
std::vector<NamedTensor> read_inputs(const Program& program, const std::string& file,
                                     std::span<const std::string> assignments);

/// From assignments such as x=2x3x4, scalar= and reps=[1,2].
std::vector<InputShape> read_shapes(const Program& program, std::span<const std::string> assignments);

/// The tensors of a file or a folder, under the names of the registers that they stand for.
std::vector<NamedTensor> read_expected(const Program& program, const std::string& path);
/// Adds to `inputs` those that it lacks and `saved` has.
void add_saved_inputs(const Program& program, std::vector<NamedTensor>& inputs, std::span<const NamedTensor> saved);

/// Those that a run needs and `inputs` lacks.
std::vector<const ValueInfo*> missing_inputs(const Program& program, std::span<const NamedTensor> inputs);
/// Throws an Error that names them all, if there are any.
void require_inputs(const Program& program, std::span<const NamedTensor> inputs);

}  // namespace shapevm::cli
