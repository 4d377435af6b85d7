// The dispatch loop alone. To see what its one hook costs, compare with a build that has -DSHAPEVM_FETCH_HOOK=OFF.
#include "bench/workload.hpp"

namespace shapevm::bench {
namespace {

/// A thousand trips of y = tanh(y * b + a) on 24 elements.
void loop_1000(benchmark::State& state) {
  Workload workload({filled({1, 24}), filled({24})}, R"(
      {"op": "move", "args": ["a"], "out": "y"},
      {"op": "move", "args": [0], "out": "i"},
      {"label": "top"},
      {"op": "mul", "args": ["y", "b"], "out": "y"},
      {"op": "add", "args": ["y", "a"], "out": "y"},
      {"op": "tanh", "args": ["y"], "out": "y"},
      {"op": "add", "args": ["i", 1], "out": "i"},
      {"op": "less", "args": ["i", 1000], "out": "more"},
      {"op": "branch", "args": ["more"], "then": "top", "else": "end"},
      {"label": "end"})");
  for ([[maybe_unused]] auto _ : state) workload.run();
}

BENCHMARK(loop_1000)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace shapevm::bench
