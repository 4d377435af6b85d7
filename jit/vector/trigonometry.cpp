// The polynomials are written as math.cpp says.
#include "jit/vector/trigonometry.hpp"

#include <numbers>

namespace shapevm::jit {
namespace {

using std::numbers::pi;

/// Three floats of pi / 2 reduce angles up to here exactly enough. The C library takes the rest.
constexpr float largest_angle = 0x1p17F;

template <float (*function)(float)>
void patch_large_angles(float* results, const float* angles, int lanes) {
  for (int i = 0; i < lanes; ++i) {
    if (std::abs(angles[i]) > largest_angle) results[i] = function(angles[i]);
  }
}

}  // namespace

Trigonometry::Reduced Trigonometry::reduce(Vec size, int quadrants_per_step) {
  const Vec steps = multiply_add(size, number(2 / pi / quadrants_per_step), rounder(0));
  const Vec n = sub(steps, rounder(0));
  for (const double part : {0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}) {
    size = subtract_product(size, n, part * quadrants_per_step);
  }
  return {steps, size};
}

Trigonometry::Quadrant Trigonometry::quadrant_of(Vec size) {
  const auto [count, r] = reduce(size, 1);
  const Vec square = mul(r, r);
  return {count, b_.apply(Inst::kIdVpsrad, b_.apply(Inst::kIdVpslld, count, 31), 31),
          odd_polynomial(r, square, {-1.0 / 6, 1.0 / 120, -1.0 / 5040, 1.0 / 362880}),
          polynomial(square, {1, -1.0 / 2, 1.0 / 24, -1.0 / 720, 1.0 / 40320, -1.0 / 3628800})};
}

Vec Trigonometry::with_large_angles(Vec result, Vec x, Vec size, LanePatch patch) {
  const Vec is_large = test(Predicate::greater, size, largest_angle);
  return b_.append(
      {.kind = Operation::Kind::patch, .args = {result, x, is_large}, .bits = reinterpret_cast<std::uintptr_t>(patch)});
}

/// One polynomial spans a half turn. It may round past 1 at the ends, which no caller expects of a sine.
Vec Trigonometry::sin(Vec x) {
  const Vec size = magnitude(x);
  const auto [half_turns, r] = reduce(size, 2);
  const Vec sine = odd_polynomial(r, mul(r, r), {-0.1666666, 0.0083330665, -0.0001980944, 2.6051405e-06});
  const Vec sign = b_.bit_xor(b_.apply(Inst::kIdVpslld, half_turns, 31), sign_bit(x));
  return with_large_angles(b_.bit_xor(at_least(at_most(sine, 1), -1), sign), x, size, patch_large_angles<::sinf>);
}

Vec Trigonometry::cos(Vec x) {
  const Vec size = magnitude(x);
  const Quadrant quadrant = quadrant_of(size);
  const Vec sign = sign_bit(b_.apply(Inst::kIdVpslld, add_bits(quadrant.count, 1), 30));
  const Vec result = b_.bit_xor(b_.select(quadrant.is_odd, quadrant.sin, quadrant.cos), sign);
  return with_large_angles(result, x, size, patch_large_angles<::cosf>);
}

Vec Trigonometry::tan(Vec x) {
  const Vec size = magnitude(x);
  const Quadrant quadrant = quadrant_of(size);
  const Vec numerator = b_.select(quadrant.is_odd, quadrant.cos, quadrant.sin);
  const Vec ratio = div(numerator, b_.select(quadrant.is_odd, quadrant.sin, quadrant.cos));
  const Vec result = b_.bit_xor(ratio, sign_bit(b_.bit_xor(quadrant.is_odd, x)));
  return with_large_angles(result, x, size, patch_large_angles<::tanf>);
}

Vec Trigonometry::arcsine_or_half_arccosine(Vec size, Vec is_steep) {
  const Vec square = b_.select(is_steep, multiply_add(size, number(-0.5), number(0.5)), mul(size, size));
  const Vec sine = b_.select(is_steep, sqrt(square), size);
  return odd_polynomial(sine, square, {0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306});
}

Vec Trigonometry::asin(Vec x) {
  const Vec size = magnitude(x);
  const Vec is_steep = test(Predicate::greater, size, 0.5);
  const Vec angle = arcsine_or_half_arccosine(size, is_steep);
  return with_sign_of(x, b_.select(is_steep, subtract_product(number(pi / 2), angle, 2), angle));
}

Vec Trigonometry::acos(Vec x) {
  const Vec size = magnitude(x);
  const Vec is_steep = test(Predicate::greater, size, 0.5);
  const Vec angle = with_sign_of(x, arcsine_or_half_arccosine(size, is_steep));
  const Vec steep = multiply_add(angle, number(2), b_.bit_and(test(Predicate::less, x, 0), number(pi)));
  return b_.select(is_steep, steep, sub(number(pi / 2), angle));
}

Vec Trigonometry::atan(Vec x) {
  const Vec size = magnitude(x);
  const Vec slope = div(at_most(size, 1), at_least(size, 1));
  const Vec angle = odd_polynomial(
      slope, mul(slope, slope),
      {-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652, 0.0029203598});
  return with_sign_of(x, b_.select(test(Predicate::greater, size, 1), sub(number(pi / 2), angle), angle));
}

}  // namespace shapevm::jit
