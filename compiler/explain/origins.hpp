// Traces the sizes and values of a failed instruction's operands back to the program's inputs.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/explain/explain.hpp"
#include "compiler/infer/flow.hpp"

namespace shapevm::compiler {

/// A failed instruction, and the run that led to it. Sizes that are not known are `any_size`.
struct Incident {
  std::vector<vm::Site> stack;  ///< The entry function first, and the instruction last.
  std::vector<std::optional<ConcreteOperand>> operands;
  /// Of the entry function, with nothing for one whose rank is not known.
  std::vector<std::optional<InputSketch>> inputs;
};

/// `dim` with each broadcast, select, min and max replaced by the side that wins on the samples.
Dim resolved(DimPool& pool, Dim dim);

/// Such as "input 'past' axis 1" or "nonzero at main:3".
std::string describe(const vm::Executable& executable, const SymbolOrigin& origin);

/// Fills `origin` and `inputs` of the clashes that have none yet. `operands` matches those of the incident.
void trace_origins(const vm::Executable& executable, const Incident& incident, std::span<OperandFacts> operands);

/// The explained Error of a failure that inference found. Inputs that are not given are as declared.
Error explain_certain(FactStore& store, const CertainFailure& failure,
                      std::span<const std::optional<InputSketch>> given);

}  // namespace shapevm::compiler
