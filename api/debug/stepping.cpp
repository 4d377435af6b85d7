// The debugger's commands that move through a run, and what stops them.
#include <algorithm>

#include "api/debug/state.hpp"
#include "bytecode/number.hpp"
#include "core/text.hpp"
#include "shape/text.hpp"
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

bool fire(api::Trigger& trigger, Stop& stop) {
  ++trigger.info.hits;
  stop.reason = trigger.reason;
  stop.breakpoint = trigger.info.id;
  return true;
}

}  // namespace

/// Marks a command in progress.
class Debugger::State::Command {
 public:
  explicit Command(State& state) : state_(state) {
    state.require_idle();
    state.running = true;
    state.machine.governor().cancelled = false;
  }
  ~Command() {
    state_.running = false;
    state_.history.prune();
  }

 private:
  State& state_;
  vm::DefaultFloatMode mode_;
};

Debugger::State::State(bytecode::Program program, compiler::Options options, std::uint32_t entry_function,
                       std::vector<Tensor> given)
    : module(api::compile(std::move(program), std::move(options))),
      executable(module->executable()),
      is_lowered(module->options().optimize),
      entry(entry_function),
      inputs(std::move(given)),
      machine(executable, *module, module->options().threads),
      history(machine, executable) {
  restart();
}

void Debugger::State::restart() {
  const Command command(*this);
  phase = Phase::shape;
  machine.clear();
  machine.set_seed(module->options().seed);
  machine.start(entry, inputs);
  // The entry checks are no instruction of the program as written.
  if (!is_lowered) machine.step();
  history.reset();
}

Debugger::State::Extent Debugger::State::next_extent() {
  const vm::Site at = site();
  if (!is_lowered) return {at, at.pc + (instruction_at(at).opcode == vm::Opcode::measure ? 2 : 1)};
  try {
    if (const vm::Region* region = machine.prepare()) return {at, region->end};
  } catch (const Error&) {
    // The step will report it.
  }
  const vm::Region* usual = executable.functions[at.function].sites[at.pc].load();
  return {at, usual != nullptr ? usual->end : at.pc + 1};
}

void Debugger::State::step() {
  const vm::Opcode opcode = instruction_at(site()).opcode;
  history.advance(false);
  // What the program wrote as one instruction is one step, which fails as a whole.
  if (is_lowered || (opcode != vm::Opcode::measure && opcode != vm::Opcode::call)) return;
  try {
    history.advance(true);
  } catch (...) {
    history.undo();
    throw;
  }
}

std::optional<std::vector<ValueInfo>> Debugger::State::preview(bool allocate) {
  struct Measured {
    api::History* history;
    ~Measured() {
      if (history != nullptr) history->undo();
    }
  } measured{nullptr};
  if (!is_lowered && instruction_at(site()).opcode == vm::Opcode::measure) {
    history.advance(false);
    measured.history = &history;
  }
  const vm::Region* region = machine.prepare();
  if (region == nullptr) return std::nullopt;
  if (allocate) machine.preallocate(*region);
  std::vector<ValueInfo> results;
  for (const vm::RegionResult& result : region->results) {
    if (result.kind == vm::RegionResult::Kind::moved) continue;
    results.push_back(api::describe(executable.functions[site().function].register_names[result.reg], result.dtype,
                                    {machine.slots() + result.shape_slot, result.rank}));
  }
  return results;
}

bool Debugger::State::holds(const std::string& condition) {
  if (condition.empty()) return true;
  bool is_bound = true;
  const Dim value = parse_dim(condition, [&](std::string_view name) -> Dim {
    const auto frames = history.dimensions();
    for (std::size_t frame = frames.size(); frame-- > 0;) {
      const auto found = std::ranges::find(frames[frame], name, &DimensionValue::name);
      if (found != frames[frame].end()) return found->value;
    }
    const Tensor* tensor = find(name, frames.size() - 1);
    if (tensor != nullptr && tensor->size() == 1 && !is_float(tensor->dtype()))
      return bytecode::load(*tensor, 0).integer;
    is_bound = false;
    return 0;
  });
  return is_bound && value.is_constant() && value.value() != 0;
}

bool Debugger::State::check_values(Stop& stop) {
  const std::span<const Tensor> registers = machine.registers(machine.stack().size() - 1);
  for (api::Trigger& trigger : triggers) {
    for (const auto& [reg, old] : history.overwritten()) {
      const std::string& name = executable.functions[site().function].register_names[reg];
      const Tensor& value = registers[reg];
      if (!value) continue;
      const bool met = (trigger.reason == Stop::Reason::nan && api::holds_nan(value)) ||
                       (trigger.reason == Stop::Reason::inf && api::holds_infinity(value)) ||
                       (trigger.info.is_watch && name == trigger.info.where && !api::are_identical(old, value));
      if (!met || !holds(trigger.info.condition)) continue;
      stop.reg = name;
      return fire(trigger, stop);
    }
  }
  return false;
}

bool Debugger::State::check_places(Stop& stop) {
  if (triggers.empty()) return false;
  const Extent extent = next_extent();
  for (api::Trigger& trigger : triggers) {
    for (std::uint32_t pc = extent.site.pc; pc < extent.end; ++pc) {
      const vm::Origin origin = instruction_at({extent.site.function, pc}).origin;
      if (std::ranges::binary_search(trigger.places, api::Place(origin.function, origin.position)) &&
          holds(trigger.info.condition)) {
        return fire(trigger, stop);
      }
    }
  }
  return false;
}

