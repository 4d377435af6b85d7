// Rewrites of a verified executable's control flow, in the order in which they run.
#pragma once

#include "vm/executable.hpp"

namespace shapevm::compiler {

/// Replaces calls that are not recursive by their bodies, within a bound on growth. A body keeps its `enter`.
void inline_calls(vm::Executable& executable);

/// Makes what a loop does not change run once, and only if the loop would have reached it.
void hoist_invariants(vm::Executable& executable);

/// Moves the widening of large constants to where they are read.
void sink_widening(vm::Executable& executable);

/// Fills each instruction's `releases` and `is_in_loop`.
void mark_releases(vm::Executable& executable);

}  // namespace shapevm::compiler
