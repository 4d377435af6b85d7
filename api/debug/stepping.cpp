// The debugger's commands that move through a run, and what stops them.
#include <algorithm>

#include "api/debug/state.hpp"
#include "compiler/verify/size_operands.hpp"
#include "core/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

compiler::Options for_debugging(compiler::Options options, std::string entry, bool is_lowered) {
  options.entry = std::move(entry);
  options.optimize = is_lowered;
  // A register that is kept must be stored, which would rule out fusion.
  options.keep_registers = !is_lowered;
  options.keep_listings = true;
  return options;
}

void stop_for(const Error& error, Stop& stop) {
  stop.reason = error.code() == ErrorCode::cancelled ? Stop::Reason::interrupted : Stop::Reason::error;
  if (stop.reason == Stop::Reason::error) stop.error = error;
}

}  // namespace

/// Marks a command in progress.
class Debugger::State::Command {
 public:
  explicit Command(State& state) : state_(state) {
    state.require_idle();
    state.running = true;
    state.is_interrupted = false;
  }
  ~Command() {
    state_.running = false;
    state_.history().prune();
  }

 private:
  State& state_;
  vm::DefaultFloatMode mode_;
};

Debugger::State::Engine::Engine(std::shared_ptr<compiler::Module> compiled, State& state)
    : module(std::move(compiled)),
      machine(module->executable(), *module, module->options().threads),
      history(machine, module->executable(), state.inputs),
      runner(module, [this] { return machine.governor().poll(); }) {
  machine.set_seed(module->options().seed);
  machine.governor().poll = [&state] { return state.is_interrupted || (state.poll && state.poll()); };
}

Debugger::State::State(bytecode::Program program, compiler::Options options, std::uint32_t entry_function,
                       std::vector<Tensor> given)
    : is_lowered(options.optimize),
      entry(entry_function),
      engine(std::make_unique<Engine>(api::compile(std::move(program), std::move(options)), *this)),
      names(executable().source) {
  start(*engine, std::move(given));
}

void Debugger::State::start(Engine& on, std::vector<Tensor> given) {
  const vm::DefaultFloatMode mode;
  const bytecode::Program& source = on.module->executable().source;
  std::vector<Tensor> complete = given;
  for (std::size_t i = 0; i < complete.size(); ++i) {
    const std::string& fallback = source.functions[entry].inputs[i].default_constant;
    if (!complete[i]) complete[i] = std::ranges::find(source.constants, fallback, &bytecode::Constant::name)->value;
  }
  // The entry checks are no instruction of the program as written, unless a region has taken them in.
  if (!is_lowered) {
    vm::Machine trial(on.module->executable(), *on.module, 1);
    trial.start(entry, complete);
    trial.step();
  }
  on.machine.clear();
  on.machine.set_seed(on.module->options().seed);
  on.started_with = std::move(complete);
  on.machine.start(entry, on.started_with);
  if (!is_lowered) on.machine.jump(1);
  on.history.reset();
  inputs = std::move(given);
  phase = Phase::shape;
}

Debugger::State::Extent Debugger::State::usual_extent(vm::Site at) const {
  const vm::Region* usual = is_lowered ? executable().functions[at.function].sites[at.pc].load() : nullptr;
  if (usual != nullptr) return {at, usual->end};
  std::uint32_t last = at.pc;
  while (!is_lowered && compiler::is_preparation(instruction_at({at.function, last}))) ++last;
  return {at, last + 1};
}

Debugger::State::Extent Debugger::State::next_extent() {
  try {
    if (const vm::Region* region = is_lowered ? machine().prepare() : nullptr) return {site(), region->end};
  } catch (const Error&) {
    // The step will report it.
  }
  return usual_extent(site());
}

