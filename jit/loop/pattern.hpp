// The structure of a fused loop, which is all that selects its code: a formula, and how each operand moves along a row.
#pragma once

#include <cstdint>
#include <vector>

#include "jit/formula.hpp"

namespace shapevm::jit {

/// An operand's stride along a row.
enum class Motion : std::uint8_t { none, unit, any };

/// A set of a formula's terms, one bit each.
using TermSet = std::uint64_t;
static_assert(Formula::max_terms <= 64);

constexpr TermSet only(int term) { return TermSet{1} << term; }
constexpr bool contains(TermSet set, int term) { return (set & only(term)) != 0; }

struct LoopPattern {
  Formula formula;
  /// The inputs, then the output. An output with Motion::none gets one value per row.
  std::vector<Motion> steps;
  int rank = 1;

  int operands() const { return static_cast<int>(steps.size()); }
  int output() const { return operands() - 1; }
  int result() const { return static_cast<int>(formula.terms.size()) - 1; }

  /// The terms whose value changes along a row.
  TermSet varying() const {
    TermSet set = 0;
    for (int i = 0; i <= result(); ++i) {
      const Term& term = formula.terms[i];
      if (term.primitive == Primitive::load && steps[term.bits] != Motion::none) set |= only(i);
      for (const int arg : term.args) {
        if (arg >= 0 && contains(set, arg) && !is_row_reduction(term.primitive)) set |= only(i);
      }
    }
    return set;
  }

  /// `root` and what it is computed from, without looking behind row reductions or the terms in `known`.
  TermSet needed_for(int root, TermSet known = 0) const {
    TermSet set = only(root);
    for (int i = root; i >= 0; --i) {
      if (!contains(set, i) || contains(known, i) || is_row_reduction(formula.terms[i].primitive)) continue;
      for (const int arg : formula.terms[i].args) {
        if (arg >= 0) set |= only(arg);
      }
    }
    return set;
  }
};

}  // namespace shapevm::jit
