// A polynomial written in decimals is a minimax fit for the relative error of the function's float32 result, with each
// coefficient rounded to float32 before the higher ones were fitted again. One written in fractions is a Taylor series.
#include "jit/vector/math.hpp"

#include <algorithm>
#include <limits>
#include <numbers>

#include "jit/vector/trigonometry.hpp"

namespace shapevm::jit {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double log2_e = 1.4426950408889634;

struct Format {
  double ln2_high;
  double ln2_low;
  double exp_underflow;  ///< Below this, exp rounds to 0.
  double exp_overflow;   ///< At this, it is infinite.
  double tanh_flat;      ///< At this, tanh rounds to 1.
};

constexpr Format float32{0x1.62e430p-1, -0x1.05c610p-29, -103.98, 89, 10};
constexpr Format float64{0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56, -745.14, 710, 20};

/// The exponential, the logarithm, and what is built on them.
class Functions : private Floats {
 public:
  Functions(VectorBlock& block, int lane_bytes) : Floats(block, lane_bytes), format_(wide_ ? float64 : float32) {}

  /// e^x, or its half, which overflows later.
  Vec exp(Vec x, bool halved = false) {
    // A result of 0 comes from a factor of 0, since many CPUs take a microcode assist on underflow, and a masked
    // softmax has little else.
    const Vec is_positive = test(Predicate::not_less, x, format_.exp_underflow);
    x = at_least(at_most(x, format_.exp_overflow + (halved ? 1 : 0)), format_.exp_underflow);
    const Vec offset = rounder(2 * bias_ - (halved ? 1 : 0));
    const Vec biased = multiply_add(x, number(log2_e), offset);
    const Vec n = sub(biased, offset);
    const Vec r = subtract_product(subtract_product(x, n, format_.ln2_high), n, format_.ln2_low);
    const Vec scale = !b_.is_avx512 ? b_.bit_and(biased, is_positive) : halved ? sub(n, number(1)) : n;
    const Vec reduced = multiply_add(multiply_add(exp_series(r), r, number(1)), r, number(1));
    if (b_.is_avx512) return apply(Inst::kIdVscalefps, Inst::kIdVscalefpd, b_.bit_and(reduced, is_positive), scale);
    // 2^n in two factors, since it need not be a normal float.
    const Vec half = shift_right(scale, 1);
    const Vec rest = apply(Inst::kIdVpsubd, Inst::kIdVpsubq, scale, half);
    const Vec product = mul(reduced, power_of_two(half));
    return mul(product, power_of_two(rest));
  }

  /// e^x for an x that is at most 0, or NaN. Then one factor can hold 2^n, times a constant that the series undoes.
  Vec decay(Vec x) {
    const int lowest = 1 - bias_ - mantissa_bits_ - 2;  // The n whose factor is 0: any result would round to that.
    x = at_least(x, lowest * std::numbers::ln2);
    const Vec biased = multiply_add(x, number(log2_e), rounder(-lowest));
    const Vec n = sub(biased, rounder(-lowest));
    const Vec r = subtract_product(subtract_product(x, n, format_.ln2_high), n, format_.ln2_low);
    const double unit = std::ldexp(1.0, bias_ + lowest);
    const Vec reduced = multiply_add(multiply_add(exp_series(r, unit), r, number(unit)), r, number(unit));
    return mul(reduced, power_of_two(biased));
  }

  Vec tanh(Vec x) {
    const Vec size = at_most(magnitude(x), format_.tanh_flat);
    const Vec e = expm1_of_twice(size);
    return with_sign_of(x, div(e, add(e, number(2))));
  }

  Vec sigmoid(Vec x) {
    const Vec small = decay(b_.bit_or(x, number(-0.0)));
    const Vec numerator = b_.select(test(Predicate::less, x, 0), small, number(1));
    return div(numerator, add(small, number(1)));
  }

  /// N / (N + D), where N / D approximates erf / erfc. That damps the polynomials' rounding as the result nears 1. A
  /// check of every float from 2^-8 to 4 found at most 3.7 ULP, and no result above 1. Only float32.
  Vec erf(Vec x) {
    const Vec size = at_most(magnitude(x), 4);
    const Vec inside = mul(
        polynomial(size, {1, -0.4845959, 0.21271007, 0.0037165727, 0.0038671345, 0.00046761683, 0.001555529}), size);
    const Vec outside =
        polynomial(size, {0.8862269, -1.4294606, 0.9685088, -0.35260683, 0.07270823, -0.008045871, 0.000373042});
    return with_sign_of(x, div(inside, add(inside, outside)));
  }

  Vec log(Vec x) {
    const auto [n, f] = split(x);
    const Vec result =
        multiply_add(n, number(format_.ln2_high), multiply_add(n, number(format_.ln2_low), reduced_log1p(f)));
    return b_.bit_or(with_limits_of_log(x, result), test(Predicate::less, x, 0));
  }

