// Computes at load what depends on constants alone, with the portable kernels. A kernel that finds a fault is left to
// find it again when the program runs.
#pragma once

#include <vector>

#include "compiler/lower/planning.hpp"

namespace shapevm::compiler {

/// The value of a foldable node, or a null tensor.
Tensor fold_node(DimPool& pool, const Node& node);

/// Runs and removes the tasks that can be folded. Other variants of the region find the results in `store`.
Folded fold_tasks(DimPool& pool, ConstantStore& store, std::vector<Task>& tasks);

}  // namespace shapevm::compiler
