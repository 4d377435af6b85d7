// Conversions from and to the dtypes that arithmetic does not take.
#pragma once

#include "ops/definition/builder.hpp"

namespace shapevm::ops {

constexpr bool is_storage_only(DType dtype) { return is_tiny(dtype) || dtype == DType::string; }

/// The dtype as which a loop moves such elements.
constexpr DType moved_as(DType dtype) {
  return is_tiny(dtype) ? DType::uint8 : dtype == DType::string ? DType::int64 : dtype;
}

/// `Builder::cast` where either dtype is only for storage. `dtype` is not `string`.
Value convert_stored(Builder& builder, Value x, DType dtype);

/// Whether the strings are equal, with broadcasting.
Value equal_strings(Builder& builder, Value a, Value b);

}  // namespace shapevm::ops
