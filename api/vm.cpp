#include "shapevm/vm.hpp"

#include <algorithm>
#include <new>

#include "api/vm_state.hpp"
#include "core/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

[[noreturn]] void misuse(const std::string& message) { throw Error(ErrorCode::invalid_argument, message); }

void check_buffers(std::span<const OutputBuffer> buffers, std::size_t outputs) {
  if (buffers.size() != outputs) misuse(cat({"there are ", buffers.size(), " buffers for ", outputs, " outputs"}));
  const auto start = [&](std::size_t i) { return reinterpret_cast<std::uintptr_t>(buffers[i].data); };
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    for (std::size_t j = 0; j < buffers.size() && start(i) != 0; ++j) {
      if (i != j && buffers[j].capacity > 0 && start(j) >= start(i) && start(j) - start(i) < buffers[i].capacity) {
        misuse(cat({"output buffers ", i, " and ", j, " overlap"}));
      }
    }
  }
}

}  // namespace

VM::State::State(Program loaded)
    : program(std::move(loaded)),
      entry(program.state()),
      output_count(entry.entry().outputs.size()),
      machine(entry.module->executable(), *entry.module, program.threads()) {
  machine.set_seed(entry.module->options().seed);
}

void VM::State::require_idle() const {
  if (running) misuse("the VM is in the middle of a run");
}

inline bool VM::State::are_complete(std::span<const Tensor> inputs) const noexcept {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Object* object = Object::of(inputs[i]);
    if (object == nullptr || object->dtype != entry.inputs[i].dtype || object->rank == Object::sequence_rank ||
        entry.inputs[i].kind != ValueKind::tensor) {
      return false;
    }
  }
  return true;
}

std::span<const Tensor> VM::State::complete(std::span<const Tensor> inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    completed.push_back(machine.heap().lend(entry.checked_input(i, inputs[i])));
  }
  return completed;
}

void VM::State::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, std::span<const OutputBuffer> buffers) {
  require_idle();
  if (inputs.size() != entry.inputs.size() || outputs.size() != output_count) [[unlikely]] {
    misuse(cat({"function ", quote(entry.entry().name), " has ", entry.inputs.size(), " inputs and ", output_count,
                " outputs, not ", inputs.size(), " and ", outputs.size()}));
  }
  struct Cleanup {
    State& state;
    ~Cleanup() {
      state.machine.clear();
      state.completed.clear();
      if (state.carried) state.carried->leave();
      state.running = false;
    }
  } const cleanup{*this};
  running = true;
  const vm::DefaultFloatMode mode;
  const vm::Observer::Time started = profiling ? vm::Observer::Time::clock::now() : vm::Observer::Time();
  try {
    if (carried) inputs = carried->complete(inputs);
    machine.start(entry.function, are_complete(inputs) ? inputs : complete(inputs), buffers);
    if (carried) carried->enter();
    machine.run();
    if (profiling) profiler->run_ended(started);
    carried ? carried->finish(outputs) : machine.take_outputs(outputs);
  } catch (const std::bad_alloc&) {
    throw Error(ErrorCode::out_of_memory, "out of memory");
  }
}

VM::VM(Program program) : state_(std::make_unique<State>(std::move(program))) {}
VM::VM(VM&& other) noexcept = default;
VM& VM::operator=(VM&& other) noexcept = default;
VM::~VM() = default;

const Program& VM::program() const noexcept { return state_->program; }
const Stats& VM::stats() const noexcept { return state_->machine.stats(); }

void VM::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) { state_->run(inputs, outputs, {}); }

void VM::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, std::span<const OutputBuffer> buffers) {
  check_buffers(buffers, outputs.size());
  for (std::size_t i = 0; state_->carried && i < std::min(buffers.size(), state_->output_count); ++i) {
    if (buffers[i].data == nullptr || !state_->carried->withholds(i)) continue;
    misuse(cat({"output ", quote(state_->entry.entry().outputs[i]), " is carried, and takes no buffer"}));
  }
  state_->run(inputs, outputs, buffers);
}

std::vector<NamedTensor> VM::run(std::span<const NamedTensor> inputs) {
  std::vector<NamedTensor> named;
  named.reserve(state_->output_count);
  for (const std::string& name : state_->entry.entry().outputs) named.push_back({name, {}});
  std::vector<Tensor> outputs(named.size());
  state_->run(state_->entry.by_position(inputs), outputs, {});
  for (std::size_t i = 0; i < named.size(); ++i) named[i].value = std::move(outputs[i]);
  std::erase_if(named, [](const NamedTensor& output) { return !output.value; });
  return named;
}

void VM::set_allocator(const Allocator& allocator) {
  state_->require_idle();
  if ((allocator.allocate == nullptr) != (allocator.deallocate == nullptr)) {
    misuse("an allocator needs both of its functions");
  }
  if (state_->carried && !state_->carried->is_empty())
    misuse("a stream's allocator can change only while it has no state");
  state_->machine.release_memory();
  state_->machine.heap().set_allocator(allocator);
}

void VM::set_memory_limit(std::optional<std::size_t> bytes) {
  if (bytes && *bytes < memory_held()) release_memory();
  state_->machine.heap().set_limit(bytes);
}

void VM::set_instruction_budget(std::optional<std::uint64_t> instructions) {
  state_->machine.governor().budget = instructions.value_or(UINT64_MAX);
}

void VM::set_deadline(std::optional<std::chrono::steady_clock::time_point> deadline) {
  state_->machine.governor().deadline = deadline;
}

void VM::set_timeout(std::optional<std::chrono::nanoseconds> timeout) {
  state_->require_idle();
  state_->machine.governor().timeout = timeout;
}

void VM::set_interrupt_poll(std::function<bool()> poll) {
  state_->require_idle();
  state_->machine.governor().poll = std::move(poll);
}

void VM::cancel() noexcept { state_->machine.governor().cancelled.store(true); }
void VM::clear_cancel() noexcept { state_->machine.governor().cancelled.store(false, std::memory_order_relaxed); }

std::size_t VM::memory_held() const noexcept { return state_->machine.heap().held(); }

void VM::release_memory() noexcept {
  if (!state_->running) state_->machine.release_memory();
}

void VM::start_profiling(bool with_trace) {
  state_->require_idle();
  state_->profiler = std::make_unique<api::Profiler>(state_->entry.module->executable(), with_trace);
  state_->machine.set_observer(state_->profiler.get());
  state_->profiling = true;
}

void VM::stop_profiling() noexcept {
  if (state_->running) return;
  state_->machine.set_observer(nullptr);
  state_->profiling = false;
}

Profile VM::profile() const { return state_->profiler ? state_->profiler->profile() : Profile(); }

std::string VM::trace() const {
  if (!state_->profiler) misuse("there is no trace: call start_profiling first");
  return state_->profiler->trace();
}

}  // namespace shapevm
