// The one implementation of ops::Builder: applies instructions to symbolic values, and records the checks and the
// computation. Inference and explanations read the values and checks; lowering reads the nodes too.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/graph/constant_store.hpp"
#include "compiler/graph/node.hpp"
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
  /// A site with many variants turns these off, and gets code that serves all elements or all broadcast patterns.
  bool assumes_elements = true;
  bool assumes_patterns = true;
  /// Without `speculate`: take integer arithmetic on sizes not to wrap. Enough for a prediction, which is tested.
  bool trusts_integers = false;
};

/// The values that a bool or integer dtype can hold, as far as int64 can.
Range value_range(DType dtype);

/// Its methods are spread over the files of this folder by topic.
class Graph final : public ops::Builder {
 public:
  using Value = ops::Value;
  using Values = ops::Values;

  /// Integer and bool tensors of a constant shape with at most this many elements can have known values.
  static constexpr std::int64_t max_tracked = 64;

  /// With a store, the small constants that the graph makes live there.
  Graph(DimPool& pool, GraphOptions options, ConstantStore* store = nullptr)
      : pool_(pool), options_(options), store_(store) {}

  // instructions.cpp
  /// Applies an instruction that `starts_region`. `args` matches its operands and, for `kernel`, goes on with the
  /// present values of its outs. For `enter`, a sequence is null. If it throws, `checks` is as it was before.
  Values apply(const vm::Executable& executable, const vm::Instruction& instruction, std::uint32_t pc, Values args);

  // checks.cpp
  /// Those not proved, in order.
  const std::vector<Check>& checks() const { return checks_; }
  void require(Dim condition, std::string_view message, const Dims& shown = {},
               std::optional<std::int64_t> axis = std::nullopt) override;
  bool decide(Dim condition, bool usual) override;
  Dim choose(Dim condition, bool usual, Dim then, Dim otherwise) override;
  std::int64_t fixed(Dim dim) override;
  Dims broadcast_shapes(const Dims& a, const Dims& b) override;
  /// Assumes `condition` unless it is known to be false here. Returns whether it did.
  bool expect(Dim condition);

  // values.cpp
  Dims values(Value x) override;
  std::optional<Dims> known_values(Value x) override;
  std::optional<double> known_scalar(Value x) override;
  Value from_dims(const Dims& elements, const Dims& shape, DType dtype = DType::int64) override;
  Value constant(const Tensor& tensor) override;
  Value scalar(double value, DType dtype) override;
  /// The elements of `x`, if it has a constant shape of at most `limit` and the shape function can have them.
  std::optional<Dims> readable_values(Value x, std::int64_t limit);

  // views.cpp
  Value view(Value x, const std::vector<ops::ViewAxis>& axes, const Dims& start = {}) override;
  Value reshape(Value x, const Dims& shape) override;
  Value dense(Value x) override;
  Value broadcast_to(Value x, const Dims& shape) override;
  /// `x` in dense storage of its own.
  Value copy(Value x);
  /// `x` with its sizes rewritten by what has been learned since it was made.
  Value refreshed(Value x);

  // order.cpp
  void keep_order(Value x) override;
  std::vector<int> kept_order(Value x) override;

  // nodes.cpp
  /// A tensor from outside. `element(i)` gives the symbol for its element i, and is called only when that is needed.
  /// Leave it empty if the contents cannot be read.
  Value input(DType dtype, Dims shape, std::function<Dim(std::int64_t)> element = {});
  Value map(Primitive primitive, const Values& args) override;
  Value cast(Value x, DType dtype) override;
  Value reduce_rows(Primitive primitive, Value x) override;
  Value assemble(const Dims& shape, const std::vector<ops::Block>& blocks) override;
  Values kernel(ops::KernelCall call) override;

  // replacing.cpp
  /// `replacement` in the place of the node of `edge`, through that edge's views.
  Value seen_as(Value replacement, const Edge& edge);
  /// Shows `rule` each node in order, and lets its readers and `roots` read what it gives, unless null. Call it once.
  void replace_nodes(const std::function<Value(const Node&)>& rule, const std::vector<Value*>& roots);

