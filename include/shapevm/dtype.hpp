// The element types of tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "shapevm/export.h"

namespace shapevm {

/// The numbers are part of the ABI. A `boolean` is one byte: 0 is false and anything else is true.
enum class DType : std::uint8_t {
  boolean = 0,
  int8 = 1,
  int16 = 2,
  int32 = 3,
  int64 = 4,
  uint8 = 5,
  uint16 = 6,
  uint32 = 7,
  uint64 = 8,
  float16 = 9,
  bfloat16 = 10,
  float32 = 11,
  float64 = 12,
};

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) noexcept {
  constexpr std::uint8_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<std::size_t>(dtype)];
}

constexpr bool is_float(DType dtype) noexcept { return dtype >= DType::float16; }
constexpr bool is_integer(DType dtype) noexcept { return dtype >= DType::int8 && dtype <= DType::uint64; }
constexpr bool is_unsigned(DType dtype) noexcept { return dtype >= DType::uint8 && dtype <= DType::uint64; }

/// The name that program files use, such as "bool" or "float32".
SHAPEVM_API std::string_view name_of(DType dtype) noexcept;
SHAPEVM_API std::optional<DType> dtype_named(std::string_view name) noexcept;

}  // namespace shapevm
