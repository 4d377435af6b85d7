// How long each operator can keep a timeout, a cancel or Ctrl-C waiting: the longest gap between two interrupt polls,
// in the thread's CPU time, over operands of 2^26 elements in fresh memory. The target is 50 ms.
#include <benchmark/benchmark.h>

#include <ctime>

#include "bench/long_operations.hpp"

namespace shapevm::bench {
namespace {

constexpr std::int64_t elements = std::int64_t{1} << 26;
/// Quadratic operations are cancelled after this.
constexpr double longest_run_ms = 1000;

double cpu_ms() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e3 + static_cast<double>(now.tv_nsec) * 1e-6;
}

void longest_wait(benchmark::State& state, const LongOperation& operation) {
  LongRun run(operation, elements, LoadOptions().threads(1));
  double start = 0, last = 0, longest = 0;
  const auto mark = [&] {
    const double now = cpu_ms();
    longest = std::max(longest, now - std::exchange(last, now));
    return now - start > longest_run_ms;
  };
  run.vm->set_interrupt_poll(mark);
  for ([[maybe_unused]] auto _ : state) {
    start = last = cpu_ms();
    try {
      const std::vector<Tensor> outputs = run.run();
      mark();
    } catch (const Error& error) {
      mark();
      if (error.code() != ErrorCode::cancelled) state.SkipWithError(error.what());
    }
  }
  state.counters["longest_wait_ms"] = longest;
  state.SetLabel(operation.operands);
}

[[maybe_unused]] const bool is_registered = [] {
  for (const LongOperation& operation : long_operations()) {
    benchmark::RegisterBenchmark(("interrupt/" + operation.op).c_str(), longest_wait, operation)
        ->Iterations(1)
        ->Unit(benchmark::kMillisecond);
  }
  return true;
}();

}  // namespace
}  // namespace shapevm::bench
