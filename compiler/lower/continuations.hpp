// Finds the tensors that can lie where an earlier one lay: a roomy input made longer, or a dying one updated.
#pragma once

#include <vector>

#include "compiler/lower/fusion.hpp"
#include "compiler/lower/trace.hpp"

namespace shapevm::compiler {

struct Continued {
  const Node* node = nullptr;
  vm::Continuation::Kind kind = vm::Continuation::Kind::fresh;
  const Node* source = nullptr;  ///< An input or an earlier one of these. Null for fresh storage.
};

/// In the order of the tasks. An update of a roomy tensor is narrowed to the entries that are in use.
std::vector<Continued> plan_continuations(Trace& trace, std::vector<Task>& tasks);

/// The roomy tensor that a register can hold for `value`: itself, or the 16-bit floats that it widens. Else null.
ops::Value roomy_form(Graph& graph, ops::Value value);

}  // namespace shapevm::compiler