void Debugger::State::step() {
  // What the program wrote as one instruction is one step, which fails as a whole.
  const auto goes_on = [&] {
    const vm::Instruction& instruction = instruction_at(site());
    return !is_lowered && (compiler::is_preparation(instruction) || instruction.opcode == vm::Opcode::call);
  };
  bool has_more = goes_on();
  history().advance(false);
  try {
    while (has_more) {
      has_more = goes_on();
      history().advance(true);
    }
  } catch (...) {
    history().undo();
    throw;
  }
}

std::optional<std::vector<ValueInfo>> Debugger::State::preview(bool allocate) {
  struct Prepared {
    api::History* history;
    ~Prepared() {
      if (history != nullptr) history->undo();
    }
  } prepared{nullptr};
  while (!is_lowered && compiler::is_preparation(instruction_at(site()))) {
    history().advance(prepared.history != nullptr);
    prepared.history = &history();
  }
  const vm::Region* region = machine().prepare();
  if (region == nullptr) return std::nullopt;
  if (allocate) machine().preallocate(*region);
  std::vector<ValueInfo> results;
  for (const vm::RegionResult& result : region->results) {
    if (result.kind == vm::RegionResult::Kind::moved) continue;
    results.push_back(api::describe(executable().functions[site().function].register_names[result.reg], result.dtype,
                                    {machine().slots() + result.shape_slot, result.rank}));
  }
  return results;
}

Stop Debugger::State::run_backwards() {
  const Command command(*this);
  Stop stop;
  phase = Phase::shape;
  while (history().undo()) {
    const std::optional<vm::Site> last = history().last_step();
    if (last && check_values(stop)) {
      stop.last = describe(usual_extent(*last));
      return stop;
    }
    if (check_places(stop)) return stop;
    if (machine().governor().poll()) return {Stop::Reason::interrupted};
  }
  return {Stop::Reason::no_history};
}

Stop Debugger::State::run(std::size_t depth) {
  constexpr std::uint64_t steps_per_check = 64;
  const Command command(*this);
  Stop stop;
  std::optional<Extent> last;
  for (std::uint64_t count = 1; !history().is_finished(); ++count) {
    const Extent extent = next_extent();
    try {
      if (count % steps_per_check == 0 || is_interrupted) machine().governor().check();
      step();
    } catch (const Error& error) {
      stop_for(error, stop);
      break;
    }
    phase = Phase::shape;
    last = extent;
    const bool met = check_values(stop);
    history().prune();
    if (callback && callback(describe(extent)) && !met) stop.reason = Stop::Reason::interrupted;
    if (met || stop.reason != Stop::Reason::step || machine().stack().size() <= depth) break;
    if (!history().is_finished() && check_places(stop)) break;
  }
  if (history().is_finished()) stop.reason = Stop::Reason::finished;
  if (last) stop.last = describe(*last);
  return stop;
}

Debugger::Debugger(const Program& program, std::span<const NamedTensor> inputs, Mode mode) {
  const Program::State& loaded = program.state();
  std::vector<Tensor> given = loaded.by_position(inputs);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Tensor& value = loaded.checked_input(i, given[i]);
    if (given[i]) given[i] = api::deep_copy(value);
  }
  state_ = std::make_unique<State>(loaded.source(),
                                   for_debugging(loaded.module->options(), loaded.entry().name, mode == Mode::lowered),
                                   loaded.function, std::move(given));
}

Debugger::Debugger(const LoadOptions& options) {
  bytecode::Program empty;
  empty.functions.emplace_back().name = "main";
  state_ = std::make_unique<State>(std::move(empty), for_debugging(options.state().for_compiler(), "main", false), 0,
                                   std::vector<Tensor>());
}

Debugger::Debugger(Debugger&& other) noexcept = default;
Debugger& Debugger::operator=(Debugger&& other) noexcept = default;
Debugger::~Debugger() = default;

Stop Debugger::step() { return state_->run(SIZE_MAX); }
Stop Debugger::next() { return state_->run(state_->machine().stack().size()); }
Stop Debugger::finish() { return state_->run(state_->machine().stack().size() - 1); }
Stop Debugger::resume() { return state_->run(0); }

