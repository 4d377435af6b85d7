// Interval arithmetic: the bounds of each kind of node, from those of its args.
#include "shape/polynomial.hpp"

namespace shapevm {
namespace {

constexpr Wide infinity = Interval::infinity;

// A bound too large to keep moves outwards, so the interval still holds the value.
Interval widened(Wide lowest, Wide highest) {
  return {std::clamp(lowest, -infinity, infinity / 2), std::clamp(highest, -infinity / 2, infinity)};
}

Wide saturating_product(Wide a, Wide b) {
  if (fits_int64(a) && fits_int64(b)) return a * b;
  if (a == 0 || b == 0) return 0;
  const Wide x = a < 0 ? -a : a;
  const Wide y = b < 0 ? -b : b;
  const Wide magnitude = x > infinity / y ? infinity : x * y;
  return (a < 0) != (b < 0) ? -magnitude : magnitude;
}

Interval hull(Interval a, Interval b) { return {std::min(a.lowest, b.lowest), std::max(a.highest, b.highest)}; }

Interval quotient_bounds(DimKind kind, Interval a, Interval b) {
  std::optional<Interval> result;
  const auto include = [&](Wide value) { result = hull(result.value_or(Interval{value, value}), {value, value}); };
  if (b.contains(0)) include(0);
  for (const Wide divisor : {b.lowest, Wide{-1}, Wide{1}, b.highest}) {
    if (divisor == 0 || !b.contains(divisor)) continue;
    for (const Wide dividend : {a.lowest, a.highest}) {
      include(kind == DimKind::floor_div  ? floor_quotient(dividend, divisor)
              : kind == DimKind::ceil_div ? ceil_quotient(dividend, divisor)
                                          : dividend / divisor);
    }
  }
  return *result;
}

Interval atom_bounds(const DimNode& node) {
  const Interval a = bounds_of(node.args[0]);
  const Interval b = bounds_of(node.args[node.args.size() > 1 ? 1 : 0]);
  switch (node.kind) {
    case DimKind::group:
      return a;
    case DimKind::floor_div:
    case DimKind::ceil_div:
    case DimKind::trunc_div:
      return quotient_bounds(node.kind, a, b);
    case DimKind::floor_mod: {
      const Wide highest = std::max<Wide>(b.highest - 1, 0);
      return {std::min<Wide>(b.lowest + 1, 0), a.lowest >= 0 ? std::min(highest, a.highest) : highest};
    }
    case DimKind::min:
      return {std::min(a.lowest, b.lowest), std::min(a.highest, b.highest)};
    case DimKind::max:
      return {std::max(a.lowest, b.lowest), std::max(a.highest, b.highest)};
    case DimKind::select:
      return hull(b, bounds_of(node.args[2]));
    case DimKind::broadcast:
      return hull(a, b);
    default:
      return {0, 1};
  }
}

// Whether a term or, for a sum, some partial total can leave int64.
bool terms_can_overflow(const DimNode& node) {
  Interval reach{std::min<Wide>(node.constant, 0), std::max<Wide>(node.constant, 0)};
  for (std::size_t i = 0; i < node.args.size(); ++i) {
    const Wide coefficient = node.coefficients[i];
    const Wide factor = is_subtracted(node.coefficients[i]) ? -coefficient : coefficient;
    const Interval value = bounds_of(node.args[i]);
    if (!(value * Interval{factor, factor}).within(all_int64)) return true;
    reach = reach + hull(value * Interval{coefficient, coefficient}, {0, 0});
  }
  return node.kind == DimKind::sum && !reach.within(all_int64);
}

}  // namespace

Interval operator+(Interval a, Interval b) {
  return widened(std::min(a.lowest, b.lowest) <= -infinity ? -infinity : a.lowest + b.lowest,
                 std::max(a.highest, b.highest) >= infinity ? infinity : a.highest + b.highest);
}

Interval operator*(Interval a, Interval b) {
  const auto [lowest, highest] =
      std::minmax({saturating_product(a.lowest, b.lowest), saturating_product(a.lowest, b.highest),
                   saturating_product(a.highest, b.lowest), saturating_product(a.highest, b.highest)});
  return widened(lowest, highest);
}

Interval bounds_of(Dim dim) {
  if (dim.is_constant()) return {dim.value(), dim.value()};
  // A fact about a - b bounds a - b + 1 too, though neither is part of the other.
  const bool is_long_sum = dim.node()->kind == DimKind::sum && dim.node()->args.size() > 1;
  const Interval own = all_int64.meet(dim.node()->bounds);
  return is_long_sum ? own.meet(Polynomial(dim).bounds()) : own;
}

void refresh_bounds(const DimNode& node) {
  if (node.args.empty()) return;
  bool can_fail = std::any_of(node.args.begin(), node.args.end(),
                              [](Dim arg) { return !arg.is_constant() && arg.node()->can_fail; });
  Interval bounds{1, 1};
  if (node.kind == DimKind::product) {
    for (const Dim atom : node.args) {
      bounds = bounds * atom.node()->bounds;
      can_fail = can_fail || !bounds.within(all_int64);
    }
  } else if (node.kind == DimKind::sum || is_comparison(node.kind)) {
    bounds = node.kind == DimKind::sum ? Polynomial(Dim(&node)).bounds() : Interval{0, 1};
    can_fail = can_fail || terms_can_overflow(node);
  } else {
    const Interval exact = atom_bounds(node);
    bounds = all_int64.meet(exact);
    can_fail = can_fail || !exact.within(all_int64);
  }
  node.bounds = node.bounds.meet(bounds);
  node.can_fail = node.can_fail && can_fail;
}

Range range_of(Dim dim) {
  const Interval bounds = bounds_of(current(dim));
  return {static_cast<std::int64_t>(bounds.lowest), static_cast<std::int64_t>(bounds.highest)};
}

}  // namespace shapevm
