#include "vm/governor.hpp"

#include "core/text.hpp"
#include "ops/kernels/run_context.hpp"
#include "shapevm/error.hpp"

namespace shapevm::vm {

void Governor::start_limited_run() {
  if (timeout) started_ = Clock::now();
  check_cancel_and_clock();
}

void Governor::check_cancel_and_clock() {
  if (cancelled.load(std::memory_order_relaxed) && cancelled.exchange(false)) {
    throw Error(ErrorCode::cancelled, "the run was cancelled");
  }
  if (!deadline && !timeout) return;
  const Clock::time_point now = Clock::now();
  if ((deadline && now >= *deadline) || (timeout && now - started_ >= *timeout)) {
    throw Error(ErrorCode::deadline, "the run passed its deadline");
  }
}

void Governor::check() {
  cycles = cycles_per_check;
  check_cancel_and_clock();
  if (!poll) return;
  const ops::RunContext::Scope outside_the_run(nullptr);  // The host may load a program here.
  if (poll()) throw Error(ErrorCode::cancelled, "the run was interrupted");
}

void Governor::refuel() {
  if (instructions_run() >= budget) {
    throw Error(ErrorCode::budget, cat({"the run used up its budget of ", budget, " instructions"}));
  }
  check();
  grant(static_cast<std::int64_t>(std::min<std::uint64_t>(instructions_per_check, budget - instructions_run())));
}

}  // namespace shapevm::vm
