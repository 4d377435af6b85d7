// The class behind Graph. Its methods are spread over graph_*.cpp by topic.
#pragma once

#include <deque>
#include <string>
#include <unordered_map>

#include "compiler/graph/constant_store.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/graph/node.hpp"

namespace shapevm::compiler {

/// The values that a bool or integer dtype can hold, as far as int64 can.
Range value_range(DType dtype);

class GraphBuilder final : public Graph {
 public:
  using Value = ops::Value;
  using Values = ops::Values;

  /// With a store, the small constants that the graph makes live there.
  GraphBuilder(DimPool& pool, GraphOptions options, ConstantStore* store = nullptr)
      : pool_(pool), options_(options), store_(store) {}

  // graph_instructions.cpp
  Values apply(const vm::Executable& executable, const vm::Instruction& instruction, std::uint32_t pc,
               Values args) override;

  // graph_checks.cpp
  const std::vector<Check>& checks() const override { return checks_; }
  void require(Dim condition, std::string_view message, const Dims& shown = {},
               std::optional<std::int64_t> axis = std::nullopt) override;
  bool decide(Dim condition, bool usual) override;
  Dim choose(Dim condition, bool usual, Dim then, Dim otherwise) override;
  std::int64_t fixed(Dim dim) override;
  Dims broadcast_shapes(const Dims& a, const Dims& b) override;
  /// Assumes `condition` unless it is known to be false here. Returns whether it did.
  bool expect(Dim condition);

  // graph_values.cpp
  Dims values(Value x) override;
  std::optional<Dims> known_values(Value x) override;
  std::optional<double> known_scalar(Value x) override;
  Value from_dims(const Dims& elements, const Dims& shape, DType dtype = DType::int64) override;
  Value constant(const Tensor& tensor) override;
  Value scalar(double value, DType dtype) override;
  /// The elements of `x`, if it has a constant shape of at most `limit` and the shape function can have them.
  std::optional<Dims> readable_values(Value x, std::int64_t limit);

  // graph_views.cpp
  Value view(Value x, const std::vector<ops::ViewAxis>& axes, const Dims& start = {}) override;
  Value reshape(Value x, const Dims& shape) override;
  Value dense(Value x) override;
  Value broadcast_to(Value x, const Dims& shape) override;
  /// `x` in dense storage of its own.
  Value copy(Value x);
  /// `x` with its sizes rewritten by what has been learned since it was made.
  Value refreshed(Value x);

  // graph_nodes.cpp
  Value input(DType dtype, Dims shape, std::function<Dim(std::int64_t)> element = {}) override;
  Value map(Primitive primitive, const Values& args) override;
  Value cast(Value x, DType dtype) override;
  Value reduce_rows(Primitive primitive, Value x) override;
  Value assemble(const Dims& shape, const std::vector<ops::Block>& blocks) override;
  Values kernel(ops::KernelCall call) override;

  /// Kernels that run even if nothing reads their results.
  const std::vector<const Node*>& fallible() const { return fallible_; }

 private:
  // graph_instructions.cpp
  Values run_instruction(const vm::Executable& executable, const vm::Instruction& instruction, Values args);
  Values run_operator(const vm::Instruction& instruction, const Values& args);
  void check_entry(const bytecode::Function& function, const Values& args);
  void check_result(Value result, const Values& args);
  Value folded(Value x);

  // graph_checks.cpp
  void record(Dim condition, bool is_assumption);
  std::optional<std::int64_t> evaluate(Dim dim);
  Dim broadcast_sizes(Dim a, Dim b, std::int64_t axis);

  // graph_values.cpp
  Value tracked_map(Primitive primitive, DType dtype, const Values& args);
  Value tracked_reduce(Primitive primitive, Value x, const Dims& shape);
  Value tracked_assemble(const Dims& shape, const std::vector<ops::Block>& blocks);
  /// Whether `condition` is neither decided here nor going to be tested by a shape function.
  bool is_unverified(Dim condition);
  /// Null unless every element is expected to fit `dtype`, so that the kernel would not have wrapped.
  Value if_fitting(const Dims& elements, const Dims& shape, DType dtype);

  // graph_views.cpp
  Value with_step(Value x, ViewStep step, Layout layout);
  /// `x` repeated to a shape that `broadcast_shapes` gave for it.
  Value expand(Value x, const Dims& shape);

  // graph_nodes.cpp
  Node& add_node(Node::Kind kind, DType dtype, Dims shape, const Values& args = {});
  Value whole(const Node& node);
  Value add_map(Primitive primitive, DType dtype, const Values& args);
  Values add_call(ops::KernelCall call);

  // graph_matmul.cpp
  Value matmul(ops::KernelCall call);
  Value without_scale(Value x, double& scale);
  bool share_repeated_batches(Value& a, Value& b);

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
  /// Constants and tracked tensors by their contents, so that work on equal ones is merged.
  std::unordered_map<std::string, Value> interned_;
};

}  // namespace shapevm::compiler
