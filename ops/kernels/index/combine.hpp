// The four ways to join two values, one at a time and along whole rows, for the dtypes that `kernel_dtype` gives.
#pragma once

#include <cstdint>
#include <type_traits>

#include "jit/formula.hpp"
#include "shapevm/isa.hpp"

namespace shapevm::ops {

/// For add, mul, min and max. Integers wrap and NaN propagates.
template <Primitive primitive, typename T>
[[gnu::always_inline]] inline T combine(T a, T b) {
  using Wrapping =
      typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
  if constexpr (primitive == Primitive::add) {
    return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  } else if constexpr (primitive == Primitive::mul) {
    return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  } else {
    // Two selections vectorize where a short-circuit `||` does not. A NaN in `b` fails the first test, and is taken.
    const T best = (primitive == Primitive::min ? a < b : b < a) ? a : b;
    return a != a ? a : best;  // NOLINT(misc-redundant-expression)
  }
}

/// Calls `pick.operator()<primitive, T>()` for the C++ type of `dtype`.
template <typename Pick>
auto pick_combination(Primitive primitive, DType dtype, Pick pick) {
  const auto for_type = [&]<typename T>() {
    if (primitive == Primitive::add) return pick.template operator()<Primitive::add, T>();
    if (primitive == Primitive::mul) return pick.template operator()<Primitive::mul, T>();
    if (primitive == Primitive::min) return pick.template operator()<Primitive::min, T>();
    return pick.template operator()<Primitive::max, T>();
  };
  if (dtype == DType::float32) return for_type.template operator()<float>();
  if (dtype == DType::float64) return for_type.template operator()<double>();
  if (dtype == DType::int32) return for_type.template operator()<std::int32_t>();
  if (dtype == DType::int64) return for_type.template operator()<std::int64_t>();
  return for_type.template operator()<std::uint64_t>();
}

/// out[i] = combine(a[i], b[i]). `out` may be `a`.
using RowCombiner = void (*)(void* out, const void* a, const void* b, std::int64_t count);

RowCombiner row_combiner(Primitive primitive, DType dtype, Isa isa);

/// out[i] += (row[i] - centre[i])^2, for float32 or float64.
RowCombiner deviation_adder(DType dtype, Isa isa);

/// out[i] += weight * row[i], for float32 or float64.
using RowAccumulator = void (*)(void* out, const void* row, double weight, std::int64_t count);

RowAccumulator row_accumulator(DType dtype, Isa isa);

}  // namespace shapevm::ops
