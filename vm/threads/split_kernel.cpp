#include "vm/threads/split_kernel.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>

namespace shapevm::vm {
namespace {

/// The longest range bounds how long a cancel waits: about 5 ms.
constexpr std::int64_t most_cycles = 16'000'000;
constexpr std::int64_t fewest_cycles = Crew::cycles_per_thread / 2;

class SplitJob final : public Job {
 public:
  SplitJob(const ops::Kernel& kernel, const ops::KernelArgs& args, const Split& split, Governor& governor,
           Supervisor& supervisor)
      : kernel_(kernel), args_(args), split_(split), governor_(governor), supervisor_(supervisor), next_(args.begin) {}

  void work(int thread) noexcept override {
    ops::Fault fault;
    ops::KernelArgs args = args_;
    args.scratch += thread * split_.scratch_stride;
    args.fault = &fault;
    const ops::RunContext::Scope scope(&supervisor_);
    while (!supervisor_.has_stopped() && claim(args)) {
      if (!kernel_.run(args)) record(fault, args.begin);
      if (thread == 0) account(args.end - args.begin);
    }
  }

  /// Only the caller can learn of a cancel, which the others may be waiting for in long units.
  void keep_watch() noexcept override { supervisor_.may_continue(); }

  bool succeeded() const { return fault_begin_ == INT64_MAX; }

 private:
  /// Ranges shrink towards the end, so that there are few of them and the threads still finish together.
  bool claim(ops::KernelArgs& args) noexcept {
    args.begin = next_.load(std::memory_order_relaxed);
    do {
      const std::int64_t left = args_.end - args.begin;
      if (left <= 0) return false;
      const std::int64_t share = split_.threads == 1 ? left : left / (2 * split_.threads);
      const std::int64_t units = std::clamp(share, fewest_cycles / split_.unit_cost, most_cycles / split_.unit_cost);
      args.end = args.begin + std::clamp<std::int64_t>(units, 1, left);
    } while (!next_.compare_exchange_weak(args.begin, args.end, std::memory_order_relaxed));
    return true;
  }

  void stop() noexcept { next_.store(args_.end, std::memory_order_relaxed); }

  /// Ranges are claimed in order, so all before a failing one still run, and the earliest fault is found.
  void record(const ops::Fault& fault, std::int64_t begin) noexcept {
    stop();
    const std::lock_guard lock(fault_mutex_);
    if (begin > fault_begin_) return;
    fault_begin_ = begin;
    *args_.fault = fault;
  }

  void account(std::int64_t units) noexcept {
    governor_.cycles -= units * split_.unit_cost;
    if (governor_.cycles <= 0) supervisor_.may_continue();
  }

  const ops::Kernel& kernel_;
  const ops::KernelArgs& args_;
  const Split& split_;
  Governor& governor_;
  Supervisor& supervisor_;
  std::mutex fault_mutex_;
  std::int64_t fault_begin_ = INT64_MAX;
  alignas(64) std::atomic<std::int64_t> next_;
};

}  // namespace

bool run_split(const ops::Kernel& kernel, const ops::KernelArgs& args, const Split& split, Crew& crew,
               Governor& governor, Supervisor& supervisor) {
  SplitJob job(kernel, args, split, governor, supervisor);
  crew.run(job, split.threads);
  return job.succeeded();
}

}  // namespace shapevm::vm
