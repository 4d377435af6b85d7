// The extremes of the integer dtypes and of bool, as 64 bits extended by their sign.
#pragma once

#include <cstdint>

#include "shapevm/dtype.hpp"

namespace shapevm::jit {

constexpr bool is_signed(DType dtype) { return is_integer(dtype) && !is_unsigned(dtype); }

constexpr std::uint64_t highest_integer(DType dtype) {
  return dtype == DType::boolean ? 1 : ~std::uint64_t{0} >> (64 - 8 * size_of(dtype) + (is_signed(dtype) ? 1 : 0));
}

constexpr std::uint64_t lowest_integer(DType dtype) { return is_signed(dtype) ? ~highest_integer(dtype) : 0; }

}  // namespace shapevm::jit
