// A polynomial written in decimals is a minimax fit for the relative error of the function's float32 result, with each
// coefficient rounded to float32 before the higher ones were fitted again. One written in fractions is a Taylor series.
#include "jit/vector/math.hpp"

#include <cmath>
#include <initializer_list>
#include <limits>

namespace shapevm::jit {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double log2_e = 1.4426950408889634;

struct Format {
  int lane_bytes;
  int mantissa_bits;
  int bias;
  double ln2_high;
  double ln2_low;
  double exp_underflow;  ///< Below this, exp rounds to 0.
  double exp_overflow;   ///< At this, it is infinite.
  double tanh_flat;      ///< At this, tanh rounds to 1.
};

constexpr Format float32{4, 23, 127, 0x1.62e430p-1, -0x1.05c610p-29, -103.98, 89, 10};
constexpr Format float64{8, 52, 1023, 0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56, -745.14, 710, 20};

/// Three floats of pi / 2 reduce angles up to here exactly enough. The C library takes the rest.
constexpr float largest_angle = 0x1p17F;

template <bool Cosine>
void patch_large_angles(float* results, const float* angles, int lanes) {
  for (int i = 0; i < lanes; ++i) {
    if (std::abs(angles[i]) > largest_angle) results[i] = Cosine ? std::cos(angles[i]) : std::sin(angles[i]);
  }
}

class Functions {
 public:
  Functions(VectorBlock& block, const Format& format) : b_(block), format_(format), wide_(format.lane_bytes == 8) {}

  Vec exp(Vec x) {
    // A result of 0 comes from a factor of 0, since many CPUs take a microcode assist on underflow, and a masked
    // softmax has little else.
    const Vec is_positive = test(Predicate::not_less, x, format_.exp_underflow);
    x = at_least(at_most(x, format_.exp_overflow), format_.exp_underflow);
    const Vec offset = rounder(2 * format_.bias);
    const Vec biased = multiply_add(x, number(log2_e), offset);
    const Vec n = sub(biased, offset);
    const Vec r = subtract_product(subtract_product(x, n, format_.ln2_high), n, format_.ln2_low);
    const Vec scale = b_.is_avx512 ? n : b_.bit_and(biased, is_positive);
    const Vec reduced = multiply_add(multiply_add(exp_series(r), r, number(1)), r, number(1));
    if (b_.is_avx512) return apply(Inst::kIdVscalefps, Inst::kIdVscalefpd, b_.bit_and(reduced, is_positive), scale);
    // 2^n in two factors, since it need not be a normal float.
    const Vec half = shift_right(scale, 1);
    const Vec rest = apply(Inst::kIdVpsubd, Inst::kIdVpsubq, scale, half);
    const Vec product = mul(reduced, power_of_two(half));
    return mul(product, power_of_two(rest));
  }

  Vec tanh(Vec x) {
    const Vec size = at_most(magnitude(x), format_.tanh_flat);
    const Vec e = expm1(size, true);
    return with_sign_of(x, div(e, add(e, number(2))));
  }

  Vec sigmoid(Vec x) {
    const Vec small = exp(b_.bit_or(x, number(-0.0)));
    const Vec numerator = b_.select(test(Predicate::less, x, 0), small, number(1));
    return div(numerator, add(small, number(1)));
  }

  /// 1 - erfc(a), through -ln erfc(a) = a * (1 + P(a)), which is smooth enough for one polynomial. Only float32.
  Vec erf(Vec x) {
    const Vec size = at_most(magnitude(x), 4);
    const Vec series = polynomial(size, {0.12837917, 0.63661957, 0.102776304, -0.01914782, -0.00016951175, 0.0016756874,
                                         -0.0006373708, 0.00011886361, -9.388222e-06});
    return with_sign_of(x, magnitude(expm1(b_.bit_or(multiply_add(series, size, size), number(-0.0)))));
  }

