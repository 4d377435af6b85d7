// Chooses the kernel for a task.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/constant_store.hpp"
#include "compiler/lower/fusion.hpp"

namespace shapevm::compiler {

/// The parts of a loaded program that compilation adds to.
struct Resources {
  jit::CodeCache& code;
  ConstantStore& store;
  /// The data of constants that more than one instruction reads.
  const std::unordered_set<const void*>& shared_constants;
  int threads = 1;
  bool allows_bfloat16 = false;
};

/// Nodes that were computed at load.
using Folded = std::unordered_map<const Node*, Tensor>;

/// A null tensor if the node is computed at run time.
Tensor constant_of(const Node* node, const Folded& folded);

/// The size that symbols are taken to have where only speed or memory use depends on it.
inline constexpr double typical_size = 16;

ops::KernelPlan plan_task(const Resources& resources, const Task& task, const Folded& folded);

}  // namespace shapevm::compiler
