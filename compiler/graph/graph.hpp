// The one implementation of ops::Builder: applies instructions to symbolic values, and records the checks and the
// computation. Inference and explanations read the values and checks; lowering reads the nodes too.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vm/executable.hpp"

namespace shapevm::compiler {

/// Thrown for a check that is false on the samples or, without samples, for every input.
struct CheckFailed {
  ErrorCode code = ErrorCode::shape;
  std::string message;  ///< With the numbers filled in.
  Dims shown;
  std::optional<std::int64_t> axis;
};

/// Thrown when an operator needs something that the graph cannot know here: the contents of a tensor that a kernel
/// computes, or a `fixed` value without a sample.
struct Undecided {};

struct Check {
  Dim condition;
  std::uint32_t pc = 0;
  /// Not a rule of the program but a choice of this variant, such as a broadcast pattern.
  bool is_assumption = false;
};

struct GraphOptions {
  /// Assume broadcast patterns and the outcomes of `choose`. If off, results are general expressions, `decide` and
  /// `fixed` are Undecided without a sample, and integer arithmetic on values is taken not to wrap.
  bool speculate = true;
  /// Let each check simplify what follows it. Right only for straight-line code.
  bool learn = true;
  /// Compute small integer tensors as dimension expressions.
  bool track_values = true;
  /// Every symbol has a sample, so a check that has no value on them has overflowed.
  bool sampled = false;
};

class Graph : public ops::Builder {
 public:
  /// Integer and bool tensors of a constant shape with at most this many elements can have known values.
  static constexpr std::int64_t max_tracked = 64;

  static std::unique_ptr<Graph> create(DimPool& pool, GraphOptions options);
  virtual ~Graph() = default;

  /// A tensor from outside. `element(i)` gives the symbol for its element i, and is called only when that is needed.
  /// Leave it empty if the contents cannot be read.
  virtual ops::Value input(DType dtype, Dims shape, std::function<Dim(std::int64_t)> element = {}) = 0;

  /// Applies an instruction that `starts_region`. `args` matches its operands and, for `kernel`, goes on with the
  /// present values of its outs. For `enter`, a sequence is null. If it throws, `checks` is as it was before.
  virtual ops::Values apply(const vm::Executable& executable, const vm::Instruction& instruction, std::uint32_t pc,
                            ops::Values args) = 0;

  /// Those not proved, in order.
  virtual const std::vector<Check>& checks() const = 0;
};

}  // namespace shapevm::compiler
