// A small program with its inputs, run through the public C++ interface.
#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <vector>

#include "core/text.hpp"
#include "shapevm/shapevm.hpp"

namespace shapevm::bench {

using Sizes = std::vector<std::int64_t>;

/// Values from -2 to 2, or a mask that is half true.
inline Tensor filled(const Sizes& shape, DType dtype = DType::float32) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  std::uint32_t state = 1;
  for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) {
    state = state * 1664525 + 1013904223;
    if (dtype == DType::float32) {
      static_cast<float*>(tensor.mutable_data())[i] = static_cast<float>(state >> 8) * 0x1p-22F - 2;
    } else {
      static_cast<std::uint8_t*>(tensor.mutable_data())[i * size_of(dtype)] = state >> 31;
    }
  }
  return tensor;
}

inline Tensor integers(const Sizes& values) {
  return Tensor::copy_of(DType::int64, Sizes{std::ssize(values)}, values.data());
}

/// A program whose inputs a, b, c... have these dtypes and ranks, and whose output is y. Every size but 1 is free.
inline std::string program_text(const std::vector<Tensor>& inputs, std::string_view code) {
  std::vector<std::string> declarations;
  for (const Tensor& input : inputs) {
    std::vector<std::string> sizes;
    for (const std::int64_t size : input.shape()) sizes.emplace_back(size == 1 ? "1" : "null");
    const std::string name(1, static_cast<char>('a' + declarations.size()));
    declarations.push_back(
        cat({R"({"name": ")", name, R"(", "dtype": ")", input.dtype(), R"(", "shape": [)", join(sizes), "]}"}));
  }
  return cat({R"({"shapevm": 1, "functions": {"main": {"inputs": [)", join(declarations),
              R"(], "outputs": ["y"], "code": [)", code, "]}}}"});
}

struct Workload {
  Workload(std::vector<Tensor> tensors, std::string_view code, const LoadOptions& options = LoadOptions().threads(1))
      : inputs(std::move(tensors)), vm(Program::from_memory(program_text(inputs, code), options)) {}

  /// Drops the last output first, as a host that is done with it would.
  void run() {
    output = {};
    vm.run(inputs, {&output, 1});
  }

  std::vector<Tensor> inputs;
  VM vm;
  Tensor output;
};

template <typename Function>
double seconds_of(Function function) {
  const auto start = std::chrono::steady_clock::now();
  function();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace shapevm::bench
