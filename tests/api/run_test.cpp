#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <algorithm>
#include <atomic>
#include <stdexcept>
#include <thread>

#include "tests/api/programs.hpp"
#include "tests/catch.hpp"

using namespace shapevm;
using namespace shapevm::testing;
using namespace std::chrono_literals;

namespace {

VM machine(const std::string& text, const LoadOptions& options = {}) { return VM(Program::from_memory(text, options)); }

Floats count(VM& vm, std::int64_t trips) {
  return values_of(vm.run({{"x", floats({2}, {0, 10})}, {"trips", integers({}, {trips})}})[0].value);
}

bool mentions(const Error& error, const std::string& text) {
  return std::string(error.what()).find(text) != std::string::npos;
}

/// Whether `vm`, which runs `sum_of_two`, doubles a tensor of this shape.
bool doubles(VM& vm, const Sizes& shape) {
  const Tensor x = counting(shape);
  const Tensor sum = vm.run({{"left", x}, {"right", x}})[0].value;
  const std::span<const float> values = sum.values<float>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != 2.0F * static_cast<float>(i)) return false;
  }
  return shape_of(sum) == shape;
}

CustomOperator repeat_rows() {
  return CustomOperator("repeat_rows")
      .input("x", DType::float32, {"...", "rows", "columns"})
      .input("bias", DType::float32, {"columns"})
      .attribute("times", std::int64_t{2})
      .require("rows <= 4")
      .output(DType::float32, {"...", "rows * times", "columns"})
      .kernel([](const KernelContext& call) {
        const std::span<float> x = call.inputs()[0].values<float>();
        const std::span<float> bias = call.inputs()[1].values<float>();
        const std::span<float> y = call.outputs()[0].values<float>();
        const auto times = static_cast<std::size_t>(std::get<std::int64_t>(call.attribute("times")));
        if (bias[0] < 0) throw std::runtime_error("the bias is negative");
        for (std::size_t i = 0; i < y.size(); ++i) {
          y[i] += x[i / bias.size() / times * bias.size() + i % bias.size()] + bias[i % bias.size()];
        }
      });
}

}  // namespace

TEST_CASE("Loops and recursion run on every instruction set, optimized or not") {
  for (const Isa isa : available_isas()) {
    for (const bool optimize : {false, true}) {
      const LoadOptions options = LoadOptions().isa(isa).optimize(optimize);
      VM loop = machine(count_up, options);
      CHECK(count(loop, 0) == Floats{0, 10});
      CHECK(count(loop, 5000) == Floats{5000, 5010});
      VM recursive = machine(doubling, options);
      const auto run = [&](std::int64_t n) {
        return recursive.run({{"x", floats({2}, {1, 3})}, {"n", integers({}, {n})}});
      };
      CHECK(error_of([&] { run(-1); }).code() == ErrorCode::limit);
      CHECK(values_of(run(4)[0].value) == Floats{16, 48});
    }
  }
}

TEST_CASE("A host's kernel cannot read an operand as another type") {
  const CustomOperator misreader = CustomOperator("misread")
                                       .input("x", DType::int64, {"n"})
                                       .output(DType::float32, {"n"})
                                       .kernel([](const KernelContext& call) {
                                         call.outputs()[0].values<float>()[0] = call.inputs()[0].values<float>()[0];
                                       });
  VM vm = machine(source(R"("inputs": [{"name": "x", "dtype": "int64"}], "outputs": ["y"],
                            "code": [{"op": "misread", "args": ["x"], "out": "y"}])"),
                  LoadOptions().add_operator(misreader));
  CHECK(mentions(error_of([&] { vm.run({{"x", integers({1}, {7})}}); }), "int64 cannot be read as"));
}

