// The body of a fused loop: an expression over the elements of its operands, and over whole rows of them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/dtype.hpp"

namespace shapevm {

/// Arguments share one dtype, which is also the result's unless a line says otherwise. Integers wrap.
enum class Primitive : std::uint8_t {
  load,      // operands[bits]
  constant,  // the low bytes of `bits`
  cast,      // a as the term's dtype; float to integer truncates and saturates, and NaN gives 0
  select,    // a ? b : c, for a bool a; keeps every bit

  add,
  sub,
  mul,
  div,        // integers truncate; the operator has checked the divisor, and 0 gives 0 here
  mod,        // the sign of b
  remainder,  // the sign of a
  pow,
  min,      // NaN propagates
  max,      // NaN propagates
  bit_and,  // these four serve bool too, where they are logical
  bit_or,
  bit_xor,
  bit_not,
  shift_left,  // a count outside the width shifts everything out
  shift_right,

  equal,  // these give bool
  less,
  less_equal,
  is_nan,

  neg,
  abs,
  sign,
  floor,
  ceil,
  round,  // ties to even
  sqrt,
  exp,
  log,
  log1p,
  tanh,
  sigmoid,
  erf,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,

  // One value for the whole innermost axis, which later terms see at each of its positions. An empty row gives the
  // identity.
  row_sum,
  row_product,
  row_min,
  row_max,
};

inline constexpr int primitive_count = static_cast<int>(Primitive::row_max) + 1;

/// What a primitive is like. Nothing else may follow from the order of the enum.
enum class Trait : std::uint8_t {
  gives_bool = 1,
  reduces_rows = 2,
  arithmetic = 4,  ///< Computes, where the others only move or convert.
  cheap = 8,       ///< Worth computing again in each loop that reads it.
  modular = 16,    ///< On integers, right modulo 2^64 even if its arguments have wrapped.
};

bool has_trait(Primitive primitive, Trait trait);
inline bool is_row_reduction(Primitive primitive) { return has_trait(primitive, Trait::reduces_rows); }
inline bool gives_bool(Primitive primitive) { return has_trait(primitive, Trait::gives_bool); }
/// Roughly, in the vector code for float32.
int instructions_of(Primitive primitive);

/// The primitive by which a row reduction joins two values.
Primitive pairwise_of(Primitive reduction);
/// What it gives for an empty row. That is an integer extended to 64 bits, a float64, or else a float32.
std::uint64_t identity_bits(Primitive reduction, DType dtype);

struct Term {
  Primitive primitive = Primitive::load;
  DType dtype = DType::float32;         ///< Of the result.
  std::int16_t args[3] = {-1, -1, -1};  ///< Earlier terms.
  std::uint64_t bits = 0;
};

/// The last term is the result. A single `load` is a copy, which keeps every bit.
struct Formula {
  static constexpr std::size_t max_terms = 64;
  static constexpr std::size_t max_loads = 8;

  std::vector<Term> terms;
};

bool reduces_rows(const Formula& formula);
inline bool is_copy(const Formula& formula) {
  return formula.terms.size() == 1 && formula.terms[0].primitive == Primitive::load;
}
/// A rough cost in vector code, for choices that affect speed alone.
double cycles_per_element(const Formula& formula);

std::string_view name_of(Primitive primitive);
/// Such as "select($0, $1 * 0.125, -10000)".
std::string to_string(const Formula& formula);

}  // namespace shapevm
