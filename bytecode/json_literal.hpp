// Numbers, strings and nested lists of them in a JSON document. Each failure gives the place of the value at fault.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "bytecode/program.hpp"
#include "core/json.hpp"

namespace shapevm::bytecode {

/// For "nan", "inf" and "-inf".
std::optional<double> named_number(std::string_view text);

Number read_number(json::Value value);
Literal read_literal(json::Value value);
/// Without a dtype it has that of a literal, or holds strings if its first element is one.
Tensor read_tensor(json::Value value, std::optional<DType> dtype);
/// From one value for each element of `shape`.
Tensor read_elements(std::span<const json::Value> elements, DType dtype, Tensor::Shape shape);

void check_rank(json::Value place, std::size_t rank);

/// Gives an Error that `action` throws the place of `value`.
template <typename Action>
auto at(json::Value value, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    // These take the document's own code.
    if (error.code() == ErrorCode::shape || error.code() == ErrorCode::invalid_program) value.fail(error.summary());
    value.fail(error.code(), error.summary());
  }
}

}  // namespace shapevm::bytecode
