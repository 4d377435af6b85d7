// The code for the rows of a fused loop. Only sources in jit/ include this.
//
// Each pass over a row has three loops: several vectors at a time, one at a time, and a masked tail. Terms that do not
// vary along a row are computed between the passes. A short row with reductions is little but their latency, so such
// rows go in groups: their passes run in step, and each row-level term is one vector with a lane per row.
#pragma once

#include <optional>

#include "jit/loop/row_passes.hpp"
#include "jit/vector/emitter.hpp"
#include "jit/vector/reduction.hpp"

namespace shapevm::jit {

/// Longer rows go one at a time.
inline constexpr int longest_grouped_row = 256;

bool can_group_rows(const LoopPattern& pattern);

/// How a long row learns that the run has ended, and where it goes then.
struct Poll {
  bool (*may_continue)();
  asmjit::Label exit;
};

class RowCode {
 public:
  /// Emits what all rows share. The registers for the length of a row must be set.
  RowCode(Emitter& assembler, VectorEmitter& emitter, const LoopPattern& pattern, const RowPasses& plan, Poll poll);

  /// `rows` is 1 or `group_rows`. Leaves the operands' pointers as they are.
  void emit(int rows);

 private:
  /// Where a row-level term is in the frame. Both halves of a 64-bit one are the same.
  struct Saved {
    int all = 0;                ///< As later row-level terms read it.
    int each[group_rows] = {};  ///< As the passes do: one row's value in every lane.
  };

  /// Finishes `reduction`, if there is one, and computes every row-level term whose arguments are now known.
  void emit_row_terms(int reduction);
  void emit_pass(const RowPass& pass);
  void emit_unrolled_loop(const RowPass& pass, int vectors);
  /// Follows a loop that has stopped at `pause_column_`. In a long row, polls and goes back to `top` for more.
  void emit_pause(const asmjit::Label& top, int step);
  /// Runs a sum's `block`, out of line, if the condition holds.
  void emit_cold(asmjit::x86::CondCode condition, VectorBlock block);
  VectorBlock body(const RowPass& pass, int vectors, bool is_tail) const;

  /// A term that this block has computed, or one that is known for the whole of `row`, or for all rows if that is -1.
  Lanes value_of(VectorBlock& block, int index, const Lanes* values, int row) const;
  Lanes compute(VectorBlock& block, int index, Lanes* values, Access access) const;
  Lanes load(VectorBlock& block, int index, Access access) const;
  void store(VectorBlock& block, Operation::Kind kind, Lanes value, Access access) const;

  Emitter& a_;
  VectorEmitter& e_;
  const LoopPattern& pattern_;
  const std::vector<Term>& terms_;
  const RowPasses& plan_;
  TermSet varying_;
  int totals_[2] = {};
  Poll poll_;
  /// Only a row with reductions pauses: the caller can cut up any other.
  std::optional<asmjit::x86::Mem> pause_column_;

  // These follow `emit` as it goes.
  int rows_ = 1;
  std::optional<VectorReduction> reduction_;
  TermSet known_ = 0;  ///< The row-level terms computed so far.
  TermSet prefetched_ = 0;
  Saved saved_[Formula::max_terms];
};

}  // namespace shapevm::jit
