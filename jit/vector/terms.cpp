#include "jit/vector/terms.hpp"

#include <cmath>

#include "jit/vector/math.hpp"

namespace shapevm::jit {
namespace {

using Rounding = VectorBlock::Rounding;

DType operand_dtype(const Formula& formula, const Term& term) {
  return formula.terms[term.args[term.primitive == Primitive::select ? 1 : 0]].dtype;
}

/// For a primitive and a dtype that an operator can put together.
bool has_vector_form(Primitive primitive, DType operand, DType result) {
  switch (primitive) {
    case Primitive::cast:
      return operand != DType::float64 || !is_float(result) || size_of(result) != 2;
    case Primitive::div:
    case Primitive::mod:
    case Primitive::remainder:
      return is_float(operand) ? primitive == Primitive::div : !is_wide(operand) && operand != DType::uint32;
    default:
      return !is_function(primitive) || (is_float(operand) && has_vector_function(primitive, is_wide(operand) ? 8 : 4));
  }
}

/// Such as x - row_max(x) in a softmax.
bool is_never_positive(const Formula& formula, const Term& term) {
  const auto argument = [&](int position) -> const Term& { return formula.terms[term.args[position]]; };
  if (term.primitive == Primitive::neg) return argument(0).primitive == Primitive::abs;
  return term.primitive == Primitive::sub && argument(1).primitive == Primitive::row_max &&
         argument(1).args[0] == term.args[0];
}

Vec lower_bool(VectorBlock& block, Primitive primitive, Vec a, Vec b) {
  // clang-format off
  switch (primitive) {
    case Primitive::min:
    case Primitive::mul:
    case Primitive::bit_and: return block.bit_and(a, b);
    case Primitive::max:
    case Primitive::add:
    case Primitive::bit_or: return block.bit_or(a, b);
    case Primitive::bit_xor: return block.bit_xor(a, b);
    case Primitive::bit_not: return block.bit_not(a);
    case Primitive::equal: return block.bit_not(block.bit_xor(a, b));
    case Primitive::less: return block.unless(a, b);
    case Primitive::less_equal: return block.bit_or(block.bit_not(a), b);
    default: return block.bits32(0);  // is_nan
  }
  // clang-format on
}

Vec lower_float(VectorBlock& block, Primitive primitive, int lane, Vec a, Vec b) {
  const auto either = [&](Inst::Id single, Inst::Id twice) { return lane == 4 ? single : twice; };
  const auto number = [&](float value) { return lane == 4 ? block.float32(value) : block.float64(value); };
  const auto extreme = [&](Inst::Id instruction) {
    // The instruction gives its second operand if either is NaN.
    const auto is_number = [&](Vec x) {
      const Operation& source = block.operations[x.id];
      return source.kind == Operation::Kind::constant &&
             !(lane == 4 ? std::isnan(std::bit_cast<float>(static_cast<std::uint32_t>(source.bits)))
                         : std::isnan(std::bit_cast<double>(source.bits)));
    };
    if (is_number(b)) return block.apply(instruction, b, a);
    const Vec result = block.apply(instruction, a, b);
    return is_number(a) ? result : block.select(block.compare_floats(Predicate::unordered, a, a, lane), a, result);
  };
  const auto sign = [&] {
    const Vec unit = block.bit_or(block.bit_and(a, number(-0.0F)), number(1));
    const Vec result = block.bit_and(unit, block.compare_floats(Predicate::not_equal, a, number(0), lane));
    return block.select(block.compare_floats(Predicate::unordered, a, a, lane), a, result);
  };
  // clang-format off
  switch (primitive) {
    case Primitive::add: return block.apply(either(Inst::kIdVaddps, Inst::kIdVaddpd), a, b);
    case Primitive::sub: return block.apply(either(Inst::kIdVsubps, Inst::kIdVsubpd), a, b);
    case Primitive::mul: return block.apply(either(Inst::kIdVmulps, Inst::kIdVmulpd), a, b);
    case Primitive::div: return block.apply(either(Inst::kIdVdivps, Inst::kIdVdivpd), a, b);
    case Primitive::min: return extreme(either(Inst::kIdVminps, Inst::kIdVminpd));
    case Primitive::max: return extreme(either(Inst::kIdVmaxps, Inst::kIdVmaxpd));
    case Primitive::equal: return block.compare_floats(Predicate::equal, a, b, lane);
    case Primitive::less: return block.compare_floats(Predicate::less, a, b, lane);
    case Primitive::less_equal: return block.compare_floats(Predicate::less_equal, a, b, lane);
    case Primitive::is_nan: return block.compare_floats(Predicate::unordered, a, a, lane);
    case Primitive::neg: return block.bit_xor(a, number(-0.0F));
    case Primitive::abs: return block.unless(number(-0.0F), a);
    case Primitive::sign: return sign();
    case Primitive::floor: return block.round(Rounding::down, a, lane);
    case Primitive::ceil: return block.round(Rounding::up, a, lane);
    case Primitive::round: return block.round(Rounding::nearest, a, lane);
    case Primitive::sqrt: return block.apply(either(Inst::kIdVsqrtps, Inst::kIdVsqrtpd), a);
    default: return lower_function(block, primitive, lane, a, b);
  }
  // clang-format on
}

/// Integer arithmetic in lanes of 32 or 64 bits.
class Integers {
 public:
  Integers(VectorBlock& block, DType dtype) : block_(block), dtype_(dtype), wide_(is_wide(dtype)) {}

