// What threads share: the pool, a program that is still compiling, its weights, and a VM's cancel and outputs.
// CI runs this suite under ThreadSanitizer too.
#include <atomic>
#include <thread>

#include "tests/api/programs.hpp"
#include "tests/catch.hpp"
#include "tests/threads/in_threads.hpp"

namespace shapevm::testing {
namespace {

constexpr std::int64_t width = 128;

/// Twice `x`, through a product with a weight that is large enough to be dropped once it is packed.
Program doubling_product(int threads) {
  std::string weights = "2";
  for (std::int64_t i = 1; i < width * width; ++i) weights += i % (width + 1) == 0 ? ",2" : ",0";
  const std::string text = R"({"shapevm": 1, "constants": {"w": {"dtype": "float32", "shape": [128, 128], "data": [)" +
                           weights + R"(]}}, "functions": {"main": {
    "inputs": [{"name": "x", "dtype": "float32"}], "outputs": ["y"],
    "code": [{"op": "matmul", "args": ["x", "w"], "out": "h"}, {"op": "relu", "args": ["h"], "out": "y"}]}}})";
  return Program::from_memory(Program::from_memory(text).serialize(), LoadOptions().threads(threads));
}

bool doubles(VM& vm, const Sizes& shape) {
  const Tensor y = vm.run({{"x", counting(shape)}})[0].value;
  const std::span<const float> values = y.values<float>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != 2 * static_cast<float>(i)) return false;
  }
  return shape_of(y) == shape;
}

TEST_CASE("Any number of threads gives one run the right result") {
  for (const int threads : {2, 3, 7, 16}) {
    VM vm(doubling_product(threads));
    for (const std::int64_t rows : {1, 257, 2048}) CHECK(doubles(vm, {rows, width}));
  }
}

TEST_CASE("Runs that share the pool compile their variants while another thread copies the weights") {
  const Program program = doubling_product(4);
  const int successes = in_threads(16, [&](int index) {
    VM vm(index % 8 == 0 ? Program::from_memory(program.serialize()) : program);
    Sizes shape(index % 4, 1);
    shape.insert(shape.end(), {300 + index, width});
    return program.outputs().size() == 1 && doubles(vm, shape) && doubles(vm, {width});
  });
  CHECK(successes == 16);
}

TEST_CASE("One thread cancels the run of another") {
  VM vm(Program::from_memory(count_up, LoadOptions().threads(16)));
  std::atomic<bool> is_running{false};
  vm.set_interrupt_poll([&] { return !(is_running = true); });
  const int successes = in_threads(2, [&](int index) {
    if (index == 0) {
      const auto endless = [&] { vm.run({{"x", counting({1 << 20})}, {"trips", integers({}, {-1})}}); };
      return error_of(endless).code() == ErrorCode::cancelled;
    }
    while (!is_running) std::this_thread::yield();
    vm.cancel();
    return true;
  });
  CHECK(successes == 2);
}

TEST_CASE("Other threads drop a VM's outputs while it runs") {
  VM vm(doubling_product(2));
  std::vector<Tensor> outputs(16);
  for (Tensor& output : outputs) output = vm.run({{"x", counting({4, width})}})[0].value;
  const int successes = in_threads(16, [&](int index) {
    const bool was_kept = std::exchange(outputs[index], {}).values<float>()[3] == 6;
    return was_kept && (index > 0 || (doubles(vm, {4, width}) && doubles(vm, {5, width})));
  });
  CHECK(successes == 16);
}

}  // namespace
}  // namespace shapevm::testing
