// What to suggest for an operator or an attribute that a user knows by its name in NumPy, PyTorch or ONNX.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ops/definition/operator.hpp"

namespace shapevm::compiler {

/// Such as " (did you mean 'reduce_sum'?)", or nothing. `known` has the names that a misspelling may be near to.
std::string operator_suggestion(std::string_view name, std::span<const std::string> known);

/// The operand or attribute of `op` that others call `name`, such as "axes" for "dim". Empty if there is none.
std::string own_name_for(const ops::Operator& op, std::string_view name);

}  // namespace shapevm::compiler