  // spare.cpp
  /// An `assemble` that copies all of an input and adds to it on one axis, which it need not do for a roomy input.
  struct Append {
    const Node* input = nullptr;
    const Node* result = nullptr;
    int axis = 0;
  };
  const std::vector<Append>& appends() const { return appends_; }
  /// A tensor from outside that has `spare` more entries of storage on `axis`.
  Value roomy_input(DType dtype, Dims shape, int axis, Dim spare);
  /// Whether `x` is all of the tensor that a node with spare storage holds.
  bool is_roomy(Value x);

  /// Kernels that run even if nothing reads their results.
  const std::vector<const Node*>& fallible() const { return fallible_; }

 private:
  // instructions.cpp
  Values run_instruction(const vm::Executable& executable, const vm::Instruction& instruction, Values args);
  Values run_operator(const vm::Instruction& instruction, const Values& args);
  void check_entry(const bytecode::Function& function, const Values& args);
  void check_result(Value result, const Values& args);
  Value folded(Value x);

  // checks.cpp
  void record(Dim condition, bool is_assumption);
  std::optional<std::int64_t> evaluate(Dim dim);
  bool may_assume(Dim condition) const;
  Dim broadcast_sizes(Dim a, Dim b, std::int64_t axis);

  // values.cpp
  Value tracked_map(Primitive primitive, DType dtype, const Values& args);
  Value tracked_reduce(Primitive primitive, Value x, const Dims& shape);
  Value tracked_assemble(const Dims& shape, const std::vector<ops::Block>& blocks);
  /// Whether `condition` is neither decided here nor going to be tested by a shape function.
  bool is_unverified(Dim condition);
  /// Whether it depends on no tensor's elements, or these are trusted as sizes are.
  bool is_of_sizes(Dim dim) const;
  /// Null unless every element is expected to fit `dtype`, so that the kernel would not have wrapped.
  Value if_fitting(const Dims& elements, const Dims& shape, DType dtype);

  // views.cpp
  Value with_step(Value x, ViewStep step, Layout layout);
  /// `x` repeated to a shape that `broadcast_shapes` gave for it.
  Value expand(Value x, const Dims& shape);

  // order.cpp
  /// The operand whose order a result of `operands` takes, or null.
  Value leading_operand(const Values& operands);

  // nodes.cpp
  Node& add_node(Node::Kind kind, DType dtype, Dims shape, const Values& args = {});
  Value whole(const Node& node);
  Value add_map(Primitive primitive, DType dtype, const Values& args);

  // spare.cpp
  Value used_part(const Node& node);
  /// Null unless the blocks start with a roomy tensor, and add to it on its axis.
  Value extended(const Dims& shape, const std::vector<ops::Block>& blocks);
  void note_append(const Node& node);
  /// `result`, which an UpdateKernel makes from a roomy tensor, in storage like that tensor's.
  Value updated(Node& result, const Node& earlier);

  DimPool& pool_;
  const GraphOptions options_;
  ConstantStore* const store_;

  std::uint32_t pc_ = 0;
  ErrorCode error_code_ = ErrorCode::shape;
  bool in_custom_operator_ = false;
  std::vector<Check> checks_;

  std::deque<Node> nodes_;
  std::deque<Edge> edges_;
  std::deque<ViewStep> steps_;
  std::vector<const Node*> fallible_;
  std::unordered_set<const Node*> ordered_;  ///< Those whose readers keep their order.
  std::vector<Append> appends_;
  /// The symbols that stand for elements of inputs, and not for their sizes.
  std::unordered_set<std::uint32_t> element_symbols_;
  /// Constants and tracked tensors by their contents, so that work on equal ones is merged.
  std::unordered_map<std::string, Value> interned_;
};

}  // namespace shapevm::compiler
