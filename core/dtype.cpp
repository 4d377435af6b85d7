#include "shapevm/dtype.hpp"

#include <iterator>

namespace shapevm {
namespace {

constexpr std::string_view names[] = {"bool",   "int8",   "int16",   "int32",    "int64",   "uint8",  "uint16",
                                      "uint32", "uint64", "float16", "bfloat16", "float32", "float64"};

}  // namespace

std::string_view name_of(DType dtype) noexcept { return names[static_cast<std::size_t>(dtype)]; }

std::optional<DType> dtype_named(std::string_view name) noexcept {
  for (std::size_t i = 0; i < std::size(names); ++i) {
    if (names[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace shapevm
