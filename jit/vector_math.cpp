// Unless a comment says otherwise, a polynomial is a minimax fit for the relative error of the function's result, with
// each coefficient rounded to float32 before the higher ones were fitted again.
#include "jit/vector_math.hpp"

#include <cmath>
#include <initializer_list>
#include <limits>

namespace shapevm::jit {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float log2_e = 1.44269504F;
constexpr float ln2_high = 0x1.62e430p-1F;
constexpr float ln2_low = -0x1.05c610p-29F;
/// Adding this rounds a small number to an integer, which is then the low bits of the sum.
constexpr float rounder = 0x1.8p23F;

Vec add(VectorBlock& b, Vec x, Vec y) { return b.apply(Inst::kIdVaddps, x, y); }
Vec sub(VectorBlock& b, Vec x, Vec y) { return b.apply(Inst::kIdVsubps, x, y); }
Vec mul(VectorBlock& b, Vec x, Vec y) { return b.apply(Inst::kIdVmulps, x, y); }
Vec div(VectorBlock& b, Vec x, Vec y) { return b.apply(Inst::kIdVdivps, x, y); }
Vec magnitude(VectorBlock& b, Vec x) { return b.bit_and(x, b.bits32(0x7fffffff)); }
Vec sign_bit(VectorBlock& b, Vec x) { return b.bit_and(x, b.bits32(0x80000000)); }
// vminps and vmaxps give their second operand if either is NaN.
Vec at_most(VectorBlock& b, Vec x, float limit) { return b.apply(Inst::kIdVminps, b.float32(limit), x); }
Vec at_least(VectorBlock& b, Vec x, float limit) { return b.apply(Inst::kIdVmaxps, b.float32(limit), x); }

/// The constant term comes first.
Vec polynomial(VectorBlock& b, Vec x, std::initializer_list<float> coefficients) {
  const float* next = coefficients.end();
  Vec sum = b.float32(*--next);
  while (next != coefficients.begin()) sum = b.multiply_add(sum, x, b.float32(*--next));
  return sum;
}

/// (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2.
Vec exp_series(VectorBlock& b, Vec r) {
  return polynomial(b, r, {0.49999997F, 0.16666546F, 0.041667435F, 0.008366272F, 0.0013870696F});
}

Vec exp(VectorBlock& b, Vec x) {
  // Below this the result rounds to 0. It gets there by a factor of 0, since many CPUs take a microcode assist on
  // underflow, and a masked softmax has little else.
  constexpr float lowest = -103.98F;
  const Vec is_positive = b.compare_floats(Predicate::not_less, x, b.float32(lowest));
  x = at_least(b, at_most(b, x, 89), lowest);
  const Vec offset = b.float32(rounder + 2 * 127);
  const Vec biased = b.multiply_add(x, b.float32(log2_e), offset);
  const Vec n = sub(b, biased, offset);
  const Vec r = b.subtract_product(b.subtract_product(x, n, b.float32(ln2_high)), n, b.float32(ln2_low));
  const auto reduced_exp = [&] {
    return b.multiply_add(b.multiply_add(exp_series(b, r), r, b.float32(1)), r, b.float32(1));
  };
  if (b.is_avx512) return b.apply(Inst::kIdVscalefps, b.bit_and(reduced_exp(), is_positive), n);
  // 2^n in two factors, since it need not be a normal float.
  const Vec half = b.apply(Inst::kIdVpsrld, biased, 1);
  const Vec second = b.bit_and(b.apply(Inst::kIdVpslld, b.apply(Inst::kIdVpsubd, biased, half), 23), is_positive);
  const Vec first = b.apply(Inst::kIdVpslld, half, 23);
  return mul(b, mul(b, reduced_exp(), first), second);
}

/// e^x - 1 for |x| <= 20. The low part of ln 2 matters only where tanh and erf have flattened out.
Vec expm1(VectorBlock& b, Vec x) {
  const Vec offset = b.float32(rounder + 127);
  const Vec biased = b.multiply_add(x, b.float32(log2_e), offset);
  const Vec r = b.subtract_product(x, sub(b, biased, offset), b.float32(ln2_high));
  const Vec reduced = b.multiply_add(mul(b, exp_series(b, r), r), r, r);
  const Vec scale = b.apply(Inst::kIdVpslld, biased, 23);
  return b.multiply_add(reduced, scale, sub(b, scale, b.float32(1)));
}

Vec tanh(VectorBlock& b, Vec x) {
  const Vec size = at_most(b, magnitude(b, x), 10);
  const Vec e = expm1(b, add(b, size, size));
  const Vec result = div(b, e, add(b, e, b.float32(2)));
  return b.bit_or(result, sign_bit(b, x));
}

Vec sigmoid(VectorBlock& b, Vec x) {
  const Vec one = b.float32(1);
  const Vec small = exp(b, b.bit_or(x, b.bits32(0x80000000)));
  const Vec numerator = b.select(b.compare_floats(Predicate::less, x, b.float32(0)), small, one);
  return div(b, numerator, add(b, small, one));
}

/// 1 - erfc(a), through ln erfc(a) = a * (P(a) - 1), which is smooth enough for one polynomial.
Vec erf(VectorBlock& b, Vec x) {
  const Vec size = at_most(b, magnitude(b, x), 4);
  const Vec series = polynomial(b, size,
                                {0.12837917F, 0.63661957F, 0.102776304F, -0.01914782F, -0.00016951175F, 0.0016756874F,
                                 -0.0006373708F, 0.00011886361F, -9.388222e-06F});
  const Vec exponent = b.bit_or(b.multiply_add(series, size, size), b.bits32(0x80000000));
  const Vec result = magnitude(b, expm1(b, exponent));
  return b.bit_or(result, sign_bit(b, x));
}

Vec log(VectorBlock& b, Vec x) {
  const Vec is_subnormal = b.compare_floats(Predicate::less, x, b.float32(0x1p-126F));
  const Vec normal = b.select(is_subnormal, mul(b, x, b.float32(0x1p23F)), x);
  // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and of 2.
  const Vec lowest = b.float32(0.70710677F);
  const Vec shifted = b.apply(Inst::kIdVpsubd, normal, lowest);
  const Vec exponent = b.apply(Inst::kIdVcvtdq2ps, b.apply(Inst::kIdVpsrad, shifted, 23));
  const Vec n = sub(b, exponent, b.bit_and(is_subnormal, b.float32(23)));
  const Vec f = sub(b, b.apply(Inst::kIdVpaddd, b.bit_and(shifted, b.bits32(0x7fffff)), lowest), b.float32(1));
  const Vec series = polynomial(
      b, f,
      {-0.4999999F, 0.33333948F, -0.25001785F, 0.19962157F, -0.1657003F, 0.14916763F, -0.14309868F, 0.087405376F});
  Vec result = b.multiply_add(mul(b, series, f), f, f);
  result = b.multiply_add(n, b.float32(ln2_high), b.multiply_add(n, b.float32(ln2_low), result));
  result = b.select(b.compare_floats(Predicate::less, x, b.float32(infinity)), result, x);
  result = b.select(b.compare_floats(Predicate::equal, x, b.float32(0)), b.float32(-infinity), result);
  return b.bit_or(result, b.compare_floats(Predicate::less, x, b.float32(0)));
}

/// ln(1 + x), plus the first-order term for what rounding 1 + x lost.
Vec log1p(VectorBlock& b, Vec x) {
  const Vec sum = add(b, x, b.float32(1));
  const Vec lost = div(b, sub(b, x, sub(b, sum, b.float32(1))), sum);
  const Vec correction = b.bit_and(lost, b.compare_floats(Predicate::ordered, lost, lost));
  const Vec result = add(b, log(b, sum), correction);
  return b.bit_or(result, sign_bit(b, x));
}

/// Three floats of pi / 2 reduce angles up to here exactly enough. The C library takes the rest.
constexpr float largest_angle = 0x1p17F;

template <bool Cosine>
void patch_large_angles(float* results, const float* angles, int lanes) {
  for (int i = 0; i < lanes; ++i) {
    if (std::abs(angles[i]) > largest_angle) results[i] = Cosine ? std::cos(angles[i]) : std::sin(angles[i]);
  }
}

template <bool Cosine>
Vec sine(VectorBlock& b, Vec x) {
  Vec r = magnitude(b, x);
  const Vec offset = b.float32(rounder + (Cosine ? 1 : 0));  // The cosine is a quadrant ahead.
  const Vec quadrant = b.multiply_add(r, b.float32(0.63661977F), offset);
  const Vec n = sub(b, quadrant, offset);
  for (const float part : {0x1.921fb6p0F, -0x1.777a5cp-25F, -0x1.ee59dap-50F})
    r = b.subtract_product(r, n, b.float32(part));
  // Taylor series, for |r| <= pi / 4.
  const Vec square = mul(b, r, r);
  const Vec odd_terms = polynomial(b, square, {-1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880});
  const Vec sin = b.multiply_add(mul(b, odd_terms, square), r, r);
  const Vec cos = polynomial(b, square, {1, -0.5F, 1.0F / 24, -1.0F / 720, 1.0F / 40320, -1.0F / 3628800});
  Vec result = b.select(b.apply(Inst::kIdVpsrad, b.apply(Inst::kIdVpslld, quadrant, 31), 31), cos, sin);
  const Vec second_half = b.apply(Inst::kIdVpslld, quadrant, 30);
  result = b.bit_xor(result, sign_bit(b, Cosine ? second_half : b.bit_xor(second_half, x)));
  const Vec is_large = b.compare_floats(Predicate::greater, magnitude(b, x), b.float32(largest_angle));
  const LanePatch patch = patch_large_angles<Cosine>;
  return b.append(
      {.kind = Operation::Kind::patch, .args = {result, x, is_large}, .bits = reinterpret_cast<std::uintptr_t>(patch)});
}

}  // namespace

VectorFunction vector_function(Primitive primitive) {
  // clang-format off
  switch (primitive) {
    case Primitive::exp: return exp;
    case Primitive::log: return log;
    case Primitive::log1p: return log1p;
    case Primitive::tanh: return tanh;
    case Primitive::sigmoid: return sigmoid;
    case Primitive::erf: return erf;
    case Primitive::sin: return sine<false>;
    case Primitive::cos: return sine<true>;
    default: return nullptr;
  }
  // clang-format on
}

}  // namespace shapevm::jit