  Vec lower(Primitive primitive, Vec a, Vec b) {
    // clang-format off
    switch (primitive) {
      case Primitive::add: return add(a, b);
      case Primitive::sub: return sub(a, b);
      case Primitive::mul: return mul(a, b);
      case Primitive::div: return block_.unless(equal(b, zero()), quotient(a, b));
      case Primitive::mod: return mod(a, b);
      case Primitive::remainder: return remainder(a, b);
      case Primitive::min: return extreme(false, a, b);
      case Primitive::max: return extreme(true, a, b);
      case Primitive::bit_and: return block_.bit_and(a, b);
      case Primitive::bit_or: return block_.bit_or(a, b);
      case Primitive::bit_xor: return block_.bit_xor(a, b);
      case Primitive::bit_not: return block_.bit_not(a);
      case Primitive::shift_left: return block_.apply(wide_ ? Inst::kIdVpsllvq : Inst::kIdVpsllvd, a, b);
      case Primitive::shift_right: return shift_right(a, b);
      case Primitive::equal: return equal(a, b);
      case Primitive::less: return less(a, b);
      case Primitive::less_equal: return block_.bit_not(less(b, a));
      case Primitive::is_nan: return zero();
      case Primitive::neg: return sub(zero(), a);
      case Primitive::abs: return abs(a);
      case Primitive::sign: return sign(a);
      default: return a;  // Rounding leaves an integer as it is.
    }
    // clang-format on
  }

 private:
  Vec zero() { return block_.bits32(0); }
  Vec add(Vec a, Vec b) { return block_.apply(wide_ ? Inst::kIdVpaddq : Inst::kIdVpaddd, a, b); }
  Vec sub(Vec a, Vec b) { return block_.apply(wide_ ? Inst::kIdVpsubq : Inst::kIdVpsubd, a, b); }
  Vec equal(Vec a, Vec b) { return block_.compare(wide_ ? Inst::kIdVpcmpeqq : Inst::kIdVpcmpeqd, wide_ ? 8 : 4, a, b); }

  Vec less(Vec a, Vec b) {
    if (dtype_ == DType::uint32 || dtype_ == DType::uint64) {
      const Vec top_bit = wide_ ? block_.float64(-0.0) : block_.float32(-0.0F);
      a = block_.bit_xor(a, top_bit);
      b = block_.bit_xor(b, top_bit);
    }
    return block_.compare(wide_ ? Inst::kIdVpcmpgtq : Inst::kIdVpcmpgtd, wide_ ? 8 : 4, b, a);
  }

  Vec mul(Vec a, Vec b) {
    if (!wide_) return block_.apply(Inst::kIdVpmulld, a, b);
    const auto high_by_low = [&](Vec x, Vec y) {
      return block_.apply(Inst::kIdVpmuludq, block_.apply(Inst::kIdVpsrlq, x, 32), y);
    };
    const Vec first = high_by_low(a, b);
    const Vec middle = block_.apply(Inst::kIdVpsllq, add(first, high_by_low(b, a)), 32);
    return add(middle, block_.apply(Inst::kIdVpmuludq, a, b));
  }

  /// A float64 quotient of two int32 is never rounded across an integer. The one that overflows converts to the
  /// lowest integer, which is what wrapping gives.
  Vec quotient(Vec a, Vec b) {
    Vec halves[2];
    for (int half = 0; half < 2; ++half) {
      const Vec dividend = block_.widen(Inst::kIdVcvtdq2pd, a, half);
      const Vec exact = block_.apply(Inst::kIdVdivpd, dividend, block_.widen(Inst::kIdVcvtdq2pd, b, half));
      halves[half] = block_.shrink(Inst::kIdVcvttpd2dq, exact);
    }
    return block_.join(halves[0], halves[1]);
  }

  Vec remainder(Vec a, Vec b) {
    const Vec rest = sub(a, mul(quotient(a, b), b));
    return block_.unless(equal(b, zero()), rest);
  }

