// Loads and runs a program as a careful host would.
#pragma once

#include <chrono>
#include <vector>

#include "shapevm/shapevm.hpp"
#include "tests/fuzz/fuzz.hpp"

/// An input is its default, or else zeros with `size` for each open dimension.
inline void run_once(shapevm::VM& vm, std::int64_t size) {
  using namespace shapevm;
  std::vector<NamedTensor> inputs;
  for (const ValueInfo& input : vm.program().inputs()) {
    if (input.default_value || is_optional(input.kind)) continue;
    if (const std::optional<DType> keys = key_dtype(input.kind)) {
      inputs.push_back({input.name, Tensor::map(Tensor::zeros(*keys, {size}), Tensor::zeros(input.dtype, {size}))});
      continue;
    }
    std::vector<std::int64_t> shape;
    double count = 1;
    for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>(2))) {
      shape.push_back(dimension.size.value_or(size));
      count *= static_cast<double>(shape.back());
    }
    if (count > 1e5) return;
    const Tensor zeros = Tensor::zeros(input.dtype, shape);
    const bool is_sequence = input.kind == ValueKind::sequence;
    inputs.push_back({input.name, is_sequence ? Tensor::sequence(input.dtype, {&zeros, 1}) : zeros});
  }
  for (const auto& [name, value] : vm.run(inputs)) touch(value);
}

/// `mode` chooses the options. The sanitizers see into portable kernels, but not into generated ones.
inline void run_limited(std::string_view bytes, std::size_t mode) {
  using namespace shapevm;
  const Isa isa = mode % 4 == 3 ? available_isas().back() : Isa::portable;
  const Program program = Program::from_memory(bytes, LoadOptions().threads(1).optimize(mode % 4 != 0).isa(isa));
  if (mode % 16 == 1) {
    program.lowered();
    program.shape_report();
    program.dot();
  }
  VM vm(program);
  vm.set_memory_limit(1 << 20);
  vm.set_instruction_budget(500);
  vm.set_timeout(std::chrono::milliseconds(200));
  try {
    run_once(vm, 3);
  } catch (const Error&) {
    // The VM must be ready for the next run.
  }
  run_once(vm, static_cast<std::int64_t>(mode / 4 % 3));
}
