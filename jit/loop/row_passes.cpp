#include "jit/loop/row_passes.hpp"

#include <algorithm>
#include <bit>

namespace shapevm::jit {
namespace {

/// In instructions, roughly. Keeping a value costs a store and a load.
constexpr int least_cost_to_keep = 3;

int cost_of(const LoopPattern& pattern, TermSet terms, TermSet recalled) {
  int cost = 0;
  for (int i = 0; i <= pattern.result(); ++i) {
    if (!contains(terms, i)) continue;
    cost += contains(recalled, i) ? 1 : instructions_of(pattern.formula.terms[i].primitive);
  }
  return cost;
}

}  // namespace

RowPasses plan_row_passes(const LoopPattern& pattern, bool has_scratch) {
  const std::vector<Term>& terms = pattern.formula.terms;
  RowPasses plan;
  for (int i = 0; i <= pattern.result(); ++i) {
    if (is_row_reduction(terms[i].primitive)) plan.passes.push_back({i, terms[i].args[0]});
  }
  if (pattern.steps.back() != Motion::none) plan.passes.push_back({-1, pattern.result()});

  const TermSet varying = pattern.varying();
  TermSet in_scratch = 0;
  for (auto pass = plan.passes.begin(); pass != plan.passes.end(); ++pass) {
    const auto needed_later = [&](TermSet known) {
      TermSet needed = 0;
      for (auto later = pass + 1; later != plan.passes.end(); ++later) needed |= pattern.needed_for(later->root, known);
      return needed;
    };
    const TermSet needed = pattern.needed_for(pass->root, in_scratch) & varying;
    pass->recalled = needed & in_scratch;
    pass->computed = needed & ~in_scratch;

    // The candidates are the last values of this pass on the way to later ones.
    TermSet candidates = needed_later(in_scratch | pass->computed) & pass->computed;
    while (has_scratch && candidates != 0) {
      int best = -1;
      int best_cost = least_cost_to_keep - 1;
      for (int i = 0; i <= pattern.result(); ++i) {
        if (!contains(candidates, i) || size_of(terms[i].dtype) == 8) continue;
        const int cost = cost_of(pattern, pattern.needed_for(i, in_scratch) & varying, in_scratch);
        if (cost > best_cost) {
          best = i;
          best_cost = cost;
        }
      }
      if (best < 0) break;
      candidates &= ~only(best);
      // A pass writes the scratch after it has read it, so a row whose last use is now can be taken at once.
      const TermSet still_needed = (in_scratch & needed_later(in_scratch | only(best))) | pass->kept;
      unsigned taken = 0;
      for (int i = 0; i <= pattern.result(); ++i) taken |= contains(still_needed, i) ? 1U << plan.row_of[i] : 0;
      const int row = std::countr_one(taken);
      if (row == RowPasses::max_kept_rows) continue;
      plan.row_of[best] = row;
      plan.kept_rows = std::max(plan.kept_rows, row + 1);
      pass->kept |= only(best);
      in_scratch = still_needed | only(best);
    }
  }
  return plan;
}

}  // namespace shapevm::jit
