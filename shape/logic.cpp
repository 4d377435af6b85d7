// Builds conditions, and the expressions that depend on one, in their simplest form.
#include <utility>

#include "shape/polynomial.hpp"

namespace shapevm {
namespace {

DimKind opposite(DimKind comparison) {
  switch (comparison) {
    case DimKind::equal:
      return DimKind::not_equal;
    case DimKind::not_equal:
      return DimKind::equal;
    case DimKind::at_least:
      return DimKind::below;
    default:
      return DimKind::at_least;
  }
}

Dim from_bool(bool value) { return value ? 1 : 0; }

// Whether total >= constant, if that is the same for every input.
std::optional<bool> known_at_least(Polynomial total, Interval bounds, Wide constant) {
  if (bounds.lowest >= constant || bounds.highest < constant) return bounds.lowest >= constant;
  if (total.terms.size() < 2) return std::nullopt;
  if (total.add_constant(-constant).is_provably_nonnegative()) return true;
  if (total.negated().add_constant(-1).is_provably_nonnegative()) return false;
  return std::nullopt;
}

// x, if `node` is min(x, c) or max(x, c) and compares with `constant` as x does. x must be linear in symbols.
std::optional<Polynomial> unclamped(const DimNode& node, Wide constant) {
  if ((node.kind != DimKind::min && node.kind != DimKind::max) || !node.args[1].is_constant()) return std::nullopt;
  if (node.kind == DimKind::min ? constant >= node.args[1].value() : constant <= node.args[1].value())
    return std::nullopt;
  const DimNode* inner = node.args[0].node();
  if (inner->kind != DimKind::symbol && inner->kind != DimKind::sum) return std::nullopt;
  const bool is_linear =
      std::all_of(inner->args.begin(), inner->args.end(), [](Dim arg) { return is_kind(arg, DimKind::symbol); });
  return is_linear ? std::optional(Polynomial(node.args[0])) : std::nullopt;
}

// Compares `total` with 0. Gives nothing if no node can hold the comparison.
//
// The canonical form has a primitive total on the left and a constant on the right. At the lower end of the total's
// range, where two kinds say the same, it is `equal` and `at_least`.
std::optional<Dim> compare_with_zero(DimKind kind, Polynomial total) {
  const bool is_equality = kind == DimKind::equal || kind == DimKind::not_equal;
  if (total.terms.size() > 1) {
    Polynomial none;
    cancel_common_atoms(total, none, true);
  }
  if (total.terms.empty()) return from_bool(holds(kind, total.constant, 0));

  const Wide unscaled = -std::exchange(total.constant, 0);
  const Wide scale = total.make_primitive();
  if (is_equality && unscaled % scale != 0) return from_bool(kind == DimKind::not_equal);
  Wide constant = ceil_quotient(unscaled, scale);
  if (!is_equality && scale < 0) {
    constant = floor_quotient(unscaled, scale) + 1;
    kind = opposite(kind);
  }

  const Interval bounds = total.bounds();
  const std::optional<bool> reaches = known_at_least(total, bounds, constant);
  if (is_equality) {
    const std::optional<bool> passes = known_at_least(total, bounds, constant + 1);
    if (reaches == false || passes == true) return from_bool(kind == DimKind::not_equal);
    if (reaches == true && passes == false) return from_bool(kind == DimKind::equal);
    if (constant == bounds.lowest || (constant == bounds.highest && constant == bounds.lowest + 1)) {
      kind = (kind == DimKind::equal) == (constant == bounds.lowest) ? DimKind::below : DimKind::at_least;
      constant = bounds.lowest + 1;
    }
  } else if (reaches) {
    return from_bool(*reaches == (kind == DimKind::at_least));
  }
  if (kind == DimKind::below && constant == bounds.lowest + 1) {
    kind = DimKind::equal;
    constant = bounds.lowest;
  }

  if (total.terms.size() == 1 && total.terms[0].monomial->kind >= DimKind::equal) {
    const DimNode& condition = *total.terms[0].monomial;
    if (kind == DimKind::at_least) return current(Dim(&condition));
    if (is_comparison(condition.kind)) {
      if (auto result = compare_with_zero(opposite(condition.kind), Polynomial::compared_by(condition))) return result;
    }
  }
  if (auto inner = total.terms.size() == 1 ? unclamped(*total.terms[0].monomial, constant) : std::nullopt) {
    if (const std::optional<Dim> result = compare_with_zero(kind, inner->add_constant(-constant))) return result;
  }
  total.constant = constant;
  if (!total.fits()) return std::nullopt;
  return make_dim(total.structure(kind));
}

Dim compare(DimKind kind, Dim a, Dim b) {
  a = current(a);
  b = current(b);
  if (a.is_constant() && b.is_constant()) return from_bool(holds(kind, a.value(), b.value()));
  if (a == overflowed() || b == overflowed()) return overflowed();
  if (const std::optional<Dim> result = compare_with_zero(kind, difference(a, b))) return *result;
  return compare_with_zero(kind, difference(grouped(a), grouped(b))).value();
}

Dim truth(Dim dim) {
  dim = current(dim);
  return !dim.is_constant() && dim.node()->kind >= DimKind::equal ? dim : not_equal(dim, 0);
}

// Whether `part` is `whole`, or an operand of the nest of `kind` nodes near its top.
bool gathers(DimKind kind, Dim whole, Dim part, int depth = 4) {
  if (whole == part) return true;
  if (depth == 0 || !is_kind(whole, kind)) return false;
  return gathers(kind, whole.node()->args[0], part, depth - 1) || gathers(kind, whole.node()->args[1], part, depth - 1);
}

DimNode commutative(DimKind kind, Dim a, Dim b) {
  if (a.is_constant() || (!b.is_constant() && b.node()->id < a.node()->id)) std::swap(a, b);
  return {kind, {a, b}};
}

Dim connect(DimKind kind, Dim a, Dim b) {
  const Dim decisive = from_bool(kind == DimKind::either);
  a = truth(a);
  b = truth(b);
  if (a == decisive || b == decisive) return decisive;
  if (a == overflowed() || b == overflowed()) return overflowed();
  if (b.is_constant() || gathers(kind, a, b)) return a;
  if (a.is_constant() || gathers(kind, b, a)) return b;
  if (is_comparison(a.node()->kind) && a.node()->args == b.node()->args && negate(a) == b) return decisive;
  return make_dim(commutative(kind, a, b));
}

Dim sum_with_args(const DimNode& node, const Dims& args) {
  const bool is_sum = node.kind == DimKind::sum;
  // The second attempt keeps each arg whole. If that is too large as well, the node stays as it is.
  for (const bool is_grouped : {false, true}) {
    Polynomial total;
    total.constant = is_sum ? Wide{node.constant} : -Wide{node.constant};
    bool fits = true;
    for (std::size_t i = 0; i < args.size() && fits; ++i) {
      if (args[i] == overflowed()) return overflowed();
      const auto term = multiply(Polynomial(is_grouped ? grouped(args[i]) : args[i]), Polynomial(node.coefficients[i]));
      fits = term.has_value();
      if (fits) total.add(*term);
    }
    if (!fits) continue;
    if (is_sum && total.fits()) return total.to_dim();
    if (is_sum && total.terms.empty()) return overflowed();
    if (const auto result = is_sum ? std::nullopt : compare_with_zero(node.kind, total)) return *result;
  }
  return Dim(&node);
}

}  // namespace

Dim equal(Dim a, Dim b) { return compare(DimKind::equal, a, b); }
Dim not_equal(Dim a, Dim b) { return compare(DimKind::not_equal, a, b); }
Dim less(Dim a, Dim b) { return compare(DimKind::below, a, b); }
Dim less_equal(Dim a, Dim b) { return compare(DimKind::at_least, b, a); }
Dim both(Dim a, Dim b) { return connect(DimKind::both, a, b); }
Dim either(Dim a, Dim b) { return connect(DimKind::either, a, b); }
Dim negate(Dim condition) { return equal(condition, 0); }

Dim select(Dim condition, Dim then, Dim otherwise) {
  condition = truth(condition);
  then = current(then);
  otherwise = current(otherwise);
  if (condition.is_constant()) return condition == 1 ? then : otherwise;
  if (condition == overflowed() || then == overflowed() || otherwise == overflowed()) return overflowed();
  if (is_kind(then, DimKind::select) && then.node()->args[0] == condition) then = then.node()->args[1];
  if (is_kind(otherwise, DimKind::select) && otherwise.node()->args[0] == condition) {
    otherwise = otherwise.node()->args[2];
  }
  if (then == otherwise) return then;
  if (then == 1 && otherwise == 0) return condition;
  if (then == 0 && otherwise == 1) return negate(condition);

  if (is_comparison(condition.node()->kind) && condition.node()->kind != DimKind::equal) {
    const Dim negation = negate(condition);
    if (is_kind(negation, DimKind::equal) || is_kind(negation, DimKind::at_least)) {
      condition = negation;
      std::swap(then, otherwise);
    }
  }
  const DimNode& test = *condition.node();
  if (test.kind == DimKind::equal) {
    // The arms agree wherever the equality holds.
    if (divide(difference(then, otherwise), Polynomial::compared_by(test))) return otherwise;
  } else if (test.kind == DimKind::at_least) {
    for (const int sign : {1, -1}) {
      const Polynomial gap = Polynomial::compared_by(test).add(difference(then, otherwise), -sign);
      if (gap.terms.empty() && (gap.constant == 0 || gap.constant == -1)) {
        return sign > 0 ? max(then, otherwise) : min(then, otherwise);
      }
    }
  }
  return make_dim({DimKind::select, {condition, then, otherwise}});
}

Dim broadcast(Dim a, Dim b) {
  a = current(a);
  b = current(b);
  if (a == overflowed() || b == overflowed()) return overflowed();
  if (a == 1 || gathers(DimKind::broadcast, b, a)) return b;
  if (b == 1 || gathers(DimKind::broadcast, a, b) || a.is_constant()) return a;
  if (b.is_constant()) return b;
  if (b.node()->id < a.node()->id) std::swap(a, b);
  const Dim first_stretches = equal(a, 1);
  const Dim second_stretches = equal(b, 1);
  if (first_stretches == 0 || first_stretches == second_stretches) return a;
  if (second_stretches == 0) return b;
  return make_dim({DimKind::broadcast, {a, b}});
}

Dim broadcastable(Dim a, Dim b) {
  a = current(a);
  b = current(b);
  if (a == overflowed() || b == overflowed()) return overflowed();
  if (a == 1 || b == 1 || gathers(DimKind::broadcast, a, b) || gathers(DimKind::broadcast, b, a)) return 1;
  if (a.is_constant() && b.is_constant()) return 0;
  const Dim whole = make_dim(commutative(DimKind::broadcastable, a, b));
  const Dim cases[] = {equal(a, b), equal(a, 1), equal(b, 1)};
  if (whole.is_constant()) return whole;
  if (cases[1] == cases[2] && !cases[1].is_constant()) return cases[0];
  if (std::none_of(cases, cases + 3, [](Dim dim) { return dim.is_constant(); })) return whole;
  return either(either(cases[0], cases[1]), cases[2]);
}

Dim computable(Dim dim) {
  dim = current(dim);
  if (dim.is_constant() || !dim.node()->can_fail) return 1;
  return dim == overflowed() ? dim : make_dim({DimKind::computable, {dim}});
}

Dim with_args(const DimNode& node, const Dims& args) {
  switch (node.kind) {
    case DimKind::symbol:
    case DimKind::overflow:
      return Dim(&node);
    case DimKind::product:
      return product(args);
    case DimKind::group:
      return grouped(args[0]);
    case DimKind::floor_div:
      return floor_div(args[0], args[1]);
    case DimKind::ceil_div:
      return ceil_div(args[0], args[1]);
    case DimKind::trunc_div:
      return trunc_div(args[0], args[1]);
    case DimKind::floor_mod:
      return floor_mod(args[0], args[1]);
    case DimKind::min:
      return min(args[0], args[1]);
    case DimKind::max:
      return max(args[0], args[1]);
    case DimKind::select:
      return select(args[0], args[1], args[2]);
    case DimKind::broadcast:
      return broadcast(args[0], args[1]);
    case DimKind::both:
    case DimKind::either:
      return connect(node.kind, args[0], args[1]);
    case DimKind::broadcastable:
      return broadcastable(args[0], args[1]);
    case DimKind::computable:
      return computable(args[0]);
    default:
      return sum_with_args(node, args);
  }
}

}  // namespace shapevm
