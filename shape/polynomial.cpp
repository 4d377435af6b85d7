#include "shape/polynomial.hpp"

#include <iterator>
#include <utility>

namespace shapevm {
namespace {

using Term = Polynomial::Term;

bool is_older(Dim a, Dim b) { return a.node()->id < b.node()->id; }

// Null stands for the monomial 1.
Dims atoms_of(const DimNode* monomial) {
  if (monomial == nullptr) return {};
  return monomial->kind == DimKind::product ? monomial->args : Dims{Dim(monomial)};
}

// The atoms of `a` that are left after taking away those of `b`, if it has them all.
std::optional<Dims> without(const Dims& a, const Dims& b) {
  Dims rest;
  std::set_difference(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(rest), is_older);
  if (rest.size() + b.size() != a.size()) return std::nullopt;
  return rest;
}

Polynomial single_term(Wide coefficient, Dims atoms) {
  Polynomial result;
  if (atoms.empty()) return result.add_constant(coefficient);
  const DimNode* first = atoms[0].node();
  result.terms = {{coefficient, atoms.size() == 1 ? first : first->pool->intern({DimKind::product, std::move(atoms)})}};
  return result;
}

std::vector<Term> terms_with_constant(const Polynomial& polynomial) {
  std::vector<Term> terms = polynomial.terms;
  if (polynomial.constant != 0) terms.push_back({polynomial.constant, nullptr});
  return terms;
}

// The greatest term by degree and then by atoms: an order that multiplication keeps, as long division needs.
std::pair<Wide, Dims> leading_term(const Polynomial& polynomial) {
  std::pair<Wide, Dims> best{polynomial.constant, {}};
  for (const Term& term : polynomial.terms) {
    Dims atoms = atoms_of(term.monomial);
    const Dims& other = best.second;
    if (atoms.size() != other.size()
            ? atoms.size() > other.size()
            : std::lexicographical_compare(atoms.begin(), atoms.end(), other.begin(), other.end(), is_older)) {
      best = {term.coefficient, std::move(atoms)};
    }
  }
  return best;
}

Interval exactly(Wide value) { return {value, value}; }

// Offsets each negative term by a positive multiple of its monomial: b * s - s >= (lowest b - 1) * s.
bool has_dominant_terms(Polynomial polynomial) {
  bool changed = false;
  for (Term& small : polynomial.terms) {
    if (small.monomial->bounds.lowest < 0) continue;
    for (Term& large : polynomial.terms) {
      if (small.coefficient >= 0) break;
      if (large.coefficient <= 0 || large.monomial->kind != DimKind::product) continue;
      const std::optional<Dims> rest = without(large.monomial->args, atoms_of(small.monomial));
      if (!rest) continue;
      Interval ratio = exactly(1);
      for (const Dim atom : *rest) ratio = ratio * atom.node()->bounds;
      if (ratio.lowest < 1 || !fits_int64(ratio.lowest)) continue;
      const Wide used = std::min(large.coefficient, ceil_quotient(-small.coefficient, ratio.lowest));
      large.coefficient -= used;
      small.coefficient += used * ratio.lowest;
      changed = true;
    }
  }
  std::erase_if(polynomial.terms, [](const Term& term) { return term.coefficient == 0; });
  return changed && polynomial.bounds().lowest >= 0;
}

// Polynomials in the args of the term's atom that the term is never below.
std::vector<Polynomial> lower_bounds(const Term& term) {
  const DimNode& atom = *term.monomial;
  const bool is_added = term.coefficient > 0;
  std::vector<Polynomial> bounds;
  if (atom.kind == (is_added ? DimKind::max : DimKind::min)) {
    for (const Dim arg : atom.args) bounds.emplace_back().add(Polynomial(arg), term.coefficient);
  } else if (atom.kind == DimKind::floor_div || atom.kind == DimKind::ceil_div) {
    // d * (x // d) lies between x - (d - 1) and x.
    const Wide divisor = atom.args[1].is_constant() ? atom.args[1].value() : 0;
    if (divisor <= 0 || term.coefficient % divisor != 0) return bounds;
    const Wide slack = is_added != (atom.kind == DimKind::floor_div) ? 0 : is_added ? 1 - divisor : divisor - 1;
    bounds.emplace_back().add(Polynomial(atom.args[0]).add_constant(slack), term.coefficient / divisor);
  }
  return bounds;
}

bool prove_nonnegative(const Polynomial& polynomial, int& attempts) {
  const Interval bounds = polynomial.bounds();
  if (bounds.lowest >= 0) return true;
  if (bounds.highest < 0 || polynomial.terms.size() < 2 || !polynomial.fits()) return false;
  if (has_dominant_terms(polynomial)) return true;
  for (std::size_t i = polynomial.terms.size(); i-- > 0;) {
    for (const Polynomial& bound : lower_bounds(polynomial.terms[i])) {
      if (--attempts < 0) return false;
      Polynomial lower = polynomial;
      lower.terms.erase(lower.terms.begin() + static_cast<std::ptrdiff_t>(i));
      if (prove_nonnegative(lower.add(bound), attempts)) return true;
    }
  }
  return false;
}

}  // namespace

Wide common_divisor(Wide a, Wide b) {
  while (b != 0) a = std::exchange(b, a % b);
  return a < 0 ? -a : a;
}

Wide floor_quotient(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

Polynomial::Polynomial(Dim dim) {
  if (dim.is_constant()) {
    constant = dim.value();
  } else if (dim.node()->kind == DimKind::sum) {
    *this = compared_by(*dim.node());
    constant = dim.node()->constant;
  } else {
    terms = {{1, dim.node()}};
  }
}

Polynomial Polynomial::compared_by(const DimNode& comparison) {
  Polynomial result;
  result.terms.reserve(comparison.args.size());
  for (std::size_t i = 0; i < comparison.args.size(); ++i) {
    result.terms.push_back({comparison.coefficients[i], comparison.args[i].node()});
  }
  result.constant = -Wide{comparison.constant};
  return result;
}

Polynomial& Polynomial::add(const Polynomial& other, Wide factor) {
  constant += other.constant * factor;
  if (other.terms.empty() || factor == 0) return *this;
  std::vector<Term> merged;
  merged.reserve(terms.size() + other.terms.size());
  auto own = terms.begin();
  for (Term term : other.terms) {
    term.coefficient *= factor;
    while (own != terms.end() && own->monomial->id < term.monomial->id) merged.push_back(*own++);
    if (own != terms.end() && own->monomial == term.monomial) term.coefficient += (own++)->coefficient;
    if (term.coefficient != 0) merged.push_back(term);
  }
  merged.insert(merged.end(), own, terms.end());
  terms = std::move(merged);
  return *this;
}

Polynomial& Polynomial::add_constant(Wide value) {
  constant += value;
  return *this;
}

Wide Polynomial::make_primitive() {
  Wide divisor = 0;
  for (const Term& term : terms) divisor = divisor == 1 ? 1 : common_divisor(term.coefficient, divisor);
  if (terms[0].coefficient < 0) divisor = -divisor;
  if (divisor != 1) {
    for (Term& term : terms) term.coefficient /= divisor;
  }
  return divisor;
}

bool Polynomial::fits() const {
  return terms.size() <= max_terms && fits_int64(constant) &&
         std::all_of(terms.begin(), terms.end(), [](const Term& term) { return fits_int64(term.coefficient); });
}

DimNode Polynomial::structure(DimKind kind) const {
  DimNode node{kind};
  node.constant = static_cast<std::int64_t>(constant);
  node.args.reserve(terms.size());
  node.coefficients.reserve(terms.size());
  for (const Term& term : terms) {
    node.args.emplace_back(term.monomial);
    node.coefficients.push_back(static_cast<std::int64_t>(term.coefficient));
  }
  return node;
}

Dim Polynomial::to_dim() const {
  if (terms.empty()) return static_cast<std::int64_t>(constant);
  if (terms.size() == 1 && terms[0].coefficient == 1 && constant == 0) return current(Dim(terms[0].monomial));
  return make_dim(structure(DimKind::sum));
}

const DimNode* Polynomial::total_node() const {
  if (terms.size() == 1) return terms[0].monomial;
  DimNode total = structure(DimKind::sum);
  total.constant = 0;
  return terms[0].monomial->pool->intern(std::move(total));
}

Interval Polynomial::bounds() const {
  Interval total = exactly(0);
  for (const Term& term : terms) total = total + exactly(term.coefficient) * term.monomial->bounds;
  if (terms.size() > 1) {
    Polynomial primitive{*this};
    primitive.constant = 0;
    const Wide scale = primitive.make_primitive();
    const DimNode* known =
        primitive.fits() ? terms[0].monomial->pool->find(primitive.structure(DimKind::sum)) : nullptr;
    if (known != nullptr) total = total.meet(exactly(scale) * known->bounds);
  }
  return total + exactly(constant);
}

bool Polynomial::is_provably_nonnegative() const {
  int attempts = 6;
  return prove_nonnegative(*this, attempts);
}

std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b) {
  if (!a.fits() || !b.fits()) return std::nullopt;
  Polynomial result;
  if (a.terms.empty() || b.terms.empty()) {
    result.add(a.terms.empty() ? b : a, a.terms.empty() ? a.constant : b.constant);
    return result.fits() ? std::optional(std::move(result)) : std::nullopt;
  }
  if (a.terms.size() * b.terms.size() > Polynomial::max_terms) return std::nullopt;
  const std::vector<Term> right_terms = terms_with_constant(b);
  for (const Term& left : terms_with_constant(a)) {
    for (const Term& right : right_terms) {
      const Dims x = atoms_of(left.monomial);
      const Dims y = atoms_of(right.monomial);
      const Wide coefficient = left.coefficient * right.coefficient;
      if (x.size() + y.size() > Polynomial::max_degree || !fits_int64(coefficient)) return std::nullopt;
      Dims atoms(x.size() + y.size());
      std::merge(x.begin(), x.end(), y.begin(), y.end(), atoms.begin(), is_older);
      result.add(single_term(coefficient, std::move(atoms)));
    }
  }
  return result.fits() ? std::optional(std::move(result)) : std::nullopt;
}

std::optional<Polynomial> divide(Polynomial a, const Polynomial& b) {
  if (b.is_zero()) return std::nullopt;
  const auto [divisor, divisor_atoms] = leading_term(b);
  Polynomial quotient;
  while (!a.is_zero()) {
    const auto [coefficient, atoms] = leading_term(a);
    std::optional<Dims> rest = without(atoms, divisor_atoms);
    if (!rest || coefficient % divisor != 0) return std::nullopt;
    const Polynomial step = single_term(coefficient / divisor, std::move(*rest));
    const std::optional<Polynomial> taken = multiply(step, b);
    if (!taken || !quotient.add(step).fits()) return std::nullopt;
    a.add(*taken, -1);
  }
  return quotient;
}

void cancel_common_atoms(Polynomial& a, Polynomial& b, bool only_positive) {
  if (a.constant != 0 || b.constant != 0 || a.terms.empty()) return;
  Dims common = atoms_of(a.terms[0].monomial);
  if (only_positive) std::erase_if(common, [](Dim atom) { return atom.node()->bounds.lowest < 1; });
  for (const Polynomial* polynomial : {&a, &b}) {
    for (const Term& term : polynomial->terms) {
      if (common.empty()) return;
      const Dims atoms = atoms_of(term.monomial);
      Dims shared;
      std::set_intersection(common.begin(), common.end(), atoms.begin(), atoms.end(), std::back_inserter(shared),
                            is_older);
      common = std::move(shared);
    }
  }
  for (Polynomial* polynomial : {&a, &b}) {
    for (const Term& term : std::exchange(polynomial->terms, {})) {
      polynomial->add(single_term(term.coefficient, *without(atoms_of(term.monomial), common)));
    }
  }
}

Dim grouped(Dim dim) {
  if (!is_kind(dim, DimKind::sum) && !is_kind(dim, DimKind::product)) return dim;
  return Dim(dim.node()->pool->intern({DimKind::group, {dim}}));
}

}  // namespace shapevm
