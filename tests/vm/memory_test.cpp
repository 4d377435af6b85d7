// This program replaces operator new, to count allocations and to fail them.
#include <atomic>
#include <cstdlib>
#include <functional>
#include <new>
#include <random>
#include <thread>

#include "tests/api/programs.hpp"
#include "tests/catch.hpp"

using namespace shapevm;
using namespace shapevm::testing;

namespace {

std::atomic<long> allocations{0};
std::atomic<long> outstanding{0};
/// The allocations with numbers in [first_failure, last_failure] fail.
long first_failure = 0;
long last_failure = -1;

void* obtain(std::size_t bytes, std::size_t alignment) noexcept {
  const long number = ++allocations;
  void* memory = nullptr;
  if ((number >= first_failure && number <= last_failure) || posix_memalign(&memory, alignment, bytes) != 0)
    return nullptr;
  ++outstanding;
  return memory;
}

void* obtain_or_throw(std::size_t bytes, std::size_t alignment) {
  void* memory = obtain(bytes, alignment);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

void give_back(void* memory) noexcept {
  if (memory != nullptr) --outstanding;
  std::free(memory);
}

enum class Outcome { untouched, survived, refused, wrong_error };

/// Runs `action` with its allocation number `position` failing, and `extra` more after it.
template <typename Action>
Outcome with_failure(long position, long extra, const Action& action) {
  first_failure = allocations + position;
  last_failure = first_failure + extra;
  Outcome outcome = Outcome::refused;
  try {
    action();
    outcome = allocations < first_failure ? Outcome::untouched : Outcome::survived;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) outcome = Outcome::wrong_error;
  } catch (const std::bad_alloc&) {
  }
  last_failure = -1;
  return outcome;
}

/// A call, a loop, views, an arena, a sequence and a rank that is not known at load. `y` is 3 * sum(x * x).
const std::string mixed = source(R"(
  "inputs": [{"name": "x", "dtype": "float32"}], "outputs": ["y", "parts"],
  "code": [{"op": "sequence_empty", "args": [], "out": "parts"},
           {"label": "top"},
           {"op": "call", "function": "norm", "args": ["x"], "out": ["part"]},
           {"op": "sequence_insert", "args": ["parts", "part"], "out": "parts"},
           {"op": "sequence_length", "args": ["parts"], "out": "count"},
           {"op": "less", "args": ["count", 3], "out": "more"},
           {"op": "branch", "args": ["more"], "then": "top", "else": "end"},
           {"label": "end"},
           {"op": "sequence_stack", "args": ["parts"], "out": "all"},
           {"op": "reduce_sum", "args": ["all"], "out": "y"}])",
                                 R"("norm": {"inputs": [{"name": "v", "dtype": "float32"}], "outputs": ["n"],
  "code": [{"op": "reshape", "args": ["v", [1, -1]], "out": "row"},
           {"op": "matmul", "args": ["row", "row"], "attrs": {"transpose_b": true}, "out": "n"}]})");

}  // namespace

