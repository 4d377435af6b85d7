// Whole runs of elementwise programs, reductions and copies, on one thread.
#include <cstring>

#include "bench/workload.hpp"

namespace shapevm::bench {
namespace {

using Inputs = std::vector<Tensor>;

constexpr const char* where = R"({"op": "where", "args": ["a", "b", "c"], "out": "y"})";
constexpr const char* tile = R"({"op": "tile", "args": ["a", "b"], "out": "y"})";
constexpr const char* add = R"({"op": "add", "args": ["a", "b"], "out": "y"})";
constexpr const char* transpose = R"({"op": "transpose", "args": ["a"], "out": "y"})";
constexpr const char* row_sum = R"({"op": "reduce_sum", "args": ["a", [-1]], "out": "y"})";
constexpr const char* transposed_add = R"(
    {"op": "transpose", "args": ["a"], "out": "t"},
    {"op": "add", "args": ["t", "b"], "out": "y"})";
constexpr const char* gated_tanh = R"(
    {"op": "add", "args": ["a", "b"], "out": "t"},
    {"op": "tanh", "args": ["t"], "out": "t"},
    {"op": "mul", "args": ["t", "c"], "out": "t"},
    {"op": "add", "args": ["t", "a"], "out": "t"},
    {"op": "where", "args": ["d", "t", 0], "out": "y"})";
constexpr const char* masked_softmax = R"(
    {"op": "mul", "args": ["b", 0.125], "out": "t"},
    {"op": "where", "args": ["a", "t", -10000], "out": "t"},
    {"op": "softmax", "args": ["t"], "out": "y"})";

Tensor mask(const Sizes& shape) { return filled(shape, DType::boolean); }

void small(benchmark::State& state, const char* code, const Inputs& inputs) {
  Workload workload(inputs, code);
  for (auto _ : state) workload.run();
}

/// `of_memcpy` is the time over that of copying as many bytes as the output or the largest input has. The two take
/// turns in short bursts, so that each finds its own buffers in the cache and both meet the same noise.
void large(benchmark::State& state, const char* code, const Inputs& inputs) {
  constexpr int burst = 8;
  Workload workload(inputs, code);
  workload.run();
  std::size_t bytes = workload.output.bytes();
  for (const Tensor& input : inputs) bytes = std::max(bytes, input.bytes());
  const std::vector<char> source(bytes, 1);
  std::vector<char> destination(bytes);
  const auto typical_seconds = [](auto function) {
    std::vector<double> times(burst);
    for (double& time : times) time = seconds_of(function);
    return median(times);
  };
  std::vector<double> ratios;
  for (auto _ : state) {
    const double seconds = typical_seconds([&] { workload.run(); });
    state.SetIterationTime(seconds);
    ratios.push_back(seconds / typical_seconds([&] {
                       benchmark::DoNotOptimize(std::memcpy(destination.data(), source.data(), bytes));
                     }));
  }
  state.counters["of_memcpy"] = median(ratios);
}

void in_bursts(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Iterations(30)->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(small, where_16, where, Inputs{mask({1, 1, 2, 2}), filled({1, 4, 2, 2}), filled({})});
BENCHMARK_CAPTURE(small, add_19, add, Inputs{filled({19}), filled({19})});
BENCHMARK_CAPTURE(small, tile_432, tile, Inputs{filled({2, 3, 3}), integers({4, 2, 3})});
BENCHMARK_CAPTURE(small, softmax_28_rows_of_7, masked_softmax, Inputs{mask({7, 7}), filled({4, 7, 7})});

BENCHMARK_CAPTURE(large, where_2MB, where, Inputs{mask({1, 1, 209, 209}), filled({1, 12, 209, 209}), filled({})})
    ->Apply(in_bursts);
BENCHMARK_CAPTURE(large, tile_2MB, tile, Inputs{filled({16, 78, 5}), integers({4, 3, 7})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, tile_last_axis, tile, Inputs{filled({15000, 5}), integers({1, 7})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, tile_each_element, tile, Inputs{filled({262144, 1}), integers({1, 2})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, add_rows_of_3, add, Inputs{filled({174762, 3}), filled({3})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, transpose_square, transpose, Inputs{filled({724, 724})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, transpose_power_of_2, transpose, Inputs{filled({512, 1024})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, transpose_from_3, transpose, Inputs{filled({174762, 3})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, transpose_to_3, transpose, Inputs{filled({3, 174762})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, transposed_add, transposed_add, Inputs{filled({724, 724}), filled({724})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, sum_rows_of_1024, row_sum, Inputs{filled({512, 1024})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, sum_rows_of_4, row_sum, Inputs{filled({131072, 4})})->Apply(in_bursts);
BENCHMARK_CAPTURE(large, gated_tanh, gated_tanh,
                  Inputs{filled({4, 100, 768}), filled({768}), filled({4, 100, 1}), mask({4, 100, 1})})
    ->Apply(in_bursts);
BENCHMARK_CAPTURE(large, masked_softmax, masked_softmax, Inputs{mask({1, 1, 100, 100}), filled({1, 12, 100, 100})})
    ->Apply(in_bursts);

}  // namespace
}  // namespace shapevm::bench
