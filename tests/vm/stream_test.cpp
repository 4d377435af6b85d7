// Streams through the C++ and C interfaces. test_streams.py tests what they do to each kind of model.
#include "shapevm/stream.h"

#include "tests/api/programs.hpp"
#include "tests/catch.hpp"

namespace shapevm::testing {
namespace {

const std::string appending = source(R"(
  "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", "seq"]},
             {"name": "past", "dtype": "float32", "shape": ["batch", "past"]}],
  "outputs": ["y", "present"],
  "code": [{"op": "concat", "args": ["past", "x"], "attrs": {"axis": 1}, "out": "present"},
           {"op": "reduce_sum", "args": ["present", [1]], "out": "y"}])");

TEST_CASE("A stream in C++ carries, forks, truncates, selects and resets") {
  Stream stream(Program::from_memory(appending), {{"past", "present"}});
  CHECK(!stream.state("past"));
  stream.run({{"x", floats({2, 2}, {1, 2, 10, 20})}});
  const std::vector<NamedTensor> outputs = stream.run({{"x", floats({2, 1}, {3, 30})}});
  REQUIRE(outputs.size() == 1);
  CHECK(values_of(outputs[0].value) == Floats{6, 60});

  Stream other = stream.fork();
  other.truncate(1);
  other.select({1, 1, 0});
  CHECK(values_of(other.run({{"x", floats({3, 1}, {4, 5, 6})}})[0].value) == Floats{14, 15, 7});
  CHECK(values_of(stream.state("past")) == Floats{1, 2, 3, 10, 20, 30});
  CHECK(error_of([&] { stream.state("x"); }).code() == ErrorCode::invalid_argument);

  stream.reset();
  CHECK(stream.length() == 0);
  CHECK(values_of(stream.run({{"x", floats({1, 1}, {5})}})[0].value) == Floats{5});
}

TEST_CASE("A run whose output does not fit its buffer leaves the state as it was") {
  Stream stream(Program::from_memory(appending));
  stream.run({{"x", floats({2, 1}, {1, 10})}});
  float y[2] = {};
  const Tensor inputs[] = {floats({2, 1}, {2, 20}), {}};
  Tensor outputs[2];
  const auto run = [&](std::size_t bytes) {
    const OutputBuffer buffers[] = {{y, bytes}, {}};
    stream.run(inputs, outputs, buffers);
  };
  CHECK(error_of([&] { run(sizeof(float)); }).code() == ErrorCode::invalid_argument);
  run(sizeof y);
  CHECK(Floats(y, y + 2) == Floats{3, 30});
  CHECK(!outputs[1]);
}

Floats taken(shapevm_tensor* tensor) {
  const auto* first = static_cast<const float*>(shapevm_tensor_data(tensor));
  Floats values(first, first + shapevm_tensor_size(tensor));
  shapevm_tensor_free(tensor);
  return values;
}

Floats step(shapevm_stream* stream, const Floats& column) {
  const std::int64_t shape[] = {std::ssize(column), 1};
  shapevm_tensor* inputs[2] = {};
  shapevm_tensor* outputs[2] = {};
  REQUIRE(shapevm_tensor_create(SHAPEVM_FLOAT32, 2, shape, column.data(), inputs, nullptr) == SHAPEVM_OK);
  REQUIRE(shapevm_stream_run(stream, 2, inputs, 2, outputs, nullptr) == SHAPEVM_OK);
  shapevm_tensor_free(inputs[0]);
  CHECK(outputs[1] == nullptr);
  return taken(outputs[0]);
}

TEST_CASE("A stream in C does the same") {
  shapevm_program* program = nullptr;
  shapevm_stream* stream = nullptr;
  shapevm_stream* other = nullptr;
  REQUIRE(shapevm_program_from_memory(appending.data(), appending.size(), nullptr, &program, nullptr) == SHAPEVM_OK);
  const shapevm_carry misspelt{"past", "presence"};
  CHECK(shapevm_stream_create(program, 1, &misspelt, &stream, nullptr) == SHAPEVM_INVALID_ARGUMENT);
  REQUIRE(shapevm_stream_create(program, 0, nullptr, &stream, nullptr) == SHAPEVM_OK);
  shapevm_program_free(program);

  shapevm_tensor* state = nullptr;
  REQUIRE(shapevm_stream_state(stream, "past", &state, nullptr) == SHAPEVM_OK);
  CHECK(state == nullptr);
  step(stream, {1, 10});
  CHECK(step(stream, {2, 20}) == Floats{3, 30});

  const std::int64_t row = 1;
  REQUIRE(shapevm_stream_fork(stream, &other, nullptr) == SHAPEVM_OK);
  CHECK(shapevm_stream_truncate(other, 1, nullptr) == SHAPEVM_OK);
  CHECK(shapevm_stream_select(other, 1, &row, nullptr) == SHAPEVM_OK);
  CHECK(step(other, {5}) == Floats{15});
  REQUIRE(shapevm_stream_state(stream, "past", &state, nullptr) == SHAPEVM_OK);
  CHECK(taken(state) == Floats{1, 2, 10, 20});

  std::int64_t length = -1;
  CHECK(shapevm_stream_reset(stream, nullptr) == SHAPEVM_OK);
  CHECK(shapevm_stream_length(stream, &length, nullptr) == SHAPEVM_OK);
  CHECK(length == 0);
  CHECK(shapevm_stream_reset(nullptr, nullptr) == SHAPEVM_INVALID_ARGUMENT);
  shapevm_stream_free(other);
  shapevm_stream_free(stream);
}

}  // namespace
}  // namespace shapevm::testing