  Vec log(Vec x) {
    const Vec is_subnormal = test(Predicate::less, x, std::ldexp(1.0, 1 - format_.bias));
    const double scale = std::ldexp(1.0, format_.mantissa_bits);
    const Vec normal = b_.select(is_subnormal, mul(x, number(scale)), x);
    // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and of 2.
    const std::uint64_t lowest = bits_of(std::sqrt(0.5));
    const Vec shifted = add_bits(normal, bits_of(1) - lowest);
    const Vec exponent =
        sub(b_.bit_or(shift_right(shifted, format_.mantissa_bits), number(scale)), number(scale + format_.bias));
    const Vec n = sub(exponent, b_.bit_and(is_subnormal, number(format_.mantissa_bits)));
    const Vec mantissa = b_.bit_and(shifted, bits((std::uint64_t{1} << format_.mantissa_bits) - 1));
    Vec result = reduced_log1p(sub(add_bits(mantissa, lowest), number(1)));
    result = multiply_add(n, number(format_.ln2_high), multiply_add(n, number(format_.ln2_low), result));
    result = b_.select(test(Predicate::less, x, infinity), result, x);
    result = b_.select(test(Predicate::equal, x, 0), number(-infinity), result);
    return b_.bit_or(result, test(Predicate::less, x, 0));
  }

  /// ln(1 + x), plus the first-order term for what rounding 1 + x lost.
  Vec log1p(Vec x) {
    const Vec sum = add(x, number(1));
    const Vec lost = div(sub(x, sub(sum, number(1))), sum);
    const Vec correction = b_.bit_and(lost, b_.compare_floats(Predicate::ordered, lost, lost, format_.lane_bytes));
    return with_sign_of(x, add(log(sum), correction));
  }

  /// Only float32.
  Vec sine(Vec x, bool cosine) {
    Vec r = magnitude(x);
    const Vec offset = rounder(cosine ? 1 : 0);  // The cosine is a quadrant ahead.
    const Vec quadrant = multiply_add(r, number(0.63661977), offset);
    const Vec n = sub(quadrant, offset);
    for (const double part : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}) r = subtract_product(r, n, part);
    const Vec square = mul(r, r);
    const Vec odd_terms = polynomial(square, {-1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880});
    const Vec sin = multiply_add(mul(odd_terms, square), r, r);
    const Vec cos = polynomial(square, {1, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800});
    Vec result = b_.select(b_.apply(Inst::kIdVpsrad, b_.apply(Inst::kIdVpslld, quadrant, 31), 31), cos, sin);
    const Vec second_half = b_.apply(Inst::kIdVpslld, quadrant, 30);
    result = b_.bit_xor(result, b_.bit_and(cosine ? second_half : b_.bit_xor(second_half, x), number(-0.0)));
    const Vec is_large = test(Predicate::greater, magnitude(x), largest_angle);
    const LanePatch patch = cosine ? patch_large_angles<true> : patch_large_angles<false>;
    return b_.append({.kind = Operation::Kind::patch,
                      .args = {result, x, is_large},
                      .bits = reinterpret_cast<std::uintptr_t>(patch)});
  }

 private:
  std::uint64_t bits_of(double value) const {
    return wide_ ? std::bit_cast<std::uint64_t>(value) : std::bit_cast<std::uint32_t>(static_cast<float>(value));
  }
  Vec bits(std::uint64_t value) { return wide_ ? b_.bits64(value) : b_.bits32(static_cast<std::uint32_t>(value)); }
  Vec number(double value) { return bits(bits_of(value)); }
  /// Adding it rounds a small number to an integer n, and leaves n + `offset` in the low bits of the sum.
  Vec rounder(int offset) { return number(std::ldexp(1.5, format_.mantissa_bits) + offset); }

