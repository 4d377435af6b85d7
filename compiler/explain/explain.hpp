// Turns a failed check or a kernel's fault into an Error that traces each size to the program's inputs.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "compiler/graph/graph.hpp"

namespace shapevm::compiler {

/// An operand as it was when an instruction failed.
struct ConcreteOperand {
  DType dtype = DType::float32;
  std::vector<std::int64_t> shape;
  std::optional<std::vector<std::int64_t>> values;  ///< Of a small integer tensor, if known.
};

struct FailedInstruction {
  /// In the run's current function. It may lie past the run's current instruction, inside the same region.
  std::uint32_t pc = 0;
  /// As for Graph::apply, with nothing for omitted operands and sequences.
  std::vector<std::optional<ConcreteOperand>> operands;
};

/// Replays the instruction's rule on its operands. Of `check`, only the code, message and axis are still valid.
Error explain_check(const vm::Executable& executable, const vm::RunState& state, const FailedInstruction& failed,
                    const CheckFailed& check);

Error explain_fault(const vm::Executable& executable, const vm::RunState& state, const FailedInstruction& failed,
                    const ops::Fault& fault);

}  // namespace shapevm::compiler
