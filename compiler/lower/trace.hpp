// Follows a function's instructions from one place for as long as every size is known, which makes a region.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "compiler/explain/explain.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/infer/inference.hpp"

namespace shapevm::compiler {

struct TraceRequest {
  const vm::Executable& executable;
  const Inference& inference;
  ConstantStore& store;
  bool optimize = true;
  vm::Site start;
  /// The registers of the run that needs the region, which become the samples. Nothing at load.
  /// A tensor whose data is null stands for its shape alone.
  std::optional<std::span<const Tensor>> registers;
  /// How many of the site's variants took these registers' types, and then failed a check.
  std::size_t missed_variants = 0;
};

/// A check failed, on the samples or under this trace's assumptions.
struct TraceFailed {
  FailedInstruction instruction;
  CheckFailed check;
};

class Trace {
 public:
  /// What a register that the region set holds: a value, or else whatever register `moved_from` held at the start.
  struct Binding {
    ops::Value value = nullptr;
    std::uint32_t moved_from = 0;
  };

  /// The longest trace that starts as requested and ends at or before `limit`. Throws TraceFailed.
  static std::unique_ptr<Trace> of(const TraceRequest& request, std::uint32_t limit = UINT32_MAX);

  /// By register, the axis on which the region reads it as roomy even if it is dense.
  using GrowingAxes = std::map<std::uint32_t, int>;

  Trace(const TraceRequest& request, GrowingAxes growing);

  /// Whether nothing reads, after the region, what the register held before it.
  bool ends_value_of(std::uint32_t reg) const;

  /// The operands that the instruction at `pc` would get at the end of this trace, on the samples.
  FailedInstruction operands_at(std::uint32_t pc);

  const TraceRequest& request;
  DimPool pool;
  Graph graph;

  /// Equal to the start if not even one instruction could be followed.
  std::uint32_t end = 0;
  std::vector<vm::RegionInput> inputs;
  std::vector<const Node*> input_nodes;
  /// By symbol number.
  std::vector<SymbolSource> sources;
  std::map<std::uint32_t, Binding> bindings;
  std::set<std::uint32_t> releases;
  /// Registers that the region read before it set them. Any other holds nothing that is still needed.
  std::unordered_set<std::uint32_t> held_at_start;
  /// The region goes on at `otherwise` if this is 0, and else at `next`.
  Dim condition = 1;
  std::uint32_t next = 0;
  std::uint32_t otherwise = 0;

 private:
  struct Applied {
    const vm::Instruction* instruction;
    ops::Values results;
  };

  static std::unique_ptr<Trace> longest(const TraceRequest& request, std::uint32_t limit, const GrowingAxes& growing);
  /// The inputs that it copies to make them longer, where they could grow in place. Notes the others in `inputs`.
  GrowingAxes find_growing();
  ops::Value add_roomy_input(Dims shape, const Tensor* sample);

  /// Returns false if the instruction at `end` was abandoned halfway, which may have left assumptions behind.
  bool follow(std::uint32_t limit);
  void apply(const vm::Instruction& instruction);
  void move(const vm::Instruction& instruction);
  void branch(const vm::Instruction& instruction);
  void release(const vm::Instruction& instruction);
  ops::Values arguments(std::uint32_t pc);
  ops::Value read(std::uint32_t pc, std::size_t index, vm::Operand operand);
  ops::Value add_input(std::uint32_t reg, const Prediction* prediction, const bytecode::Input* declaration);
  std::string axis_name(const std::string& reg, const bytecode::Input* declaration, std::uint32_t axis);

  const vm::Function& function_;
  const GrowingAxes growing_;
  /// By length, the spare entries of the first roomy input that has it.
  std::unordered_map<const DimNode*, Dim> spares_;
  std::unordered_set<std::string> names_;
  std::unordered_map<std::uint32_t, ops::Value> loaded_;
  /// The first size here that the inference gave each of its expressions for.
  std::unordered_map<const DimNode*, Dim> predicted_;
  std::unordered_multimap<std::string, Applied> applied_;
};

}  // namespace shapevm::compiler
