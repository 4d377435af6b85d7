// Streams on many threads, and many streams of one program at once.
#include <algorithm>
#include <cmath>

#include "tests/api/programs.hpp"
#include "tests/catch.hpp"
#include "tests/threads/in_threads.hpp"

namespace shapevm::testing {
namespace {

constexpr std::int64_t heads = 3;
constexpr std::int64_t size = 32;

/// `last` is a cache of fixed length, and `probe` fails a run after both caches have been written.
const std::string attending = source(R"(
  "inputs": [{"name": "x", "dtype": "float32", "shape": [3, "seq", 32]},
             {"name": "query", "dtype": "float32", "shape": [3, 1, 32]},
             {"name": "probe", "dtype": "int64", "shape": []},
             {"name": "past", "dtype": "float32", "shape": [3, "past", 32]},
             {"name": "past.last", "dtype": "float32", "shape": [3, 4, 32]}],
  "outputs": ["y", "probed", "present", "present.last"],
  "code": [{"op": "concat", "args": ["past", "x"], "attrs": {"axis": 1}, "out": "present"},
           {"op": "matmul", "args": ["query", "present"], "attrs": {"transpose_b": true}, "out": "scores"},
           {"op": "softmax", "args": ["scores"], "out": "weights"},
           {"op": "matmul", "args": ["weights", "present"], "out": "y"},
           {"op": "tensor_scatter", "args": ["past.last", "y"], "out": "present.last"},
           {"op": "gather", "args": ["present.last", "probe"], "out": "probed"}])");

Tensor filled(const Sizes& shape, float value) { return floats(shape, Floats(shape[0] * shape[1] * shape[2], value)); }

/// A stream whose entries each repeat one number, so that its attention is a weighted mean of those numbers.
struct Talk {
  Stream stream;
  std::vector<double> numbers = {};

  Tensor run(std::int64_t count, float number, std::int64_t probe) {
    std::vector<NamedTensor> feed{{"x", filled({heads, count, size}, number)},
                                  {"query", filled({heads, 1, size}, 1.0F / size)},
                                  {"probe", integers({}, {probe})}};
    if (numbers.empty()) feed.push_back({"past.last", filled({heads, 4, size}, 0)});
    return stream.run(feed)[0].value;
  }

  bool adds(std::int64_t count, float number) {
    const Floats y = values_of(run(count, number, 0));
    numbers.insert(numbers.end(), count, number);
    double total = 0, sum = 0;
    for (const double each : numbers) {
      total += std::exp(each);
      sum += std::exp(each) * each;
    }
    return std::ranges::all_of(y, [&](float got) { return std::abs(got - sum / total) < 1e-3; });
  }

  bool survives_a_failure() {
    const Floats last = values_of(stream.state("past.last"));
    return error_of([&] { run(1, 9, heads); }).code() == ErrorCode::index && stream.length() == std::ssize(numbers) &&
           values_of(stream.state("past.last")) == last;
  }

  bool goes_on(int seed) {
    for (int step = 0; step < 6; ++step) {
      if (!adds(1, static_cast<float>((seed + step) % 7)) || (step % 2 == 1 && !survives_a_failure())) return false;
      if (step != 3) continue;
      numbers.resize(numbers.size() - 2);
      stream.truncate(std::ssize(numbers));
    }
    return true;
  }
};

TEST_CASE("Sixteen threads share the long keys of one stream") {
  Talk talk{Stream(Program::from_memory(attending, LoadOptions().threads(16)))};
  CHECK(talk.adds(8000, -1));
  CHECK(talk.goes_on(0));
}

TEST_CASE("Streams of one program compile, grow, fail and truncate at once") {
  const Program program = Program::from_memory(attending, LoadOptions().threads(16));
  const int successes = in_threads(6, [&](int index) {
    Talk talk{Stream(program)};
    return talk.adds(2000 + index, -1) && talk.goes_on(index);
  });
  CHECK(successes == 6);
}

TEST_CASE("Threads fork one idle stream at once, and their forks see nothing of each other") {
  Talk prompt{Stream(Program::from_memory(attending, LoadOptions().threads(16)))};
  REQUIRE((prompt.adds(600, -1) && prompt.adds(1, 2)));
  CHECK(in_threads(16, [&](int index) { return Talk{prompt.stream.fork(), prompt.numbers}.goes_on(index); }) == 16);
  CHECK(prompt.goes_on(3));
}

}  // namespace
}  // namespace shapevm::testing
