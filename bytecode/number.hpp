// Single numbers, between the form in which a file writes them and a tensor's elements.
#pragma once

#include <cstddef>
#include <string>

#include "bytecode/program.hpp"

namespace shapevm::bytecode {

/// Writes one element, rounding to the nearest for a float. Throws ErrorCode::invalid_program if a bool or an integer
/// cannot hold the number.
void store(const Number& number, DType dtype, void* element);

/// A number that `store` turns back into the element at `index`, with few digits.
Number load(const Tensor& tensor, std::size_t index);

/// Such as "2", "2.0", "true" or "-inf".
std::string to_string(const Number& number);

/// For an attribute that is present and is not text.
Literal to_literal(const Attribute& attribute);

/// The literal's nested lists, with `spell` for each number. After `most` numbers the rest is "...".
std::string nested_text(const Literal& literal, std::string (*spell)(const Number&), std::size_t most);

}  // namespace shapevm::bytecode
