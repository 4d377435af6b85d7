// What a Debugger holds: its own compilation of the program, and the production machine that runs it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "api/debug/breakpoints.hpp"
#include "api/debug/history.hpp"
#include "api/program_state.hpp"
#include "shapevm/debugger.hpp"
#include "vm/machine.hpp"

namespace shapevm {

struct Debugger::State {
  class Command;

  /// The instructions [site.pc, end) of one step.
  struct Extent {
    vm::Site site;
    std::uint32_t end = 0;
  };

  State(bytecode::Program program, compiler::Options options, std::uint32_t entry_function, std::vector<Tensor> given);

  // stepping.cpp
  void restart();
  /// Steps until the stack is at most `depth` deep, or something else stops it.
  Stop run(std::size_t depth);
  void step();
  /// Runs the first phases of the next step and takes them back. Gives its results, or nothing if it is no region.
  std::optional<std::vector<ValueInfo>> preview(bool allocate);
  bool check_values(Stop& stop);
  bool check_places(Stop& stop);
  bool holds(const std::string& condition);
  bool has_trigger_at(api::Place place) const;
  Extent next_extent();

  // inspection.cpp
  StepInfo describe(Extent extent) const;
  /// The index in the stack of the frame that is `callers` calls up.
  std::size_t frame_index(std::size_t callers) const;
  std::optional<std::uint32_t> find_register(std::string_view name, std::size_t frame) const;
  /// A register that is set, or a constant. Null if there is none.
  const Tensor* find(std::string_view name, std::size_t frame);
  const Tensor& value_of(std::string_view name, std::size_t frame);
  void check_settable(std::string_view name, const Tensor& value);
  void set(std::string_view name, Tensor value);
  void require_idle() const;

  vm::Site site() const { return machine.stack().back(); }
  const vm::Instruction& instruction_at(vm::Site at) const { return executable.functions[at.function].code[at.pc]; }

  std::shared_ptr<compiler::Module> module;
  const vm::Executable& executable;
  const bool is_lowered;
  const std::uint32_t entry;
  const std::vector<Tensor> inputs;
  vm::Machine machine;
  api::History history;  ///< After `machine`, as it must drop its tensors first.

  Phase phase = Phase::shape;
  std::vector<ValueInfo> pending;
  std::vector<NamedTensor> user_registers;
  std::vector<api::Trigger> triggers;
  int last_id = 0;
  std::function<bool(const StepInfo&)> callback;
  bool running = false;
};

namespace api {

/// With storage of its own, outside any machine.
Tensor deep_copy(const Tensor& value);

}  // namespace api
}  // namespace shapevm