  Vec mod(Vec a, Vec b) {
    const Vec rest = remainder(a, b);
    const Vec signs_differ = less(block_.bit_xor(rest, b), zero());
    return add(rest, block_.bit_and(block_.unless(equal(rest, zero()), signs_differ), b));
  }

  Vec extreme(bool larger, Vec a, Vec b) {
    if (wide_) return block_.select(less(a, b), larger ? b : a, larger ? a : b);
    if (is_unsigned(dtype_)) return block_.apply(larger ? Inst::kIdVpmaxud : Inst::kIdVpminud, a, b);
    return block_.apply(larger ? Inst::kIdVpmaxsd : Inst::kIdVpminsd, a, b);
  }

  Vec shift_right(Vec a, Vec b) {
    if (!wide_) return block_.apply(is_signed(dtype_) ? Inst::kIdVpsravd : Inst::kIdVpsrlvd, a, b);
    if (is_unsigned(dtype_)) return block_.apply(Inst::kIdVpsrlvq, a, b);
    const Vec fill = less(a, zero());
    return block_.bit_xor(block_.apply(Inst::kIdVpsrlvq, block_.bit_xor(a, fill), b), fill);
  }

  Vec abs(Vec a) {
    if (is_unsigned(dtype_)) return a;
    if (!wide_) return block_.apply(Inst::kIdVpabsd, a);
    const Vec negative = less(a, zero());
    return sub(block_.bit_xor(a, negative), negative);
  }

  Vec sign(Vec a) {
    const Vec negative = less(a, zero());
    return sub(negative, less(zero(), a));
  }

  VectorBlock& block_;
  DType dtype_;
  bool wide_;
};

}  // namespace

bool has_vector_form(const Formula& formula) {
  for (const Term& term : formula.terms) {
    if (term.args[0] >= 0 && !has_vector_form(term.primitive, operand_dtype(formula, term), term.dtype)) return false;
  }
  return true;
}

Lanes lower_constant(VectorBlock& block, DType dtype, std::uint64_t bits) {
  if (is_wide(dtype)) return {block.bits64(bits), block.bits64(bits)};
  const int unused = 64 - 8 * static_cast<int>(size_of(dtype));
  const std::uint64_t high = bits << unused;
  if (dtype == DType::boolean) return {block.bits32(high != 0 ? ~0U : 0)};
  return {block.bits32(static_cast<std::uint32_t>(is_signed(dtype) ? static_cast<std::int64_t>(high) >> unused
                                                                   : static_cast<std::int64_t>(high >> unused)))};
}

Vec lower_arithmetic(VectorBlock& block, Primitive primitive, DType dtype, Vec a, Vec b) {
  if (dtype == DType::boolean) return lower_bool(block, primitive, a, b);
  if (is_float(dtype)) return lower_float(block, primitive, is_wide(dtype) ? 8 : 4, a, b);
  return Integers(block, dtype).lower(primitive, a, b);
}

Lanes lower_term(VectorBlock& block, const Formula& formula, int index, const Lanes* values) {
  const Term& term = formula.terms[index];
  const DType operand = operand_dtype(formula, term);
  Lanes a = values[term.args[0]];
  Lanes b = term.args[1] >= 0 ? values[term.args[1]] : Lanes{};
  if (term.primitive == Primitive::cast) return lower_cast(block, operand, term.dtype, a);
  if (term.primitive == Primitive::select) {
    const Lanes c = values[term.args[2]];
    if (!is_wide(operand)) return {block.select(a.low, b.low, c.low)};
    return {block.select(block.widen(Inst::kIdVpmovsxdq, a.low, 0), b.low, c.low),
            block.select(block.widen(Inst::kIdVpmovsxdq, a.low, 1), b.high, c.high)};
  }

  const DType computed = is_float(operand) && !is_wide(operand) ? DType::float32 : operand;
  a = lower_cast(block, operand, computed, a);
  if (b.low) b = lower_cast(block, operand, computed, b);
  const bool decays = term.primitive == Primitive::exp && is_never_positive(formula, formula.terms[term.args[0]]);
  const auto lower = [&](Vec x, Vec y) {
    return decays ? lower_decay(block, is_wide(operand) ? 8 : 4, x)
                  : lower_arithmetic(block, term.primitive, computed, x, y);
  };
  Lanes result{lower(a.low, b.low)};
  if (is_wide(operand)) result.high = lower(a.high, b.high);
  if (gives_bool(term.primitive)) return is_wide(operand) ? Lanes{block.truncate(result.low, result.high)} : result;
  result.low = wrap(block, computed, result.low);
  return lower_cast(block, computed, operand, result);
}

}  // namespace shapevm::jit
