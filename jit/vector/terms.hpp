// The vector form of a formula's terms.
#pragma once

#include "jit/formula.hpp"
#include "jit/integer_range.hpp"
#include "jit/vector/block.hpp"

namespace shapevm::jit {

/// One vector's worth of a term. A 64-bit dtype fills two registers and any other one: a bool as a condition, a small
/// integer extended by its sign, and a 16-bit float as its bits extended by zeros.
struct Lanes {
  Vec low;
  Vec high;
};

constexpr bool is_wide(DType dtype) { return size_of(dtype) == 8; }

bool has_vector_form(const Formula& formula);

Lanes lower_constant(VectorBlock& block, DType dtype, std::uint64_t bits);
Lanes lower_cast(VectorBlock& block, DType from, DType to, Lanes x);
/// Any other elementwise term. `values` has its arguments, by term.
Lanes lower_term(VectorBlock& block, const Formula& formula, int index, const Lanes* values);
/// One register of a primitive whose arguments are not 16-bit floats. Small integers are left to wrap later.
Vec lower_arithmetic(VectorBlock& block, Primitive primitive, DType dtype, Vec a, Vec b);
/// Brings 32-bit lanes into the range of `dtype`, as an overflow would.
Vec wrap(VectorBlock& block, DType dtype, Vec x);

}  // namespace shapevm::jit