bool Debugger::State::has_trigger_at(api::Place place) const {
  return std::ranges::any_of(triggers, [&](const auto& one) { return std::ranges::binary_search(one.places, place); });
}

Stop Debugger::State::run(std::size_t depth) {
  constexpr std::uint64_t steps_per_check = 64;
  const Command command(*this);
  Stop stop;
  std::optional<Extent> last;
  for (std::uint64_t count = 1; !history.is_finished(); ++count) {
    const Extent extent = next_extent();
    try {
      if (count % steps_per_check == 0 || machine.governor().cancelled) machine.governor().check();
      step();
    } catch (const Error& error) {
      stop_for(error, stop);
      break;
    }
    phase = Phase::shape;
    last = extent;
    const bool met = check_values(stop);
    history.prune();
    if (callback && callback(describe(extent)) && !met) stop.reason = Stop::Reason::interrupted;
    if (stop.reason != Stop::Reason::step || machine.stack().size() <= depth) break;
    if (!history.is_finished() && check_places(stop)) break;
  }
  if (history.is_finished()) stop.reason = Stop::Reason::finished;
  if (last) stop.last = describe(*last);
  return stop;
}

Debugger::Debugger(const Program& program, std::span<const NamedTensor> inputs, Mode mode) {
  const Program::State& loaded = program.state();
  std::vector<Tensor> given = loaded.by_position(inputs);
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Tensor& value = loaded.checked_input(i, given[i]);
    given[i] = given[i] ? api::deep_copy(value) : value;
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
Stop Debugger::next() { return state_->run(state_->machine.stack().size()); }
Stop Debugger::finish() { return state_->run(state_->machine.stack().size() - 1); }
Stop Debugger::resume() { return state_->run(0); }

Stop Debugger::step_phase() {
  State& state = *state_;
  const vm::Opcode opcode = state.instruction_at(state.site()).opcode;
  const bool has_phases = state.is_lowered || opcode == vm::Opcode::apply || opcode == vm::Opcode::measure;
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
  const bool moved = std::exchange(state_->phase, Phase::shape) != Phase::shape || state_->history.undo();
  return {moved ? Stop::Reason::step : Stop::Reason::no_history};
}

Stop Debugger::restart() {
  state_->restart();
  return {};
}

void Debugger::interrupt() noexcept { state_->machine.governor().cancelled = true; }

int Debugger::add_breakpoint(std::string_view where, std::string_view condition) {
  const bytecode::Program& source = state_->executable.source;
  api::Trigger trigger{{state_->last_id + 1, false, std::string(where), std::string(condition)}};
  if (where == "nan" || where == "inf") {
    trigger.reason = where == "nan" ? Stop::Reason::nan : Stop::Reason::inf;
  } else {
    trigger.places = api::find_places(source, state_->instruction_at(state_->site()).origin.function, where);
  }
  if (!condition.empty()) {
    std::vector<std::string> names = api::register_names(source);
    for (const bytecode::Function& function : source.functions) {
      for (const bytecode::Input& input : function.inputs) {
        if (!input.shape) continue;
        for (const bytecode::Dimension& dimension : *input.shape) names.push_back(dimension.symbol);
      }
    }
    std::erase(names, "");
    DimPool pool;
    parse_dim(condition, [&](std::string_view name) {
      if (std::ranges::count(names, name) > 0) return pool.symbol(std::string(name), {});
      throw Error(ErrorCode::invalid_argument,
                  cat({"there is no dimension or register ", quote(name), suggestion(name, names)}));
    });
  }
  state_->triggers.push_back(std::move(trigger));
  return ++state_->last_id;
}

int Debugger::add_watch(std::string_view reg) {
  const std::vector<std::string> names = api::register_names(state_->executable.source);
  if (std::ranges::count(names, reg) == 0) {
    throw Error(ErrorCode::invalid_argument, cat({"the program has no register ", quote(reg), suggestion(reg, names)}));
  }
  state_->triggers.push_back({{state_->last_id + 1, true, std::string(reg)}, Stop::Reason::watch});
  return ++state_->last_id;
}

void Debugger::remove_breakpoint(int id) {
  if (std::erase_if(state_->triggers, [&](const api::Trigger& trigger) { return trigger.info.id == id; }) == 0) {
    throw Error(ErrorCode::invalid_argument, cat({"there is no breakpoint ", id}));
  }
}

std::vector<Breakpoint> Debugger::breakpoints() const {
  std::vector<Breakpoint> all;
  for (const api::Trigger& trigger : state_->triggers) all.push_back(trigger.info);
  return all;
}

void Debugger::on_instruction(std::function<bool(const StepInfo&)> callback) {
  state_->require_idle();
  state_->callback = std::move(callback);
}

void Debugger::set_interrupt_poll(std::function<bool()> poll) {
  state_->require_idle();
  state_->machine.governor().poll = std::move(poll);
}

void Debugger::set_history_limit(std::size_t bytes) {
  state_->require_idle();
  state_->history.limit = bytes;
  state_->history.prune();
}

std::size_t Debugger::history_limit() const noexcept { return state_->history.limit; }
std::size_t Debugger::history_size() const noexcept { return state_->history.steps(); }

}  // namespace shapevm
