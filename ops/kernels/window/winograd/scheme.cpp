#include "ops/kernels/window/winograd/scheme.hpp"

#include <numeric>

namespace shapevm::ops {
namespace {

/// A fraction. A denominator of 0 stands for infinity.
struct Point {
  std::int32_t numerator;
  std::int32_t denominator;
};

/// Opposite points are neighbours, so that the transforms share their even and odd parts.
std::vector<Point> choose_points(int count, bool is_exact) {
  if (count == 4) return {{0, 1}, {1, 1}, {-1, 1}, {1, 0}};
  if (count == 6 && is_exact) return {{0, 1}, {1, 1}, {-1, 1}, {2, 1}, {-2, 1}, {1, 0}};
  if (count == 6) return {{0, 1}, {2, 3}, {-2, 3}, {3, 2}, {-3, 2}, {1, 0}};
  std::vector<Point> points = {{0, 1}, {1, 1}, {-1, 1}, {2, 1}, {-2, 1}, {1, 2}, {-1, 2}, {1, 0}};
  points.resize(count);
  return points;
}

/// The values at `point` of the monomials of a polynomial with `count` coefficients, times a common denominator.
std::vector<std::int32_t> powers(Point point, int count) {
  std::vector<std::int32_t> values(count, 1);
  for (int i = 0; i < count; ++i) {
    for (int k = 1; k < count; ++k) values[i] *= k <= i ? point.numerator : point.denominator;
  }
  return values;
}

}  // namespace

WinogradScheme::WinogradScheme(int outputs, int taps, bool is_exact)
    : outputs(outputs), taps(taps), to_pixels(outputs) {
  const std::vector<Point> all = choose_points(points(), is_exact);
  for (const Point& point : all) {
    // Lagrange's polynomial, which is 0 at every other point and the divisor at this one.
    std::vector<std::int32_t> polynomial = {1};
    std::int32_t divisor = 1;
    for (const Point& root : all) {
      if (&root == &point) continue;
      polynomial.push_back(0);
      for (std::size_t i = polynomial.size(); i-- > 0;) {
        polynomial[i] = (i > 0 ? polynomial[i - 1] * root.denominator : 0) - polynomial[i] * root.numerator;
      }
      divisor *= root.denominator * point.numerator - root.numerator * point.denominator;
    }
    to_points.push_back(std::move(polynomial));
    divisors.push_back(divisor);
    of_filter.push_back(powers(point, taps));
    const std::vector<std::int32_t> column = powers(point, outputs);
    for (int i = 0; i < outputs; ++i) to_pixels[i].push_back(column[i]);
  }
}

std::int32_t WinogradScheme::common_divisor() const {
  return std::accumulate(divisors.begin(), divisors.end(), 1, std::lcm<std::int32_t, std::int32_t>);
}

}  // namespace shapevm::ops
