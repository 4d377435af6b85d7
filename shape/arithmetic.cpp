// Builds sums, products, quotients and extremes in their simplest form.
#include "shape/polynomial.hpp"

namespace shapevm {
namespace {

// Brings both up to date, and tells whether each can have a value.
bool prepare(Dim& a, Dim& b) {
  a = current(a);
  b = current(b);
  return a != overflowed() && b != overflowed();
}

Dim exact_constant(Wide value) { return fits_int64(value) ? Dim(static_cast<std::int64_t>(value)) : overflowed(); }

Dim folded(DimKind kind, Dim a, Dim b) {
  const std::optional<std::int64_t> value = evaluate(kind, a.value(), b.value());
  return value ? Dim(*value) : overflowed();
}

Dim add_scaled(Dim a, Dim b, int sign) {
  if (a.is_constant() && b.is_constant()) return exact_constant(Wide{a.value()} + Wide{b.value()} * sign);
  if (!prepare(a, b)) return overflowed();
  if (b == 0) return a;
  Polynomial sum(a);
  if (sum.add(Polynomial(b), sign).fits()) return sum.to_dim();
  if (sum.terms.empty()) return overflowed();
  // No node holds the constant 2^63, so it is added in two steps.
  if (b == Dim(INT64_MIN) && sign < 0) return grouped(grouped(a) + Dim(INT64_MAX)) + 1;
  sum = Polynomial(grouped(a));
  return sum.add(Polynomial(grouped(b)), sign).to_dim();
}

// Moves to the result the part of `rest` that is a multiple of `divisor`. The constant that is left keeps its sign, so
// that it brings no new overflow.
Polynomial take_multiples(Polynomial& rest, Wide divisor) {
  Polynomial quotient;
  for (const Polynomial::Term& term : rest.terms) {
    if (term.coefficient % divisor == 0) quotient.terms.push_back({term.coefficient / divisor, term.monomial});
  }
  quotient.constant = rest.constant / divisor;
  rest.add(quotient, -divisor);
  return quotient;
}

// For floor_div and ceil_div, and a divisor above 1.
Dim divide_by_constant(DimKind kind, Dim a, Wide divisor) {
  const auto rounded = kind == DimKind::floor_div ? floor_quotient : ceil_quotient;
  Polynomial rest(a);
  const Dim whole = take_multiples(rest, divisor).to_dim();
  Wide common = divisor;
  for (const Polynomial::Term& term : rest.terms) common = common_divisor(common, term.coefficient);
  for (Polynomial::Term& term : rest.terms) term.coefficient /= common;
  rest.constant = rounded(rest.constant, common);
  const Dim dividend = rest.to_dim();
  const Dim reduced = static_cast<std::int64_t>(divisor / common);
  return whole + (dividend.is_constant() ? folded(kind, dividend, reduced) : make_dim({kind, {dividend, reduced}}));
}

Dim quotient(DimKind kind, Dim a, Dim b) {
  if (!prepare(a, b)) return overflowed();
  if (a.is_constant() && b.is_constant()) return folded(kind, a, b);
  if (a == 0 || b == 0) return 0;
  if (b == 1) return a;
  if (b == -1) return -a;
  const Interval divisor = bounds_of(b);
  if (kind == DimKind::trunc_div && divisor.lowest >= 0 && bounds_of(a).lowest >= 0) kind = DimKind::floor_div;
  if (kind != DimKind::trunc_div && b.is_constant() && b.value() > 0) return divide_by_constant(kind, a, b.value());
  if (const auto exact = divide(Polynomial(a), Polynomial(b)); exact && not_equal(b, 0) == 1) return exact->to_dim();
  return make_dim({kind, {a, b}});
}

Dim extreme(DimKind kind, Dim a, Dim b) {
  if (!prepare(a, b)) return overflowed();
  if (a.is_constant() && b.is_constant()) return folded(kind, a, b);
  const auto is_at_most = [](Dim x, Dim y) {
    return bounds_of(x).highest <= bounds_of(y).lowest || difference(y, x).is_provably_nonnegative();
  };
  if (is_at_most(a, b)) return kind == DimKind::min ? a : b;
  if (is_at_most(b, a)) return kind == DimKind::min ? b : a;
  if (a.is_constant() || (!b.is_constant() && b.node()->id < a.node()->id)) std::swap(a, b);
  return make_dim({kind, {a, b}});
}

}  // namespace

Dim operator+(Dim a, Dim b) { return a == 0 ? current(b) : add_scaled(a, b, 1); }
Dim operator-(Dim a, Dim b) { return add_scaled(a, b, -1); }
Dim operator-(Dim a) { return add_scaled(0, a, -1); }

Dim operator*(Dim a, Dim b) {
  if (!prepare(a, b)) return overflowed();
  if (a.is_constant() && b.is_constant()) return exact_constant(Wide{a.value()} * b.value());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::optional<Polynomial> result = multiply(Polynomial(a), Polynomial(b));
  if (!result) result = multiply(Polynomial(grouped(a)), Polynomial(grouped(b)));
  return result->to_dim();
}

Dim product(std::span<const Dim> dims) {
  if (std::find(dims.begin(), dims.end(), Dim(0)) != dims.end()) return 0;
  Dim result = 1;
  for (const Dim dim : dims) result = result * dim;
  return result;
}

Dim floor_div(Dim a, Dim b) { return quotient(DimKind::floor_div, a, b); }
Dim ceil_div(Dim a, Dim b) { return quotient(DimKind::ceil_div, a, b); }
Dim trunc_div(Dim a, Dim b) { return quotient(DimKind::trunc_div, a, b); }

Dim floor_mod(Dim a, Dim b) {
  if (!prepare(a, b)) return overflowed();
  if (b == 0 || b == -1) return 0;
  if (b.is_constant() && !a.is_constant()) {
    Polynomial rest(a);
    take_multiples(rest, b.value());
    a = rest.to_dim();
  }
  if (a.is_constant() && b.is_constant()) return folded(DimKind::floor_mod, a, b);
  if (divide(Polynomial(a), Polynomial(b))) return 0;
  if (bounds_of(a).within({0, bounds_of(b).lowest - 1})) return a;
  return make_dim({DimKind::floor_mod, {a, b}});
}

Dim exact_div(Dim a, Dim b) {
  if (!prepare(a, b)) return overflowed();
  if (b.is_constant()) return floor_div(a, b);
  Polynomial dividend(a);
  Polynomial divisor(b);
  if (const std::optional<Polynomial> exact = divide(dividend, divisor)) return exact->to_dim();
  cancel_common_atoms(dividend, divisor, false);
  return floor_div(dividend.to_dim(), divisor.to_dim());
}

Dim min(Dim a, Dim b) { return extreme(DimKind::min, a, b); }
Dim max(Dim a, Dim b) { return extreme(DimKind::max, a, b); }

}  // namespace shapevm