  Vec apply(Inst::Id narrow, Inst::Id wide, Vec x, Vec y) { return b_.apply(wide_ ? wide : narrow, x, y); }
  Vec add(Vec x, Vec y) { return apply(Inst::kIdVaddps, Inst::kIdVaddpd, x, y); }
  Vec sub(Vec x, Vec y) { return apply(Inst::kIdVsubps, Inst::kIdVsubpd, x, y); }
  Vec mul(Vec x, Vec y) { return apply(Inst::kIdVmulps, Inst::kIdVmulpd, x, y); }
  Vec div(Vec x, Vec y) { return apply(Inst::kIdVdivps, Inst::kIdVdivpd, x, y); }
  Vec multiply_add(Vec x, Vec y, Vec z) { return b_.multiply_add(x, y, z, format_.lane_bytes); }
  Vec subtract_product(Vec x, Vec y, double factor) { return multiply_add(y, number(-factor), x); }
  // These instructions give their second operand if either is NaN.
  Vec at_most(Vec x, double limit) { return apply(Inst::kIdVminps, Inst::kIdVminpd, number(limit), x); }
  Vec at_least(Vec x, double limit) { return apply(Inst::kIdVmaxps, Inst::kIdVmaxpd, number(limit), x); }
  Vec test(Predicate predicate, Vec x, double y) {
    return b_.compare_floats(predicate, x, number(y), format_.lane_bytes);
  }
  Vec magnitude(Vec x) { return b_.bit_and(x, bits(~bits_of(-0.0))); }
  Vec with_sign_of(Vec x, Vec size) { return b_.bit_or(size, b_.bit_and(x, number(-0.0))); }
  Vec add_bits(Vec x, std::uint64_t value) { return apply(Inst::kIdVpaddd, Inst::kIdVpaddq, x, bits(value)); }
  Vec shift_right(Vec x, int count) { return b_.apply(wide_ ? Inst::kIdVpsrlq : Inst::kIdVpsrld, x, count); }
  /// From a biased exponent in the low bits.
  Vec power_of_two(Vec x) { return b_.apply(wide_ ? Inst::kIdVpsllq : Inst::kIdVpslld, x, format_.mantissa_bits); }

  /// The constant term comes first.
  Vec polynomial(Vec x, std::initializer_list<double> coefficients) {
    const double* next = coefficients.end();
    Vec sum = number(*--next);
    while (next != coefficients.begin()) sum = multiply_add(sum, x, number(*--next));
    return sum;
  }

  /// (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2.
  Vec exp_series(Vec r) {
    if (!wide_) return polynomial(r, {0.49999997, 0.16666546, 0.041667435, 0.008366272, 0.0013870696});
    return polynomial(r, {1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880,
                          1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800});
  }

  /// e^x - 1, or e^2x - 1, for an exponent within 40 of 0. The low part of ln 2 matters only where tanh and erf have
  /// flattened out. Latency bounds their loops, so the doubling and the square stand beside the main chain.
  Vec expm1(Vec x, bool doubled = false) {
    const Vec offset = rounder(format_.bias);
    const Vec biased = multiply_add(x, number(doubled ? 2 * log2_e : log2_e), offset);
    const Vec r = subtract_product(doubled ? add(x, x) : x, sub(biased, offset), format_.ln2_high);
    const Vec reduced = multiply_add(exp_series(r), mul(r, r), r);
    const Vec scale = power_of_two(biased);
    return multiply_add(reduced, scale, sub(scale, number(1)));
  }

  /// ln(1 + f) for 1 + f between the square roots of 1/2 and of 2.
  Vec reduced_log1p(Vec f) {
    if (!wide_) {
      const Vec series = polynomial(
          f, {-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.1657003, 0.14916763, -0.14309868, 0.087405376});
      return multiply_add(mul(series, f), f, f);
    }
    // 2 atanh(s) for s = f / (2 + f). Its first term, 2s, is f - s * f, which leaves less to rounding.
    const Vec s = div(f, add(f, number(2)));
    const Vec square = mul(s, s);
    const Vec series = polynomial(
        square, {2.0 / 3, 2.0 / 5, 2.0 / 7, 2.0 / 9, 2.0 / 11, 2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19, 2.0 / 21});
    return multiply_add(sub(mul(series, square), f), s, f);
  }

  VectorBlock& b_;
  const Format& format_;
  bool wide_;
};

}  // namespace

bool has_vector_function(Primitive primitive, int lane_bytes) {
  return primitive >= Primitive::exp && primitive <= (lane_bytes == 4 ? Primitive::cos : Primitive::sigmoid);
}

Vec lower_function(VectorBlock& block, Primitive primitive, int lane_bytes, Vec x) {
  Functions functions(block, lane_bytes == 4 ? float32 : float64);
  // clang-format off
  switch (primitive) {
    case Primitive::exp: return functions.exp(x);
    case Primitive::log: return functions.log(x);
    case Primitive::log1p: return functions.log1p(x);
    case Primitive::tanh: return functions.tanh(x);
    case Primitive::sigmoid: return functions.sigmoid(x);
    case Primitive::erf: return functions.erf(x);
    default: return functions.sine(x, primitive == Primitive::cos);
  }
  // clang-format on
}

}  // namespace shapevm::jit
