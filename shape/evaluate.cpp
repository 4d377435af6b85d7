// The values of expressions: exact on samples, and rough on a guess.
#include <cmath>
#include <unordered_set>

#include "shape/polynomial.hpp"

namespace shapevm {
namespace {

std::optional<std::int64_t> narrowed(Wide value) {
  return fits_int64(value) ? std::optional(static_cast<std::int64_t>(value)) : std::nullopt;
}

std::optional<std::int64_t> sample_of(Dim dim) { return dim.is_constant() ? dim.value() : dim.node()->sample; }

std::optional<std::int64_t> sample_from_args(const DimNode& node) {
  if (!std::all_of(node.args.begin(), node.args.end(), [](Dim arg) { return sample_of(arg).has_value(); })) {
    return std::nullopt;
  }
  const auto arg = [&](std::size_t i) { return i < node.args.size() ? *sample_of(node.args[i]) : 0; };
  if (node.kind == DimKind::product) {
    std::optional<std::int64_t> result = 1;
    for (std::size_t i = 0; i < node.args.size() && result; ++i) result = narrowed(Wide{*result} * arg(i));
    return result;
  }
  if (node.coefficients.empty()) return evaluate(node.kind, arg(0), arg(1), arg(2));

  const bool checks_each_step = node.kind == DimKind::sum && adds_in_order(node);
  Wide total = 0;
  for (std::size_t i = 0; i < node.args.size(); ++i) {
    const Wide term = Wide{node.coefficients[i]} * arg(i);
    total += term;
    if (!fits_int64(is_subtracted(node.coefficients[i]) ? -term : term)) return std::nullopt;
    if (checks_each_step && !fits_int64(total)) return std::nullopt;
  }
  if (node.kind == DimKind::sum) return narrowed(total + node.constant);
  return holds(node.kind, total, node.constant) ? 1 : 0;
}

double estimate_of(Dim dim) { return dim.is_constant() ? static_cast<double>(dim.value()) : dim.node()->estimate; }

double saturated(double value) { return std::clamp(value, -0x1p63, 0x1p63 - 1024); }

double estimate_from_args(const DimNode& node, double guess) {
  if (node.kind == DimKind::symbol) {
    return std::clamp(guess, static_cast<double>(node.bounds.lowest), static_cast<double>(node.bounds.highest));
  }
  const auto arg = [&](std::size_t i) { return i < node.args.size() ? estimate_of(node.args[i]) : 0; };
  const auto whole = [&](std::size_t i) { return static_cast<std::int64_t>(saturated(arg(i))); };
  if (node.kind == DimKind::product) {
    double result = 1;
    for (std::size_t i = 0; i < node.args.size(); ++i) result = saturated(result * arg(i));
    return result;
  }
  if (node.coefficients.empty()) {
    return static_cast<double>(evaluate(node.kind, whole(0), whole(1), whole(2)).value_or(INT64_MAX));
  }
  double total = 0;
  for (std::size_t i = 0; i < node.args.size(); ++i) total += static_cast<double>(node.coefficients[i]) * arg(i);
  if (node.kind == DimKind::sum) return total + static_cast<double>(node.constant);
  return holds(node.kind, static_cast<std::int64_t>(saturated(total)), node.constant) ? 1 : 0;
}

}  // namespace

std::optional<std::int64_t> evaluate(DimKind kind, std::int64_t a, std::int64_t b, std::int64_t c) {
  switch (kind) {
    case DimKind::group:
      return a;
    case DimKind::floor_div:
      return narrowed(b == 0 ? 0 : floor_quotient(a, b));
    case DimKind::ceil_div:
      return narrowed(b == 0 ? 0 : ceil_quotient(a, b));
    case DimKind::trunc_div:
      return narrowed(b == 0 ? 0 : Wide{a} / b);
    case DimKind::floor_mod:
      return narrowed(b == 0 ? 0 : a - floor_quotient(a, b) * b);
    case DimKind::min:
      return std::min(a, b);
    case DimKind::max:
      return std::max(a, b);
    case DimKind::select:
      return a != 0 ? b : c;
    case DimKind::broadcast:
      return a == 1 ? b : a;
    case DimKind::both:
      return a & b;
    case DimKind::either:
      return a | b;
    case DimKind::broadcastable:
      return a == b || a == 1 || b == 1 ? 1 : 0;
    case DimKind::computable:
      return 1;
    default:
      return std::nullopt;
  }
}

bool holds(DimKind comparison, Wide total, Wide constant) {
  if (comparison == DimKind::equal || comparison == DimKind::not_equal) {
    return (total == constant) == (comparison == DimKind::equal);
  }
  return (total >= constant) == (comparison == DimKind::at_least);
}

std::optional<std::int64_t> DimPool::sample(Dim dim) {
  visit_upwards(
      dim, [](const DimNode& node) { return node.is_sampled; },
      [](const DimNode& node) {
        node.sample = sample_from_args(node);
        node.is_sampled = true;
      });
  return sample_of(dim);
}

double DimPool::estimate(Dim dim, double guess) {
  if (dim == overflowed()) return saturated(HUGE_VAL);
  visit_upwards(
      dim, [&](const DimNode& node) { return node.estimate_guess == guess; },
      [&](const DimNode& node) {
        node.estimate = saturated(estimate_from_args(node, guess));
        node.estimate_guess = guess;
      });
  return estimate_of(dim);
}

std::vector<std::uint32_t> symbols_of(Dim dim) {
  std::unordered_set<const DimNode*> seen;
  std::vector<std::uint32_t> symbols;
  visit_upwards(
      dim, [&](const DimNode& node) { return seen.contains(&node); },
      [&](const DimNode& node) {
        seen.insert(&node);
        if (node.kind == DimKind::symbol) symbols.push_back(static_cast<std::uint32_t>(node.constant));
      });
  std::sort(symbols.begin(), symbols.end());
  return symbols;
}

}  // namespace shapevm
