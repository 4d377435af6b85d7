// Constants from the lists in a node's attributes.
#pragma once

#include <span>
#include <string_view>

#include "onnx/converter.hpp"

namespace shapevm::onnx {

// Each gives a vector.

/// `dtype` is float32 or float64.
Value reals_constant(Body& code, std::span<const double> numbers, DType dtype = DType::float32);
Value integers_constant(Body& code, std::span<const std::int64_t> numbers);
Value strings_constant(Body& code, std::span<const std::string_view> texts);

/// The first of these attributes that the node has: a tensor, or a list of integers, floats or strings.
Value list_constant(const Use& use, std::initializer_list<std::string_view> names);

}  // namespace shapevm::onnx
