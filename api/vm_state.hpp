// What the public handle to a VM or a stream holds.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "api/profiler.hpp"
#include "api/program_state.hpp"
#include "shapevm/vm.hpp"
#include "vm/carry/carried_state.hpp"
#include "vm/machine.hpp"

namespace shapevm {

struct VM::State {
  explicit State(Program loaded);

  void require_idle() const;
  /// Of a stream.
  vm::CarriedState& idle_state() const {
    require_idle();
    return *carried;
  }
  /// Whether the inputs can go to the machine as they are.
  bool are_complete(std::span<const Tensor> inputs) const noexcept;
  std::span<const Tensor> complete(std::span<const Tensor> inputs);
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, std::span<const OutputBuffer> buffers);

  Program program;
  const Program::State& entry;
  std::size_t output_count;
  vm::Machine machine;
  std::unique_ptr<vm::CarriedState> carried;  ///< Set for a stream.
  std::vector<Tensor> completed;              ///< The inputs with their defaults, during a run that needs one.
  bool running = false;
  bool profiling = false;
  std::unique_ptr<api::Profiler> profiler;
};

}  // namespace shapevm