  /// ln(1 + x), plus the first-order term for what rounding 1 + x lost.
  Vec log1p(Vec x) {
    const Vec sum = add(x, number(1));
    const Vec lost = div(sub(x, sub(sum, number(1))), sum);
    const Vec correction = b_.bit_and(lost, b_.compare_floats(Predicate::ordered, lost, lost, lane_bytes_));
    return with_sign_of(x, add(log(sum), correction));
  }

  /// Only float32.
  Vec sinh(Vec x) {
    const Vec size = magnitude(x);
    const Vec half = exp(size, true);
    const Vec near_zero = odd_polynomial(size, mul(size, size), {0.16666716, 0.008330274, 0.00020372833});
    return with_sign_of(x, b_.select(test(Predicate::less, size, 1), near_zero, sub(half, div(number(0.25), half))));
  }

  Vec cosh(Vec x) {
    const Vec half = exp(magnitude(x), true);
    return add(half, div(number(0.25), half));
  }

  Vec asinh(Vec x) {
    const Vec size = magnitude(x);
    const Vec square = mul(size, size);
    const Vec excess = add(size, div(square, add(sqrt(add(square, number(1))), number(1))));
    return with_sign_of(x, log1p_or_log_of_twice(excess, size));
  }

  Vec acosh(Vec x) {
    const Vec above = sub(x, number(1));
    const Vec excess = add(above, sqrt(multiply_add(above, above, add(above, above))));
    return b_.bit_or(log1p_or_log_of_twice(excess, x), test(Predicate::less, x, 1));
  }

  Vec atanh(Vec x) {
    const Vec size = magnitude(x);
    return with_sign_of(x, mul(log1p(div(add(size, size), sub(number(1), size))), number(0.5)));
  }

  /// Only float32. It works in float64 to about 30 bits, so a power that float32 holds comes out exactly.
  Vec pow(Vec x, Vec y) {
    const Vec size = magnitude(x);
    const auto [n, f] = split(size);
    const Vec exponent = with_limits_of_log(size, n);
    Vec halves[2];
    for (int half = 0; half < 2; ++half) {
      const auto widened = [&](Vec part) { return b_.widen(Inst::kIdVcvtps2pd, part, half); };
      const Vec arguments[] = {widened(exponent), widened(f), widened(y)};
      halves[half] =
          b_.shrink(Inst::kIdVcvtpd2ps, Functions(b_, 8).short_power(arguments[0], arguments[1], arguments[2]));
    }
    const auto is_fraction = [&](Vec value) {
      return b_.compare_floats(Predicate::not_equal, b_.round(VectorBlock::Rounding::nearest, value, 4), value);
    };
    const Vec has_fraction = is_fraction(y);
    const Vec is_odd = b_.unless(has_fraction, is_fraction(mul(y, number(0.5))));
    const Vec is_negative = b_.bit_and(test(Predicate::less, x, 0), test(Predicate::greater, x, -infinity));
    Vec result = b_.bit_or(b_.join(halves[0], halves[1]), b_.bit_and(is_odd, sign_bit(x)));
    result = b_.bit_or(result, b_.bit_and(is_negative, has_fraction));
    // The product of the exponent and the logarithm may be NaN here.
    const Vec is_unit = test(Predicate::equal, b_.select(test(Predicate::equal, magnitude(y), infinity), size, x), 1);
    return b_.select(b_.bit_or(is_unit, test(Predicate::equal, y, 0)), number(1), result);
  }

 private:
  /// A positive number as 2^n * (1 + f), with 1 + f between the square roots of 1/2 and of 2.
  struct Split {
    Vec n;
    Vec f;
  };

  Split split(Vec x) {
    const Vec is_subnormal = test(Predicate::less, x, std::ldexp(1.0, 1 - bias_));
    const double scale = std::ldexp(1.0, mantissa_bits_);
    const Vec normal = b_.select(is_subnormal, mul(x, number(scale)), x);
    const std::uint64_t lowest = bits_of(std::sqrt(0.5));
    const Vec shifted = add_bits(normal, bits_of(1) - lowest);
    const Vec exponent = sub(b_.bit_or(shift_right(shifted, mantissa_bits_), number(scale)), number(scale + bias_));
    const Vec n = sub(exponent, b_.bit_and(is_subnormal, number(mantissa_bits_)));
    const Vec mantissa = b_.bit_and(shifted, bits((std::uint64_t{1} << mantissa_bits_) - 1));
    return {n, sub(add_bits(mantissa, lowest), number(1))};
  }

