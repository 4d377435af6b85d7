// The process's one fork-join pool. Its threads start when first needed, spin briefly after a job, and then sleep.
#pragma once

namespace shapevm::vm {

class Job {
 public:
  /// Takes work until none is left. `thread` is 0 for the caller, and different on each thread of the job.
  virtual void work(int thread) noexcept = 0;

 protected:
  ~Job() = default;
};

/// Runs `job` on the calling thread and on up to `threads - 1` others, and returns once all have left it. Any number
/// of the others may never come: if the pool is busy with another caller, none does.
void run_on_pool(Job& job, int threads) noexcept;

}  // namespace shapevm::vm