TEST_CASE("Each limit ends an endless loop with its own code, and the VM runs again") {
  VM vm = machine(count_up);
  ErrorCode wanted = ErrorCode::cancelled;
  std::jthread canceller;
  SECTION("budget") {
    vm.set_instruction_budget(10'000);
    wanted = ErrorCode::budget;
  }
  SECTION("deadline") {
    vm.set_deadline(std::chrono::steady_clock::now() + 5ms);
    wanted = ErrorCode::deadline;
  }
  SECTION("timeout") {
    vm.set_timeout(5ms);
    wanted = ErrorCode::deadline;
  }
  SECTION("cancel from another thread") {
    vm.set_interrupt_poll([&] {
      if (!canceller.joinable()) canceller = std::jthread([&] { vm.cancel(); });
      return false;
    });
  }
  SECTION("cancel before the run") { vm.cancel(); }
  SECTION("poll") {
    vm.set_interrupt_poll([calls = 0]() mutable { return ++calls == 3; });
  }
  CHECK(error_of([&] { count(vm, -1); }).code() == wanted);
  vm.set_deadline(std::nullopt);
  vm.set_timeout(std::nullopt);
  CHECK(count(vm, 3) == Floats{3, 13});
}

TEST_CASE("A budget allows exactly the instructions that a run counts") {
  for (const bool optimize : {false, true}) {
    VM vm = machine(count_up, LoadOptions().optimize(optimize));
    count(vm, 3000);
    const std::uint64_t needed = vm.stats().instructions;
    if (!optimize) CHECK(needed == 2 + 3000 * 5 + 3);
    vm.set_instruction_budget(needed);
    CHECK(count(vm, 3000) == Floats{3000, 3010});
    vm.set_instruction_budget(needed - 1);
    CHECK(error_of([&] { count(vm, 3000); }).code() == ErrorCode::budget);
  }
}

TEST_CASE("The poll is silent in a short run, and can end one in the middle of a kernel") {
  const std::string product = source(R"("inputs": [{"name": "a", "dtype": "float32", "shape": ["n", "n"]}],
    "outputs": ["y"], "code": [{"op": "matmul", "args": ["a", "a"], "out": "y"}])");
  for (const int threads : {1, 3}) {
    VM vm = machine(product, LoadOptions().threads(threads));
    vm.run({{"a", counting({2, 2})}});
    int calls = 0;
    vm.set_interrupt_poll([&] { return ++calls == 2 ? throw std::logic_error("from the poll") : false; });
    CHECK(values_of(vm.run({{"a", counting({2, 2})}})[0].value) == Floats{2, 3, 6, 11});
    CHECK(calls == 0);
    CHECK_THROWS_AS(vm.run({{"a", Tensor::zeros(DType::float32, Sizes{2048, 2048})}}), std::logic_error);
    CHECK(vm.stats().kernel_calls == 0);
  }
}

TEST_CASE("Memory past the limit, or past the machine's, is refused at the instruction that asks") {
  VM vm = machine(tile_by_reps);
  const auto tile = [&](std::int64_t reps) { return vm.run({{"x", counting({4})}, {"reps", integers({1}, {reps})}}); };
  const Error huge = error_of([&] { tile(std::int64_t{1} << 44); });
  CHECK(huge.code() == ErrorCode::out_of_memory);
  CHECK(mentions(huge, "y = tile(x, reps)"));
  vm.set_memory_limit(1 << 20);
  CHECK(mentions(error_of([&] { tile(1 << 16); }), "the memory limit is 1048576 bytes"));
  for (const std::int64_t reps : {40'000, 1000, 50'000, 20'000}) {
    CHECK(tile(reps)[0].value.size() == 4 * reps);
    CHECK(vm.memory_held() <= 1 << 20);
  }
  vm.release_memory();
  CHECK(vm.memory_held() == 0);
}

TEST_CASE("Wrong inputs are named") {
  VM vm = machine(sum_of_two);
  const Tensor x = counting({2});
  CHECK(mentions(error_of([&] { vm.run({{"left", x}, {"rigth", x}}); }), "did you mean 'right'"));
  CHECK(mentions(error_of([&] { vm.run({{"left", x}}); }), "input 'right' is missing"));
  CHECK(mentions(error_of([&] { vm.run({{"left", x}, {"left", x}}); }), "given twice"));
  CHECK(mentions(error_of([&] {
                   vm.run({{"left", x}, {"right", integers({}, {1})}});
                 }),
                 "must be float32[...], not int64[]"));
  CHECK(error_of([&] { vm.run(std::span(&x, 1), {}); }).code() == ErrorCode::invalid_argument);
}

TEST_CASE("A branch refuses a condition that has not one element") {
  const std::string text = source(R"("inputs": [{"name": "c", "dtype": "bool"}], "outputs": ["c"],
    "code": [{"op": "branch", "args": ["c"], "then": "a", "else": "a"}, {"label": "a"}])");
  for (const bool optimize : {false, true}) {
    VM vm = machine(text, LoadOptions().optimize(optimize));
    CHECK(vm.run({{"c", Tensor::zeros(DType::boolean, Sizes{1, 1})}}).size() == 1);
    for (const std::int64_t size : {0, 2}) {
      const Error error = error_of([&] { vm.run({{"c", Tensor::zeros(DType::boolean, Sizes{size})}}); });
      CHECK(error.code() == ErrorCode::shape);
      CHECK(mentions(error, "main:0"));
    }
  }
}

TEST_CASE("Outputs share storage with nothing, and outlive the VM and the program") {
  const std::string text = source(R"("inputs": [{"name": "x", "dtype": "float32"}],
    "outputs": ["x", "flat", "negated", "column", "fixed", "both"],
    "code": [{"op": "reshape", "args": ["x", [-1]], "out": "flat"},
             {"op": "neg", "args": ["x"], "out": "negated"},
             {"op": "reshape", "args": ["negated", [-1, 1]], "out": "column"},
             {"op": "move", "args": [[7.0, 8.0]], "out": "fixed"},
             {"op": "sequence_construct", "args": ["x", "negated", "negated"], "out": "both"}])");
  for (const bool optimize : {false, true}) {
    Floats memory = {1, 2};
    const Tensor x = Tensor::borrow(DType::float32, Sizes{1, 2}, memory.data());
    std::vector<Tensor> results;
    for (const NamedTensor& output : machine(text, LoadOptions().optimize(optimize)).run({{"x", x}})) {
      if (!output.value.is_sequence()) results.push_back(output.value);
      results.insert(results.end(), output.value.items().begin(), output.value.items().end());
    }
    memory = {0, 0};
    const std::vector<Floats> wanted = {{1, 2}, {1, 2}, {-1, -2}, {-1, -2}, {7, 8}, {1, 2}, {-1, -2}, {-1, -2}};
    REQUIRE(results.size() == wanted.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      CHECK(values_of(results[i]) == wanted[i]);
      CHECK(reinterpret_cast<std::uintptr_t>(results[i].data()) % 64 == 0);
      static_cast<float*>(results[i].mutable_data())[0] = 99;
    }
  }
}

TEST_CASE("Outputs can be fed back through the same handles, which a failed run leaves alone") {
  VM vm = machine(sum_of_two);
  Tensor state[] = {floats({2}, {1, 2}), floats({2}, {10, 10})};
  for (int i = 0; i < 3; ++i) vm.run(state, std::span(state, 1));
  state[1] = counting({3});
  CHECK(error_of([&] { vm.run(state, std::span(state, 1)); }).code() == ErrorCode::shape);
  CHECK(values_of(state[0]) == Floats{31, 32});
}

TEST_CASE("Outputs go into the host's buffers, even those of its inputs") {
  VM vm = machine(source(R"("inputs": [{"name": "x", "dtype": "float32", "shape": [2, 2]}], "outputs": ["t", "x"],
    "code": [{"op": "transpose", "args": ["x"], "out": "t"}])"));
  alignas(64) float memory[48] = {1, 2, 3, 4};
  const Tensor inputs[] = {Tensor::borrow(DType::float32, Sizes{2, 2}, memory)};
  Tensor outputs[2];
  const auto run = [&](OutputBuffer first, OutputBuffer second) {
    vm.run(inputs, outputs, std::vector{first, second});
  };
  CHECK(mentions(error_of([&] { run({memory + 16, 12}, {}); }), "needs 16 bytes"));
  CHECK(mentions(error_of([&] { run({memory + 16, 16}, {memory + 18, 16}); }), "overlap"));
  for (const int offset : {16, 17, 0}) {
    run({memory + offset, 16}, {memory + 32, 64});
    CHECK(outputs[0].data() == memory + offset);
    CHECK(values_of(outputs[0]) == Floats{1, 3, 2, 4});
    CHECK(Floats(memory + 32, memory + 36) == Floats{1, 2, 3, 4});
    if (offset == 16) CHECK(vm.stats().peak_bytes == 0);
  }
}

TEST_CASE("Results ignore the host's floating-point mode, which is left as it was") {
  constexpr std::int64_t size = 1 << 18;
  const Tensor tiny = floats({size}, Floats(size, 0x1p-140F));
  const Tensor one = floats({size}, Floats(size, 1));
  const unsigned usual = _mm_getcsr();
  constexpr unsigned flush_round_up_and_trap = 0xc040;
  _mm_setcsr(flush_round_up_and_trap);
  VM vm = machine(sum_of_two, LoadOptions().threads(2));
  const Tensor subnormal = vm.run({{"left", tiny}, {"right", tiny}})[0].value;
  const Tensor rounded = vm.run({{"left", one}, {"right", tiny}})[0].value;
  const unsigned after = _mm_getcsr();
  _mm_setcsr(usual);
  CHECK(after == flush_round_up_and_trap);
  CHECK((values_of(subnormal) == Floats(size, 0x1p-139F)));
  CHECK((values_of(rounded) == Floats(size, 1)));
}

TEST_CASE("Eight threads share one program, and drop each other's outputs", "[threads]") {
  const Program program = Program::from_memory(sum_of_two, LoadOptions().threads(3));
  std::atomic<int> wrong = 0;
  std::atomic<Tensor*> mailbox = nullptr;
  std::vector<std::jthread> threads;
  for (int id = 0; id < 8; ++id) {
    threads.emplace_back([&, id] {
      VM vm(program);
      for (int i = 0; i < 60; ++i) {
        Sizes shape((id + i) % 5, 1 + i % 3);
        shape.push_back(i % 10 == 0 ? 300'000 : id + i);
        if (i % 10 == 0) shape = {1 + id % 2, shape.back()};
        if (!doubles(vm, shape)) ++wrong;
        if (error_of([&] { vm.run({{"left", counting({2})}, {"right", counting({3})}}); }).code() != ErrorCode::shape)
          ++wrong;
        delete mailbox.exchange(new Tensor(vm.run({{"left", counting({i})}, {"right", counting({1})}})[0].value));
        if (i % 25 == 0) vm = VM(program);
      }
    });
  }
  threads.clear();
  delete mailbox.load();
  CHECK(wrong == 0);
}

TEST_CASE("With threads, the first bad index is still the one reported", "[threads]") {
  VM vm = machine(source(R"("inputs": [{"name": "x", "dtype": "float32"}, {"name": "i", "dtype": "int64"}],
    "outputs": ["y"], "code": [{"op": "gather", "args": ["x", "i"], "out": "y"}])"),
                  LoadOptions().threads(4));
  Sizes indices(400'000, 1);
  for (std::size_t i = 49'999; i < indices.size(); ++i) indices[i] = static_cast<std::int64_t>(i);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const Error error = error_of([&] { vm.run({{"x", counting({3})}, {"i", integers({400'000}, indices)}}); });
    REQUIRE(error.details().index);
    CHECK(error.details().index->value == 49'999);
  }
}

