// Conversions between dtypes. AVX2 has none between floats and 64-bit or unsigned integers, so those are built from
// float64 arithmetic that is exact.
#include "jit/vector/terms.hpp"

namespace shapevm::jit {
namespace {

using Rounding = VectorBlock::Rounding;

template <typename Function>
Lanes both_halves(Lanes x, Function function) {
  const Vec low = function(x.low);
  return {low, function(x.high)};
}

Lanes widen(VectorBlock& b, Inst::Id instruction, Vec x) {
  return {b.widen(instruction, x, 0), b.widen(instruction, x, 1)};
}

Vec to_float32(VectorBlock& b, Lanes doubles) {
  const Lanes halves = both_halves(doubles, [&](Vec x) { return b.shrink(Inst::kIdVcvtpd2ps, x); });
  return b.join(halves.low, halves.high);
}

Vec from_short_float(VectorBlock& b, DType dtype, Vec x) {
  return dtype == DType::bfloat16 ? b.apply(Inst::kIdVpslld, x, 16) : b.widen(Inst::kIdVcvtph2ps, b.pack(x, 2), 0);
}

Vec to_short_float(VectorBlock& b, DType dtype, Vec x) {
  if (dtype == DType::float16) return b.widen(Inst::kIdVpmovzxwd, b.shrink(Inst::kIdVcvtps2ph, x, 0), 0);
  const Vec odd = b.bit_and(b.apply(Inst::kIdVpsrld, x, 16), b.bits32(1));
  const Vec rounded = b.apply(Inst::kIdVpaddd, b.apply(Inst::kIdVpaddd, odd, b.bits32(0x7fff)), x);
  const Vec quiet = b.bit_or(x, b.bits32(0x400000));
  return b.apply(Inst::kIdVpsrld, b.select(b.compare_floats(Predicate::unordered, x, x), quiet, rounded), 16);
}

/// Each 32-bit half goes into the mantissa of a power of two. Only the last addition rounds.
Vec integer_to_double(VectorBlock& b, Vec x, bool has_sign) {
  const std::uint64_t high_bits = std::bit_cast<std::uint64_t>(0x1p84) | (has_sign ? 0x80000000 : 0);
  const Vec high = b.bit_xor(b.apply(Inst::kIdVpsrlq, x, 32), b.bits64(high_bits));
  const Vec low = b.bit_or(b.bit_and(x, b.bits64(0xffffffff)), b.float64(0x1p52));
  return b.apply(Inst::kIdVaddpd, b.apply(Inst::kIdVsubpd, high, b.float64(std::bit_cast<double>(high_bits) + 0x1p52)),
                 low);
}

/// Folds the bits that a float64 would round away into one, so that rounding on to float32 is still correct.
Vec with_sticky_bit(VectorBlock& b, Vec x, bool has_sign) {
  const Vec low_bits = b.bits64(0x7ff);
  const Vec sticky = b.unless(low_bits, b.bit_or(b.apply(Inst::kIdVpaddq, b.bit_and(x, low_bits), low_bits), x));
  const Vec shifted = has_sign ? b.apply(Inst::kIdVpaddq, x, b.bits64(std::uint64_t{1} << 52)) : x;
  const Vec is_exact = b.compare(Inst::kIdVpcmpeqq, 8, b.apply(Inst::kIdVpsrlq, shifted, 53), b.bits64(0));
  return b.select(is_exact, x, sticky);
}

/// The result is in 64-bit lanes, of which a 32-bit dtype may use only the low half.
Vec double_to_integer(VectorBlock& b, DType to, Vec x) {
  const Vec rounder = b.float64(0x1.8p52);  // Adding it leaves a small integer in the low bits.
  const auto highest = static_cast<double>(highest_integer(to));
  const auto lowest = static_cast<double>(static_cast<std::int64_t>(lowest_integer(to)));
  x = b.bit_and(x, b.compare_floats(Predicate::ordered, x, x, 8));
  Vec whole = b.apply(Inst::kIdVmaxpd, b.round(Rounding::toward_zero, x, 8), b.float64(lowest));
  if (!is_wide(to)) return b.apply(Inst::kIdVaddpd, b.apply(Inst::kIdVminpd, whole, b.float64(highest)), rounder);
  const Vec high = b.round(Rounding::down, b.apply(Inst::kIdVmulpd, whole, b.float64(0x1p-32)), 8);
  const Vec low = b.apply(Inst::kIdVsubpd, whole, b.apply(Inst::kIdVmulpd, high, b.float64(0x1p32)));
  const Vec high_bits = b.apply(Inst::kIdVpsllq, b.apply(Inst::kIdVaddpd, high, rounder), 32);
  const Vec bits = b.bit_or(high_bits, b.bit_and(b.apply(Inst::kIdVaddpd, low, rounder), b.bits64(0xffffffff)));
  const Vec is_over = b.compare_floats(Predicate::greater_equal, x, b.float64(highest), 8);
  return b.select(is_over, b.bits64(highest_integer(to)), bits);
}

/// For the dtypes that fit an int32.
Vec float_to_integer(VectorBlock& b, DType to, Vec x) {
  // For an unsigned dtype, the maximum below already turns NaN into 0.
  if (is_signed(to)) x = b.bit_and(x, b.compare_floats(Predicate::ordered, x, x));
  if (to == DType::int32) {
    // Out of range, the instruction gives the lowest integer, whose complement is the highest.
    const Vec is_over = b.compare_floats(Predicate::greater_equal, x, b.float32(0x1p31F));
    return b.bit_xor(b.apply(Inst::kIdVcvttps2dq, x), is_over);
  }
  x = b.apply(Inst::kIdVmaxps, x, b.float32(static_cast<float>(static_cast<std::int64_t>(lowest_integer(to)))));
  return b.apply(Inst::kIdVcvttps2dq, b.apply(Inst::kIdVminps, x, b.float32(static_cast<float>(highest_integer(to)))));
}

Vec is_nonzero(VectorBlock& b, DType from, Lanes x) {
  const int lane = is_wide(from) ? 8 : 4;
  const auto test = [&](Vec part) {
    if (is_float(from)) return b.compare_floats(Predicate::not_equal, part, b.bits32(0), lane);
    return b.bit_not(lower_arithmetic(b, Primitive::equal, from, part, b.bits32(0)));
  };
  if (!is_wide(from)) return test(x.low);
  const Lanes halves = both_halves(x, test);
  return b.truncate(halves.low, halves.high);
}

Lanes from_integer(VectorBlock& b, DType from, DType to, Lanes x) {
  const bool has_sign = is_signed(from);
  if (!is_wide(from)) {
    if (is_integer(to) && !is_wide(to)) return {wrap(b, to, x.low)};
    if (from != DType::uint32 && to == DType::float32) return {b.apply(Inst::kIdVcvtdq2ps, x.low)};
    if (from != DType::uint32 && to == DType::float64) return widen(b, Inst::kIdVcvtdq2pd, x.low);
    x = widen(b, has_sign ? Inst::kIdVpmovsxdq : Inst::kIdVpmovzxdq, x.low);
  }
  if (is_integer(to)) return is_wide(to) ? x : Lanes{wrap(b, to, b.truncate(x.low, x.high))};
  const Lanes doubles = both_halves(x, [&](Vec part) {
    return integer_to_double(b, to == DType::float32 && is_wide(from) ? with_sticky_bit(b, part, has_sign) : part,
                             has_sign);
  });
  return to == DType::float64 ? doubles : Lanes{to_float32(b, doubles)};
}

}  // namespace

Vec wrap(VectorBlock& block, DType dtype, Vec x) {
  const int unused = 32 - 8 * static_cast<int>(size_of(dtype));
  if (!is_integer(dtype) || unused <= 0) return x;
  if (is_unsigned(dtype)) return block.bit_and(x, block.bits32(~0U >> unused));
  return block.apply(Inst::kIdVpsrad, block.apply(Inst::kIdVpslld, x, unused), unused);
}

Lanes lower_cast(VectorBlock& block, DType from, DType to, Lanes x) {
  if (from == to) return x;
  if (from == DType::boolean) {
    const Vec one = is_float(to) ? block.float32(1) : block.bits32(1);
    return lower_cast(block, is_float(to) ? DType::float32 : DType::int32, to, {block.bit_and(x.low, one)});
  }
  if (is_float(from) && size_of(from) == 2) {
    return lower_cast(block, DType::float32, to, {from_short_float(block, from, x.low)});
  }
  if (is_float(to) && size_of(to) == 2)
    return {to_short_float(block, to, lower_cast(block, from, DType::float32, x).low)};
  if (to == DType::boolean) return {is_nonzero(block, from, x)};
  if (is_integer(from)) return from_integer(block, from, to, x);
  if (from == DType::float32) {
    if (!is_wide(to) && to != DType::uint32) return {float_to_integer(block, to, x.low)};
    x = widen(block, Inst::kIdVcvtps2pd, x.low);
  }
  if (is_float(to)) return is_wide(to) ? x : Lanes{to_float32(block, x)};
  x = both_halves(x, [&](Vec part) { return double_to_integer(block, to, part); });
  return is_wide(to) ? x : Lanes{block.truncate(x.low, x.high)};
}

}  // namespace shapevm::jit
