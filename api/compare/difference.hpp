// How far two tensors are apart, and how to say so.
#pragma once

#include <string>

#include "bytecode/short_names.hpp"
#include "shapevm/compare.hpp"

namespace shapevm::api {

/// Fills all but the name and the location. Neither may be a sequence.
RegisterComparison difference(const Tensor& actual, const Tensor& expected, const CompareOptions& options);

/// `reference` says where the expected tensors came from, such as "the expected tensors".
std::string comparison_report(const Comparison& comparison, const bytecode::Program& program,
                              std::string_view reference);

}  // namespace shapevm::api
