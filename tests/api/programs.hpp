// Small programs and tensors for the tests of the C++ interface.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shapevm/shapevm.hpp"

namespace shapevm::testing {

using Sizes = std::vector<std::int64_t>;
using Floats = std::vector<float>;

/// A program's text from the members of its function `main`, and any further functions.
inline std::string source(const std::string& main, const std::string& others = {}) {
  return R"({"shapevm": 1, "functions": {"main": {)" + main + "}" + (others.empty() ? "" : "," + others) + "}}";
}

inline Tensor floats(const Sizes& shape, const Floats& values) {
  return Tensor::copy_of(DType::float32, shape, values.data());
}
inline Tensor integers(const Sizes& shape, const Sizes& values) {
  return Tensor::copy_of(DType::int64, shape, values.data());
}
/// 0, 1, 2 and so on.
inline Tensor counting(const Sizes& shape) {
  Tensor tensor = Tensor::zeros(DType::float32, shape);
  auto* data = static_cast<float*>(tensor.mutable_data());
  for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) data[i] = static_cast<float>(i);
  return tensor;
}

inline Floats values_of(const Tensor& tensor) { return {tensor.values<float>().begin(), tensor.values<float>().end()}; }
inline Sizes shape_of(const Tensor& tensor) { return {tensor.shape().begin(), tensor.shape().end()}; }

/// What `action` throws. If it throws nothing, an Error with a code that does not exist.
template <typename Action>
Error error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorCode{}, "nothing was thrown"};
}

inline const std::string sum_of_two = source(R"(
  "inputs": [{"name": "left", "dtype": "float32"}, {"name": "right", "dtype": "float32"}], "outputs": ["sum"],
  "code": [{"op": "add", "args": ["left", "right"], "out": "sum"}])");

inline const std::string tile_by_reps = source(R"(
  "inputs": [{"name": "x", "dtype": "float32"}, {"name": "reps", "dtype": "int64"}], "outputs": ["y"],
  "code": [{"op": "tile", "args": ["x", "reps"], "out": "y"}])");

/// Adds 1 to `x`, `trips` times, and for ever if that is negative.
inline const std::string count_up = source(R"(
  "inputs": [{"name": "x", "dtype": "float32", "shape": ["n"]}, {"name": "trips", "dtype": "int64", "shape": []}],
  "outputs": ["x"],
  "code": [{"op": "move", "args": [0], "out": "i"},
           {"label": "top"},
           {"op": "equal", "args": ["i", "trips"], "out": "done"},
           {"op": "branch", "args": ["done"], "then": "end", "else": "body"},
           {"label": "body"},
           {"op": "add", "args": ["x", 1], "out": "x", "name": "bump"},
           {"op": "add", "args": ["i", 1], "out": "i"},
           {"op": "jump", "to": "top"},
           {"label": "end"}])");

/// `x` times 2 to the power of `n`, by recursion, which is endless if `n` is negative.
inline const std::string doubling = source(R"(
  "inputs": [{"name": "x", "dtype": "float32", "shape": ["width"]}, {"name": "n", "dtype": "int64", "shape": []}],
  "outputs": ["y"],
  "code": [{"op": "call", "function": "twice", "args": ["x", "n"], "out": ["z"]}, {"op": "move", "args": ["z"], "out": "y"}])",
                                           R"("twice": {
  "inputs": [{"name": "v", "dtype": "float32", "shape": ["size"]}, {"name": "n", "dtype": "int64", "shape": []}],
  "outputs": ["v"],
  "code": [{"op": "equal", "args": ["n", 0], "out": "done"},
           {"op": "branch", "args": ["done"], "then": "end", "else": "again"},
           {"label": "again"},
           {"op": "sub", "args": ["n", 1], "out": "n"},
           {"op": "call", "function": "twice", "args": ["v", "n"], "out": ["v"]},
           {"op": "add", "args": ["v", "v"], "out": "v"},
           {"label": "end"}]})");

}  // namespace shapevm::testing