TEST_CASE("A forked child runs with threads, and compiles apart from its parent") {
  VM vm = machine(sum_of_two, LoadOptions().threads(2));
  REQUIRE(doubles(vm, {1 << 20}));
  const pid_t child = fork();
  if (child == 0) _exit(doubles(vm, {1 << 20}) && doubles(vm, {2, 3, 4}) ? 0 : 1);
  CHECK(doubles(vm, {1024, 1024}));
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("A site with more variants than its cache holds still runs") {
  VM vm = machine(sum_of_two);
  for (std::size_t left = 1; left <= 10; ++left) {
    for (std::size_t right = 1; right <= 10; ++right) {
      const Tensor sum =
          vm.run({{"left", floats(Sizes(left, 1), {1})}, {"right", floats(Sizes(right, 1), {2})}})[0].value;
      CHECK((values_of(sum) == Floats{3} && sum.shape().size() == std::max(left, right)));
    }
  }
}

TEST_CASE("A custom operator's rule is checked, explained and predicted like a built-in one") {
  const std::string text = source(R"("inputs": [{"name": "a", "dtype": "float32"}, {"name": "b", "dtype": "float32"}],
    "outputs": ["y"], "code": [{"op": "neg", "args": ["a"], "out": "n"},
                               {"op": "repeat_rows", "args": ["n", "b"], "attrs": {"times": 3}, "out": "y"}])");
  for (const bool optimize : {false, true}) {
    VM vm = machine(text, LoadOptions().optimize(optimize).add_operator(repeat_rows()));
    const auto run = [&](const Sizes& shape, const Tensor& b) {
      return vm.run({{"a", counting(shape)}, {"b", b}})[0].value;
    };
    const Tensor bias = floats({2}, {10, 20});
    CHECK(values_of(run({2, 2}, bias)) == Floats{10, 19, 10, 19, 10, 19, 8, 17, 8, 17, 8, 17});
    CHECK(shape_of(run({5, 7, 1, 2}, bias)) == Sizes{5, 7, 3, 2});
    CHECK(vm.program().output_shapes(std::vector<InputShape>{{"a", {4, 2}}, {"b", {2}}})[0].type_text() ==
          "float32[12, 2]");

    const Error clash = error_of([&] { run({2, 3}, bias); });
    CHECK(clash.code() == ErrorCode::shape);
    CHECK(mentions(clash, "has 2 where columns is 3"));
    CHECK(mentions(clash, "input 'a' axis 1"));
    CHECK(mentions(error_of([&] { run({5, 2}, bias); }), "'rows <= 4' does not hold for rows = 5"));
    CHECK(mentions(error_of([&] { run({2}, bias); }), "but has rank 1"));
    const Error thrown = error_of([&] { run({2, 2}, floats({2}, {-1, 0})); });
    CHECK(thrown.code() == ErrorCode::custom_operator);
    CHECK((mentions(thrown, "the bias is negative") && mentions(thrown, "main:1")));
  }
}

TEST_CASE("A mistake in a custom operator is refused when it is added") {
  const auto add = [](const CustomOperator& custom) { return error_of([&] { LoadOptions().add_operator(custom); }); };
  CHECK(mentions(add(repeat_rows().output(DType::int64, {"depth"})), "'depth'"));
  CHECK(add(repeat_rows().require("rows <")).code() == ErrorCode::invalid_argument);
  CHECK(mentions(add(CustomOperator("add")), "built-in"));
  CHECK(mentions(add(CustomOperator("idle")), "no kernel"));
}

TEST_CASE("A serialized program keeps its weights, and a truncated one is refused") {
  const std::string bytes = Program::load("examples/attention.json").serialize();
  CHECK(values_of(machine(bytes).run({})[0].value) ==
        values_of(VM(Program::load("examples/attention.json")).run({})[0].value));
  for (std::size_t size = 8; size < bytes.size(); size += 97) CHECK_THROWS_AS(machine(bytes.substr(0, size)), Error);
}

TEST_CASE("A profile counts the calls, flops and bytes of each instruction") {
  VM vm(Program::load("examples/attention.json", LoadOptions().optimize(false)));
  vm.start_profiling(true);
  for (int i = 0; i < 3; ++i) vm.run({});
  vm.stop_profiling();
  vm.run({});
  const Profile profile = vm.profile();
  CHECK(profile.runs == 3);
  const auto row = std::ranges::find(profile.operators, "matmul", &ProfileRow::op);
  REQUIRE(row != profile.operators.end());
  CHECK(row->calls == 6);
  CHECK(row->flops == 6 * 12 * (2 * 3 * 3 * 4));
  CHECK(row->bytes == 6 * 12 * (12 + 12 + 9) * 4);
  CHECK(vm.trace().find(R"("name": "apply_mask")") != std::string::npos);
}
