// Runs a long kernel call in ranges, which threads share and between which the run can be ended.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/kernels/kernel.hpp"
#include "vm/governor.hpp"
#include "vm/supervisor.hpp"
#include "vm/threads/team.hpp"

namespace shapevm::vm {

struct Split {
  std::int64_t unit_cost = 1;
  int threads = 1;
  std::size_t scratch_stride = 0;  ///< Bytes from one thread's scratch to the next one's.
};

/// Does what `kernel.run(args)` does, and reports the same fault. The supervisor may stop it early.
bool run_split(const ops::Kernel& kernel, const ops::KernelArgs& args, const Split& split, Crew& crew,
               Governor& governor, Supervisor& supervisor);

}  // namespace shapevm::vm
