// A float32 matmul beside the measured FMA peak, and how soon a large one stops when it is cancelled.
#include <thread>

#include "bench/workload.hpp"

// From limits.c. They return the floating-point operations that they did.
extern "C" double fma_avx2(long steps);
extern "C" double fma_avx512(long steps);

namespace shapevm::bench {
namespace {

constexpr const char* product = R"({"op": "matmul", "args": ["a", "b"], "out": "y"})";

/// One thread, with both operands given at run time. The peak is measured between the runs, at the same clock rate.
void matmul(benchmark::State& state, Isa isa) {
  if (isa > available_isas().back()) return state.SkipWithError("this CPU lacks the instruction set");
  const std::int64_t size = state.range(0);
  Workload workload({filled({size, size}), filled({size, size})}, product, LoadOptions().threads(1).isa(isa));
  std::vector<double> rates;
  std::vector<double> peaks;
  for (auto _ : state) {
    const double seconds = seconds_of([&] { workload.run(); });
    state.SetIterationTime(seconds);
    rates.push_back(2.0 * static_cast<double>(size * size * size) / seconds);
    double operations = 0;
    const double peak_seconds = seconds_of([&] { operations = (isa == Isa::avx2 ? fma_avx2 : fma_avx512)(200'000); });
    peaks.push_back(operations / peak_seconds);
  }
  state.counters["GFLOPS"] = median(rates) / 1e9;
  state.counters["peak_GFLOPS"] = median(peaks) / 1e9;
  state.counters["of_peak"] = median(rates) / median(peaks);
}

/// From the call of `cancel` on another thread to the end of the run. The argument is the number of threads.
void cancel_in_matmul(benchmark::State& state) {
  using Clock = std::chrono::steady_clock;
  Workload workload({filled({8192, 4096}), filled({4096, 4096})}, product,
                    LoadOptions().threads(static_cast<int>(state.range(0))));
  double worst = 0;
  std::chrono::milliseconds delay{0};
  for (auto _ : state) {
    Clock::time_point asked;
    delay += std::chrono::milliseconds(13);
    std::thread canceller([&] {
      std::this_thread::sleep_for(delay);
      asked = Clock::now();
      workload.vm.cancel();
    });
    bool cancelled = false;
    try {
      workload.run();
    } catch (const Error& error) {
      cancelled = error.code() == ErrorCode::cancelled;
    }
    const Clock::time_point ended = Clock::now();
    canceller.join();
    if (!cancelled) return state.SkipWithError("the run was not cancelled");
    const double seconds = std::chrono::duration<double>(ended - asked).count();
    state.SetIterationTime(seconds);
    worst = std::max(worst, seconds);
  }
  state.counters["worst_ms"] = worst * 1e3;
}

BENCHMARK_CAPTURE(matmul, avx2, Isa::avx2)->Arg(512)->Arg(1024)->UseManualTime()->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(matmul, avx512, Isa::avx512)->Arg(512)->Arg(1024)->UseManualTime()->Unit(benchmark::kMillisecond);
BENCHMARK(cancel_in_matmul)->Arg(1)->Arg(2)->Iterations(12)->UseManualTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace shapevm::bench
