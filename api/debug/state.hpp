// What a Debugger holds: its own compilation of the program, and the production machine that runs it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "api/debug/breakpoints.hpp"
#include "api/debug/history.hpp"
#include "api/expression/evaluator.hpp"
#include "api/program_state.hpp"
#include "bytecode/short_names.hpp"
#include "shapevm/debugger.hpp"
#include "vm/machine.hpp"

namespace shapevm {

/// Frames are counted from the entry function's, which is 0.
struct Debugger::State {
  class Command;
  class FrameScope;

  /// The instructions [site.pc, end) of one step.
  struct Extent {
    vm::Site site;
    std::uint32_t end = 0;
  };

  /// All that belongs to one compilation, and is replaced when a constant changes.
  struct Engine {
    Engine(std::shared_ptr<compiler::Module> compiled, State& state);

    std::shared_ptr<compiler::Module> module;
    std::vector<Tensor> started_with;
    vm::Machine machine;
    api::History history;  ///< After `machine`, as it must drop its tensors first.
    expression::Runner runner;
  };

  State(bytecode::Program program, compiler::Options options, std::uint32_t entry_function, std::vector<Tensor> given);

  // stepping.cpp
  /// Throws, and changes nothing, unless `given` passes the entry checks.
  void start(Engine& on, std::vector<Tensor> given);
  /// Steps until the stack is at most `depth` deep, or something else stops it.
  Stop run(std::size_t depth);
  Stop run_backwards();
  void step();
  /// Runs the first phases of the next step and takes them back. Gives its results, or nothing if it is no region.
  std::optional<std::vector<ValueInfo>> preview(bool allocate);
  /// With the region that was compiled first, in lowered mode.
  Extent usual_extent(vm::Site at) const;
  Extent next_extent();

  // triggers.cpp
  /// `function` is where a bare position counts.
  api::Trigger make_trigger(Breakpoint info, std::uint32_t function);
  bool check_values(Stop& stop);
  bool check_places(Stop& stop);
  bool fires(api::Trigger& trigger, Stop& stop);
  bool has_trigger_at(api::Place place) const;

  // inspection.cpp
  StepInfo describe(Extent extent) const;
  /// The frame that is `callers` calls up.
  std::size_t frame_index(std::size_t callers) const;
  std::optional<std::uint32_t> find_register(std::string_view name, std::size_t frame) const;
  /// A register that is set, or a constant. Null if there is none.
  const Tensor* find(std::string_view name, std::size_t frame);
  [[noreturn]] void refuse_missing(std::string_view name, std::size_t frame) const;
  void require_idle() const;

  // editing.cpp
  /// Of every function's registers and dimensions, the constants, the user's registers and all that can be called.
  expression::KnownNames known_names() const;
  /// Nothing if it reads a name that has no value in the current frame.
  std::optional<bool> holds(const expression::Node& condition);
  struct Outcome {
    std::vector<NamedTensor> results;
    bool assigns = false;  ///< The results have passed `check_settable`, and are still to be set.
  };
  Outcome evaluate(std::string_view text, std::size_t frame, bool may_change);
  void check_settable(std::string_view name, const Tensor& value, std::size_t frame);
  void set(std::string_view name, Tensor value, std::size_t frame);
  void set_constant(std::string_view name, Tensor value);

  vm::Machine& machine() const { return engine->machine; }
  api::History& history() const { return engine->history; }
  const vm::Executable& executable() const { return engine->module->executable(); }
  vm::Site site() const { return machine().stack().back(); }
  const vm::Instruction& instruction_at(vm::Site at) const { return executable().functions[at.function].code[at.pc]; }

  const bool is_lowered;
  const std::uint32_t entry;
  /// What the next start takes, with an empty handle for a default.
  std::vector<Tensor> inputs;
  std::atomic<bool> is_interrupted{false};
  std::function<bool()> poll;
  std::unique_ptr<Engine> engine;
  const bytecode::ShortNames names;

  Phase phase = Phase::shape;
  std::vector<ValueInfo> pending;
  std::vector<NamedTensor> user_registers;
  std::optional<expression::Value> last_result;
  std::vector<api::Trigger> triggers;
  int last_id = 0;
  std::function<bool(const StepInfo&)> callback;
  bool running = false;
};

namespace api {

/// With storage of its own, outside any machine.
Tensor deep_copy(const Tensor& value);
ValueInfo info_of(const std::string& name, const Tensor& value);

}  // namespace api
}  // namespace shapevm