  /// `logarithm`, unless `x` is 0, infinite or NaN.
  Vec with_limits_of_log(Vec x, Vec logarithm) {
    const Vec finite = b_.select(test(Predicate::less, x, infinity), logarithm, x);
    return b_.select(test(Predicate::equal, x, 0), number(-infinity), finite);
  }

  /// ln(1 + excess), where that sum nears 2 * x as x grows, and `excess` overflows long before x does.
  Vec log1p_or_log_of_twice(Vec excess, Vec x) {
    const Vec is_large = test(Predicate::greater, x, 0x1p54);
    return add(log1p(b_.select(is_large, x, excess)), b_.bit_and(is_large, number(std::numbers::ln2)));
  }

  /// (2^n * (1 + f))^y in float64, for the range and the precision of float32.
  Vec short_power(Vec n, Vec f, Vec y) {
    const Vec s = div(f, add(f, number(2)));
    const Vec atanh = odd_polynomial(s, mul(s, s), {1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11});
    const Vec doublings = at_least(at_most(mul(multiply_add(atanh, number(2 * log2_e), n), y), 200), -200);
    const Vec biased = add(doublings, rounder(bias_));
    const Vec r = mul(sub(doublings, sub(biased, rounder(bias_))), number(std::numbers::ln2));
    return mul(polynomial(r, {1, 1, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320}),
               power_of_two(biased));
  }

  /// (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2, times a power of two.
  Vec exp_series(Vec r, double factor = 1) {
    if (!wide_) return polynomial(r, {0.49999997, 0.16666546, 0.041667435, 0.008366272, 0.0013870696}, factor);
    return polynomial(r,
                      {1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320, 1.0 / 362880,
                       1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800},
                      factor);
  }

  /// e^2x - 1, for x up to 20. The low part of ln 2 matters only where tanh has flattened out.
  Vec expm1_of_twice(Vec x) {
    const Vec offset = rounder(bias_);
    const Vec biased = multiply_add(x, number(2 * log2_e), offset);
    const Vec r = subtract_product(add(x, x), sub(biased, offset), format_.ln2_high);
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

  const Format& format_;
};

struct Function {
  Primitive primitive;
  bool serves_float64;
  Vec (*lower)(VectorBlock& block, int lane_bytes, Vec x, Vec y);
};

template <Vec (Functions::*function)(Vec)>
Vec exponential(VectorBlock& block, int lane_bytes, Vec x, Vec) {
  return (Functions(block, lane_bytes).*function)(x);
}

template <Vec (Trigonometry::*function)(Vec)>
Vec circular(VectorBlock& block, int, Vec x, Vec) {
  return (Trigonometry(block).*function)(x);
}

constexpr Function functions[] = {
    {Primitive::exp, true, [](VectorBlock& block, int lane, Vec x, Vec) { return Functions(block, lane).exp(x); }},
    {Primitive::pow, false, [](VectorBlock& block, int, Vec x, Vec y) { return Functions(block, 4).pow(x, y); }},
    {Primitive::log, true, exponential<&Functions::log>},
    {Primitive::log1p, true, exponential<&Functions::log1p>},
    {Primitive::sigmoid, true, exponential<&Functions::sigmoid>},
    {Primitive::erf, false, exponential<&Functions::erf>},
    {Primitive::sinh, false, exponential<&Functions::sinh>},
    {Primitive::cosh, true, exponential<&Functions::cosh>},
    {Primitive::tanh, true, exponential<&Functions::tanh>},
    {Primitive::asinh, true, exponential<&Functions::asinh>},
    {Primitive::acosh, true, exponential<&Functions::acosh>},
    {Primitive::atanh, true, exponential<&Functions::atanh>},
    {Primitive::sin, false, circular<&Trigonometry::sin>},
    {Primitive::cos, false, circular<&Trigonometry::cos>},
    {Primitive::tan, false, circular<&Trigonometry::tan>},
    {Primitive::asin, false, circular<&Trigonometry::asin>},
    {Primitive::acos, false, circular<&Trigonometry::acos>},
    {Primitive::atan, false, circular<&Trigonometry::atan>},
};

const Function* find_function(Primitive primitive) {
  const Function* found = std::ranges::find(functions, primitive, &Function::primitive);
  return found != std::end(functions) ? found : nullptr;
}

}  // namespace

bool is_function(Primitive primitive) { return find_function(primitive) != nullptr; }

bool has_vector_function(Primitive primitive, int lane_bytes) {
  return is_function(primitive) && (lane_bytes == 4 || find_function(primitive)->serves_float64);
}

Vec lower_decay(VectorBlock& block, int lane_bytes, Vec x) { return Functions(block, lane_bytes).decay(x); }

Vec lower_function(VectorBlock& block, Primitive primitive, int lane_bytes, Vec x, Vec y) {
  return find_function(primitive)->lower(block, lane_bytes, x, y);
}

}  // namespace shapevm::jit