Stop Debugger::step_phase() {
  State& state = *state_;
  const vm::Site written{state.site().function, state.usual_extent(state.site()).end - 1};
  const bool has_phases = state.is_lowered || state.instruction_at(written).opcode == vm::Opcode::apply;
  if (has_phases && state.phase != Phase::kernel) {
    const State::Command command(state);
    Stop stop;
    try {
      if (std::optional<std::vector<ValueInfo>> results = state.preview(state.phase == Phase::allocation)) {
        state.pending = std::move(*results);
        state.phase = state.phase == Phase::shape ? Phase::allocation : Phase::kernel;
        return stop;
      }
    } catch (const Error& error) {
      stop_for(error, stop);
      return stop;
    }
  }
  return step();
}

Stop Debugger::back() {
  const State::Command command(*state_);
  // An operator that has begun goes back to its own start.
  const bool moved = std::exchange(state_->phase, Phase::shape) != Phase::shape || state_->history().undo();
  return {moved ? Stop::Reason::step : Stop::Reason::no_history};
}

Stop Debugger::resume_back() { return state_->run_backwards(); }

Stop Debugger::until(std::string_view where, std::string_view condition) {
  State& state = *state_;
  state.require_idle();
  const vm::Origin here =
      state.instruction_at({state.site().function, state.usual_extent(state.site()).end - 1}).origin;
  api::Trigger goal =
      state.make_trigger({0, false, where.empty() ? "0" : std::string(where), std::string(condition)}, here.function);
  if (goal.reason == Stop::Reason::breakpoint) goal.reason = Stop::Reason::step;
  if (where.empty()) {
    goal.places.clear();
    const std::size_t end = state.executable().source.functions[here.function].code.size();
    for (std::uint32_t position = here.position + 1; position <= end; ++position)
      goal.places.emplace_back(here.function, position);
  }
  struct Temporary {
    std::vector<api::Trigger>& triggers;
    ~Temporary() {
      std::erase_if(triggers, [](const api::Trigger& trigger) { return trigger.info.id == 0; });
    }
  } const temporary{state.triggers};
  state.triggers.push_back(std::move(goal));
  return state.run(where.empty() ? state.machine().stack().size() - 1 : 0);
}

Stop Debugger::check_breakpoints() {
  const State::Command command(*state_);
  Stop stop;
  state_->check_places(stop);
  return stop;
}

Stop Debugger::restart() { return restart({}); }

Stop Debugger::restart(std::span<const NamedTensor> inputs) {
  State& state = *state_;
  state.require_idle();
  const Program::State declared(state.engine->module, {}, state.executable().source.functions[state.entry].name, {});
  std::vector<Tensor> given = declared.by_position(inputs);
  for (std::size_t i = 0; i < given.size(); ++i) {
    given[i] = given[i] ? api::deep_copy(declared.checked_input(i, given[i])) : state.inputs[i];
  }
  state.start(*state.engine, std::move(given));
  return {};
}

std::vector<NamedTensor> Debugger::inputs() const {
  const std::vector<bytecode::Input>& declared = state_->executable().source.functions[state_->entry].inputs;
  std::vector<NamedTensor> given;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    if (state_->inputs[i]) given.push_back({declared[i].name, api::deep_copy(state_->inputs[i])});
  }
  return given;
}

void Debugger::interrupt() noexcept { state_->is_interrupted = true; }

void Debugger::on_instruction(std::function<bool(const StepInfo&)> callback) {
  state_->require_idle();
  state_->callback = std::move(callback);
}

void Debugger::set_interrupt_poll(std::function<bool()> poll) {
  state_->require_idle();
  state_->poll = std::move(poll);
}

void Debugger::set_history_limit(std::size_t bytes) {
  state_->require_idle();
  state_->history().limit = bytes;
  state_->history().prune();
}

std::size_t Debugger::history_limit() const noexcept { return state_->history().limit; }
std::size_t Debugger::history_size() const noexcept { return state_->history().steps(); }

}  // namespace shapevm
