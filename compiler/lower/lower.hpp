// Turns a trace into a region: fuses its nodes, chooses kernels, plans memory and builds the shape function.
#pragma once

#include <memory>
#include <vector>

#include "compiler/lower/memory_plan.hpp"
#include "compiler/lower/planning.hpp"
#include "compiler/lower/trace.hpp"

namespace shapevm::compiler {

struct Lowered {
  std::unique_ptr<vm::Region> region;
  /// The arena's buffers, in the trace's symbols.
  std::vector<Lifetime> buffers;
};

/// The region's code is not yet published. With `describe`, the region and its steps get their notes.
Lowered lower(Trace& trace, const Resources& resources, bool describe);

}  // namespace shapevm::compiler