void* operator new(std::size_t bytes) { return obtain_or_throw(bytes, 16); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return obtain(bytes, 16); }
void* operator new(std::size_t bytes, std::align_val_t to) {
  return obtain_or_throw(bytes, static_cast<std::size_t>(to));
}
void* operator new(std::size_t bytes, std::align_val_t to, const std::nothrow_t&) noexcept {
  return obtain(bytes, static_cast<std::size_t>(to));
}
void operator delete(void* memory) noexcept { give_back(memory); }
void operator delete(void* memory, std::size_t) noexcept { give_back(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { give_back(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { give_back(memory); }

TEST_CASE("Whichever allocation of a run fails, the error is clean, nothing leaks and the VM runs again") {
  const Tensor inputs[] = {counting({2, 2})};
  for (const bool optimize : {false, true}) {
    const Program program = Program::from_memory(mixed, LoadOptions().optimize(optimize).threads(1));
    VM(program).run({{"x", inputs[0]}});
    for (const long extra : {0L, 1'000'000L}) {
      Outcome outcome = Outcome::refused;
      long position = 0;
      while (outcome != Outcome::untouched) {
        const long before = outstanding;
        float result = 0;
        {
          VM vm(program);
          Tensor outputs[2];
          outcome = with_failure(++position, extra, [&] { vm.run(inputs, outputs); });
          vm.run(inputs, outputs);
          result = outputs[0].values<float>()[0];
        }
        const long leaked = outstanding - before;
        REQUIRE((outcome != Outcome::wrong_error && result == 42 && leaked == 0));
      }
      CHECK(position > 10);
    }
  }
}

TEST_CASE("Whichever allocation of loading or of compiling in a run fails, nothing leaks and the program still works") {
  const Tensor inputs[] = {counting({2}), counting({2})};
  const LoadOptions options = LoadOptions().threads(1);
  VM(Program::from_memory(sum_of_two, options)).run({{"left", inputs[0]}, {"right", inputs[1]}});
  Outcome outcome = Outcome::refused;
  for (long position = 1; outcome != Outcome::untouched; ++position) {
    const long before = outstanding;
    float result = 2;
    {
      std::optional<VM> vm;
      Tensor outputs[1];
      outcome = with_failure(position, 0,
                             [&] { vm.emplace(Program::from_memory(sum_of_two, options)).run(inputs, outputs); });
      if (vm) {
        vm->run(inputs, outputs);
        result = outputs[0].values<float>()[1];
      }
    }
    const long leaked = outstanding - before;
    CAPTURE(position, result, leaked);
    REQUIRE((outcome != Outcome::wrong_error && result == 2 && leaked == 0));
  }
}

TEST_CASE("Whichever allocation of a stream's call fails, its state stays as it was") {
  const Program program = Program::from_memory(source(R"(
    "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", "seq"]},
               {"name": "past", "dtype": "float32", "shape": ["batch", "past"]},
               {"name": "past.sums", "dtype": "float32", "shape": ["batch", 64]}],
    "outputs": ["y", "present", "present.sums"],
    "code": [{"op": "concat", "args": ["past", "x"], "attrs": {"axis": 1}, "out": "present"},
             {"op": "tensor_scatter", "args": ["past.sums", "x"], "attrs": {"axis": 1}, "out": "present.sums"},
             {"op": "reduce_sum", "args": ["present"], "out": "y"}])"),
                                               LoadOptions().threads(1));
  const std::function<void(Stream&)> calls[] = {
      [](Stream& stream) {
        stream.run({{"x", floats({2, 1}, {7, 8})}});
      },
      [](Stream& stream) {
        stream.run({{"x", counting({2, 40})}});
      },
      [](Stream& stream) {
        stream.select({1, 1, 0});
      },
      [](Stream& stream) { stream.fork(); },
  };
  for (const auto& call : calls) {
    Outcome outcome = Outcome::refused;
    for (long position = 1; outcome != Outcome::untouched; ++position) {
      Stream stream(program);
      stream.run({{"x", floats({2, 1}, {1, 2})}, {"past.sums", counting({2, 64})}});
      stream.run({{"x", floats({2, 1}, {3, 4})}});
      const Floats sums = values_of(stream.state("past.sums"));
      outcome = with_failure(position, 0, [&] { call(stream); });
      CAPTURE(position);
      REQUIRE(outcome != Outcome::wrong_error);
      if (outcome != Outcome::refused) continue;
      REQUIRE(values_of(stream.state("past")) == Floats{1, 3, 2, 4});
      REQUIRE(values_of(stream.state("past.sums")) == sums);
    }
  }
}

TEST_CASE("A warm VM allocates nothing, whatever the sizes and wherever outputs are dropped") {
  for (const bool optimize : {false, true}) {
    VM vm(Program::from_memory(doubling, LoadOptions().optimize(optimize).threads(2)));
    std::vector<Tensor> xs;
    for (const std::int64_t size : {0, 1, 5, 100, 3000, 2500, 300'000, 200'000}) xs.push_back(counting({size}));
    Tensor inputs[] = {{}, integers({}, {3})};
    Tensor outputs[1];
    long made = 0;
    for (int round = 0; round < 8; ++round) {
      for (const Tensor& x : xs) {
        inputs[0] = x;
        const long before = allocations;
        vm.run(inputs, outputs);
        if (round >= 4) made += allocations - before;
        if (round % 2 == 0) std::thread([&] { outputs[0] = {}; }).join();
      }
    }
    CHECK(made == 0);
  }
}

TEST_CASE("Memory stays flat over runs at random sizes, one in ten of them invalid") {
  VM vm(Program::from_memory(tile_by_reps, LoadOptions().threads(1)));
  std::mt19937 random(1);
  const auto run_many = [&] {
    int refused = 0;
    for (int i = 0; i < 3000; ++i) {
      const auto reps = static_cast<std::int64_t>(random() % 300);
      const Tensor x = Tensor::zeros(DType::float32, Sizes{static_cast<std::int64_t>(random() % 300)});
      const auto run = [&] { vm.run({{"x", x}, {"reps", integers({1}, {i % 10 == 0 ? -1 - reps : reps})}}); };
      if (error_of(run).code() == ErrorCode::shape) ++refused;
    }
    vm.release_memory();
    return refused;
  };
  run_many();
  const long warm = outstanding;
  const int refused = run_many();
  const long grown = outstanding - warm;
  CHECK(refused == 300);
  CHECK(grown == 0);
}

TEST_CASE("A tensor that grows from run to run leaves no trail of idle storage") {
  VM vm(Program::from_memory(tile_by_reps, LoadOptions().threads(1)));
  Tensor inputs[] = {counting({1024}), {}};
  Tensor outputs[1];
  for (std::int64_t reps = 1; reps <= 512; reps += 3) {
    inputs[1] = integers({1}, {reps});
    outputs[0] = {};
    vm.run(inputs, outputs);
  }
  CHECK(vm.memory_held() < 64 * 1024);
}

TEST_CASE("The host's allocator supplies every tensor, and gets each back once the last output is gone") {
  std::size_t bytes_out = 0;
  const Allocator allocator{[](void* context, std::size_t bytes, std::size_t alignment) {
                              *static_cast<std::size_t*>(context) += bytes;
                              return std::aligned_alloc(alignment, bytes);
                            },
                            [](void* context, void* memory, std::size_t bytes) {
                              *static_cast<std::size_t*>(context) -= bytes;
                              std::free(memory);
                            },
                            &bytes_out};
  Tensor kept;
  {
    VM vm(Program::from_memory(mixed));
    const auto earlier = vm.run({{"x", counting({2, 2})}});
    vm.set_allocator(allocator);
    kept = vm.run({{"x", counting({2, 2})}})[0].value;
    CHECK(bytes_out > vm.memory_held());
  }
  CHECK(values_of(kept) == Floats{42});
  CHECK(bytes_out > 0);
  kept = {};
  CHECK(bytes_out == 0);
}
