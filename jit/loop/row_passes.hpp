// How a row is walked: once for each reduction and once to store, with costly values kept from one pass to the next.
#pragma once

#include <vector>

#include "jit/loop/pattern.hpp"

namespace shapevm::jit {

struct RowPass {
  int reduction = -1;    ///< The term that it computes, or -1 for the pass that stores the result.
  int root = 0;          ///< The term to reduce or to store.
  TermSet recalled = 0;  ///< Read from the scratch.
  TermSet computed = 0;  ///< The other varying terms that it needs.
  TermSet kept = 0;      ///< Written to the scratch.
};

struct RowPasses {
  /// An address can scale the column by at most 8 bytes.
  static constexpr int max_kept_rows = 2;

  std::vector<RowPass> passes;
  int kept_rows = 0;                    ///< Of 4 bytes per column.
  int row_of[Formula::max_terms] = {};  ///< For the kept terms.
};

/// Without scratch, each pass computes all that it needs.
RowPasses plan_row_passes(const LoopPattern& pattern, bool has_scratch);

}  // namespace shapevm::jit
