// The notation in which vector functions are written, for lanes of float32 or of float64.
#pragma once

#include <cmath>
#include <initializer_list>

#include "jit/vector/block.hpp"

namespace shapevm::jit {

class Floats {
 public:
  Floats(VectorBlock& block, int lane_bytes)
      : b_(block),
        wide_(lane_bytes == 8),
        lane_bytes_(lane_bytes),
        mantissa_bits_(wide_ ? 52 : 23),
        bias_(wide_ ? 1023 : 127) {}

  std::uint64_t bits_of(double value) const {
    return wide_ ? std::bit_cast<std::uint64_t>(value) : std::bit_cast<std::uint32_t>(static_cast<float>(value));
  }
  Vec bits(std::uint64_t value) { return wide_ ? b_.bits64(value) : b_.bits32(static_cast<std::uint32_t>(value)); }
  Vec number(double value) { return bits(bits_of(value)); }
  /// Adding it rounds a small number to an integer n, and leaves n + `offset` in the low bits of the sum.
  Vec rounder(int offset) { return number(std::ldexp(1.5, mantissa_bits_) + offset); }

  Vec apply(Inst::Id narrow, Inst::Id wide, Vec x, Vec y) { return b_.apply(wide_ ? wide : narrow, x, y); }
  Vec add(Vec x, Vec y) { return apply(Inst::kIdVaddps, Inst::kIdVaddpd, x, y); }
  Vec sub(Vec x, Vec y) { return apply(Inst::kIdVsubps, Inst::kIdVsubpd, x, y); }
  Vec mul(Vec x, Vec y) { return apply(Inst::kIdVmulps, Inst::kIdVmulpd, x, y); }
  Vec div(Vec x, Vec y) { return apply(Inst::kIdVdivps, Inst::kIdVdivpd, x, y); }
  Vec sqrt(Vec x) { return apply(Inst::kIdVsqrtps, Inst::kIdVsqrtpd, x, {}); }
  Vec multiply_add(Vec x, Vec y, Vec z) { return b_.multiply_add(x, y, z, lane_bytes_); }
  Vec subtract_product(Vec x, Vec y, double factor) { return multiply_add(y, number(-factor), x); }
  // These instructions give their second operand if either is NaN.
  Vec at_most(Vec x, double limit) { return apply(Inst::kIdVminps, Inst::kIdVminpd, number(limit), x); }
  Vec at_least(Vec x, double limit) { return apply(Inst::kIdVmaxps, Inst::kIdVmaxpd, number(limit), x); }
  Vec test(Predicate predicate, Vec x, double y) { return b_.compare_floats(predicate, x, number(y), lane_bytes_); }
  Vec magnitude(Vec x) { return b_.bit_and(x, bits(~bits_of(-0.0))); }
  Vec sign_bit(Vec x) { return b_.bit_and(x, number(-0.0)); }
  Vec with_sign_of(Vec x, Vec size) { return b_.bit_or(size, sign_bit(x)); }
  Vec add_bits(Vec x, std::uint64_t value) { return apply(Inst::kIdVpaddd, Inst::kIdVpaddq, x, bits(value)); }
  Vec shift_right(Vec x, int count) { return b_.apply(wide_ ? Inst::kIdVpsrlq : Inst::kIdVpsrld, x, count); }
  /// From a biased exponent in the low bits.
  Vec power_of_two(Vec x) { return b_.apply(wide_ ? Inst::kIdVpsllq : Inst::kIdVpslld, x, mantissa_bits_); }

  /// The constant term comes first.
  Vec polynomial(Vec x, std::initializer_list<double> coefficients, double factor = 1) {
    const double* next = coefficients.end();
    Vec sum = number(*--next * factor);
    while (next != coefficients.begin()) sum = multiply_add(sum, x, number(*--next * factor));
    return sum;
  }

  /// x + x^3 * P(x^2), given that square.
  Vec odd_polynomial(Vec x, Vec square, std::initializer_list<double> coefficients) {
    return multiply_add(mul(polynomial(square, coefficients), square), x, x);
  }

 protected:
  VectorBlock& b_;
  const bool wide_;
  const int lane_bytes_;
  const int mantissa_bits_;
  const int bias_;
};

}  // namespace shapevm::jit
