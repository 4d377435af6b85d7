// Carries facts along a program's paths, into calls and around loops.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "compiler/infer/facts.hpp"

namespace shapevm::compiler {

struct FlowOptions {
  /// Let a check that every run makes simplify what follows it.
  bool learns = true;
  /// Take a loop turn by turn for as long as its branches are decided. Otherwise facts cover every turn.
  bool follows_turns = false;
};

/// One instruction with its facts. A later visit by the same calls replaces an earlier one.
struct Visit {
  std::span<const vm::Site> stack;  ///< The first function first, and this instruction last.
  const Facts& operands;            ///< Those of a `kernel` go on with its outs.
  const Facts& results;             ///< Empty if a check fails. Those of `enter` are the inputs.
  std::span<const Check> checks;
  /// Every run that ends gets here, and these are the facts of its first arrival.
  bool always_runs = false;
  bool is_in_loop = false;
};

/// A check that fails in every run.
struct CertainFailure {
  std::vector<vm::Site> stack;
  Facts operands;
  CheckFailed check;
};

struct FlowResult {
  std::optional<CertainFailure> failure;
  /// Empty if no path returns, or if the analysis is not complete.
  Facts outputs;
  /// If not, the facts that were visited hold only where they always run, outside loops.
  bool is_complete = true;
};

/// Its total work is bounded by a multiple of the program's size. Past that, results are unknown.
class Flow {
 public:
  /// Returns false to stop the analysis.
  using Observer = std::function<bool(const Visit&)>;

  Flow(FactStore& store, FlowOptions options);
  ~Flow();

  FlowResult run(std::uint32_t function, const Facts& inputs, const Observer& observer);

 private:
  class Walker;
  std::unique_ptr<Walker> walker_;
};

}  // namespace shapevm::compiler
