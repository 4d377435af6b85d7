// Polynomials over atoms with exact coefficients: the form in which sums, products and comparisons are worked out.
#pragma once

#include <optional>
#include <vector>

#include "shape/node.hpp"

namespace shapevm {

struct Polynomial {
  /// Past these, an operand stays whole as a `group`.
  static constexpr std::size_t max_terms = 32;
  static constexpr std::size_t max_degree = 24;

  struct Term {
    Wide coefficient;
    const DimNode* monomial;  ///< An atom or a product.
  };

  Polynomial() = default;
  explicit Polynomial(Dim dim);
  /// Of a comparison: its terms minus its constant.
  static Polynomial compared_by(const DimNode& comparison);

  /// Adds `factor` times `other`. Each product of coefficients must fit 127 bits.
  Polynomial& add(const Polynomial& other, Wide factor = 1);
  Polynomial& add_constant(Wide value);
  Polynomial negated() const { return Polynomial().add(*this, -1); }
  /// Divides the terms by their common divisor, signed so that the first becomes positive, and returns that divisor.
  /// There must be a term. The constant stays as it is.
  Wide make_primitive();

  bool is_zero() const { return terms.empty() && constant == 0; }
  /// Whether a node can hold it.
  bool fits() const;
  /// A node of `kind` with these terms and this constant, not yet interned.
  DimNode structure(DimKind kind) const;
  /// It must fit.
  Dim to_dim() const;
  /// The node that holds what is known of the total of the terms, which must be primitive and fit.
  const DimNode* total_node() const;

  Interval bounds() const;
  /// Tries harder than `bounds`: it sees that b * s >= s for a positive b, and that max(a, b) >= a.
  bool is_provably_nonnegative() const;

  std::vector<Term> terms;  ///< By ascending id, with no zero coefficient.
  Wide constant = 0;
};

/// `a - b`
inline Polynomial difference(Dim a, Dim b) {
  Polynomial result(a);
  result.add(Polynomial(b), -1);
  return result;
}

/// These give nothing if the result does not fit.
std::optional<Polynomial> multiply(const Polynomial& a, const Polynomial& b);
/// The polynomial that gives `a` when multiplied by `b`, if there is one.
std::optional<Polynomial> divide(Polynomial a, const Polynomial& b);

/// Divides every term of `a` and `b` by the atoms that they all share, or by those of them that are positive.
void cancel_common_atoms(Polynomial& a, Polynomial& b, bool only_positive);

/// `dim` as an atom or a constant.
Dim grouped(Dim dim);

Wide common_divisor(Wide a, Wide b);
/// Rounding down and up. `b` is not 0.
Wide floor_quotient(Wide a, Wide b);
inline Wide ceil_quotient(Wide a, Wide b) { return -floor_quotient(-a, b); }

}  // namespace shapevm
