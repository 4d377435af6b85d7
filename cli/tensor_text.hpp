// Tensors as text for people: the type, the elements in NumPy's layout, and a summary of large ones.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "shapevm/tensor.hpp"

namespace shapevm::cli {

/// Such as "float32[2, 3]" or "sequence of 2 float32".
std::string type_text(const Tensor& tensor);

/// The type, then the elements. A large tensor shows only its corners, and then its minimum, maximum, mean and NaNs.
std::string tensor_text(const Tensor& tensor);

/// One line: the type, and the elements if they are few.
std::string brief_text(const Tensor& tensor);

/// Such as "1.5 MB".
std::string bytes_text(std::uint64_t bytes);

enum class Special : std::uint8_t { nan, infinity };

/// The position of the first such element, such as "[0, 3]". In a sequence, the item's index comes first.
std::optional<std::string> find_special(const Tensor& tensor, Special special);

}  // namespace shapevm::cli
