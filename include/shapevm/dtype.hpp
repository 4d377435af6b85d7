// The element types of tensors, and the kinds of value that hold them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "shapevm/export.h"

namespace shapevm {

/// The numbers are part of the ABI, and their order means nothing. A `boolean` is one byte: 0 is false and anything
/// else is true. A number of fewer than 8 bits lies in the low bits of a byte of its own, as in Python's ml_dtypes.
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
  int4 = 13,
  uint4 = 14,
  int2 = 15,
  uint2 = 16,
  float8_e4m3fn = 17,
  float8_e4m3fnuz = 18,
  float8_e5m2 = 19,
  float8_e5m2fnuz = 20,
  float8_e8m0fnu = 21,
  float6_e2m3fn = 22,
  float6_e3m2fn = 23,
  float4_e2m1fn = 24,
  string = 25,  ///< An element is an opaque handle: see Tensor::strings and Tensor::string_at.
};

/// Arithmetic takes the first four. The others can be stored, moved and converted.
enum class DTypeFamily : std::uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  tiny_signed,
  tiny_unsigned,
  tiny_float,
  text,
};

struct DTypeTraits {
  std::string_view name;
  DTypeFamily family;
  std::uint8_t bytes;  ///< Of an element in memory.
  std::uint8_t bits;   ///< Those of them that count.
};

/// By the dtype's number.
inline constexpr DTypeTraits dtype_traits[] = {
    {"bool", DTypeFamily::boolean, 1, 8},
    {"int8", DTypeFamily::signed_integer, 1, 8},
    {"int16", DTypeFamily::signed_integer, 2, 16},
    {"int32", DTypeFamily::signed_integer, 4, 32},
    {"int64", DTypeFamily::signed_integer, 8, 64},
    {"uint8", DTypeFamily::unsigned_integer, 1, 8},
    {"uint16", DTypeFamily::unsigned_integer, 2, 16},
    {"uint32", DTypeFamily::unsigned_integer, 4, 32},
    {"uint64", DTypeFamily::unsigned_integer, 8, 64},
    {"float16", DTypeFamily::floating, 2, 16},
    {"bfloat16", DTypeFamily::floating, 2, 16},
    {"float32", DTypeFamily::floating, 4, 32},
    {"float64", DTypeFamily::floating, 8, 64},
    {"int4", DTypeFamily::tiny_signed, 1, 4},
    {"uint4", DTypeFamily::tiny_unsigned, 1, 4},
    {"int2", DTypeFamily::tiny_signed, 1, 2},
    {"uint2", DTypeFamily::tiny_unsigned, 1, 2},
    {"float8_e4m3fn", DTypeFamily::tiny_float, 1, 8},
    {"float8_e4m3fnuz", DTypeFamily::tiny_float, 1, 8},
    {"float8_e5m2", DTypeFamily::tiny_float, 1, 8},
    {"float8_e5m2fnuz", DTypeFamily::tiny_float, 1, 8},
    {"float8_e8m0fnu", DTypeFamily::tiny_float, 1, 8},
    {"float6_e2m3fn", DTypeFamily::tiny_float, 1, 6},
    {"float6_e3m2fn", DTypeFamily::tiny_float, 1, 6},
    {"float4_e2m1fn", DTypeFamily::tiny_float, 1, 4},
    {"string", DTypeFamily::text, 8, 64},
};

/// Every number below it is a dtype.
inline constexpr int dtype_count = std::extent_v<decltype(dtype_traits)>;

constexpr const DTypeTraits& traits_of(DType dtype) noexcept { return dtype_traits[static_cast<std::size_t>(dtype)]; }
constexpr DTypeFamily family_of(DType dtype) noexcept { return traits_of(dtype).family; }

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) noexcept { return traits_of(dtype).bytes; }

// These three hold only for dtypes that arithmetic takes.

constexpr bool is_float(DType dtype) noexcept { return family_of(dtype) == DTypeFamily::floating; }
constexpr bool is_unsigned(DType dtype) noexcept { return family_of(dtype) == DTypeFamily::unsigned_integer; }
constexpr bool is_integer(DType dtype) noexcept {
  return is_unsigned(dtype) || family_of(dtype) == DTypeFamily::signed_integer;
}

/// The 4- and 2-bit integers.
constexpr bool is_tiny_integer(DType dtype) noexcept {
  return family_of(dtype) == DTypeFamily::tiny_signed || family_of(dtype) == DTypeFamily::tiny_unsigned;
}
/// The floats of 8 bits and fewer.
constexpr bool is_tiny_float(DType dtype) noexcept { return family_of(dtype) == DTypeFamily::tiny_float; }
constexpr bool is_tiny(DType dtype) noexcept { return is_tiny_integer(dtype) || is_tiny_float(dtype); }

/// Whether elements of `dtype` may be read as `T`. `std::byte` and `char` give the bytes of any number. A dtype for
/// which C++ has no type, such as float16, may be read as any type of its size.
template <typename T>
constexpr bool is_element_type(DType dtype) noexcept {
  using Plain = std::remove_cv_t<T>;
  if (dtype == DType::string) return false;
  if (std::is_same_v<Plain, std::byte> || std::is_same_v<Plain, char>) return true;
  if (sizeof(Plain) != size_of(dtype)) return false;
  if (is_integer(dtype)) return std::is_integral_v<Plain> && std::is_unsigned_v<Plain> == is_unsigned(dtype);
  return (dtype != DType::float32 && dtype != DType::float64) || std::is_floating_point_v<Plain>;
}

/// The name that program files use, such as "bool" or "float32".
SHAPEVM_API std::string_view name_of(DType dtype) noexcept;
SHAPEVM_API std::optional<DType> dtype_named(std::string_view name) noexcept;

/// What an input, an output or a register holds. Its dtype is that of the tensors inside, or of a map's values.
/// The numbers are part of the ABI.
enum class ValueKind : std::uint8_t {
  tensor = 0,
  sequence = 1,
  optional_tensor = 2,  ///< A tensor, or Tensor::none.
  optional_sequence = 3,
  integer_map = 4,  ///< From int64 keys to single values.
  string_map = 5,
  integer_maps = 6,  ///< A list of maps that share their keys.
  string_maps = 7,
};

constexpr bool is_optional(ValueKind kind) noexcept {
  return kind == ValueKind::optional_tensor || kind == ValueKind::optional_sequence;
}

/// The dtype of the keys, for the kinds of map.
constexpr std::optional<DType> key_dtype(ValueKind kind) noexcept {
  if (kind == ValueKind::integer_map || kind == ValueKind::integer_maps) return DType::int64;
  if (kind == ValueKind::string_map || kind == ValueKind::string_maps) return DType::string;
  return std::nullopt;
}

/// The enumerator's name, which program files use.
SHAPEVM_API std::string_view name_of(ValueKind kind) noexcept;
SHAPEVM_API std::optional<ValueKind> kind_named(std::string_view name) noexcept;
/// The words that stand before a dtype in a type's text, such as "sequence of ". Empty for a tensor.
SHAPEVM_API std::string_view type_prefix(ValueKind kind) noexcept;

}  // namespace shapevm
