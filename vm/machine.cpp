#include "vm/machine.hpp"

#include <algorithm>

#include "jit/code_cache.hpp"
#include "vm/carry/roomy.hpp"
#include "vm/threads/split_kernel.hpp"

// The phases of a region are separate functions for the debugger and the profiler, and one body in the loop.
#define SHAPEVM_INLINE [[gnu::always_inline]] inline

namespace shapevm::vm {
namespace {

#ifdef SHAPEVM_NO_FETCH_HOOK
constexpr bool has_fetch_hook = false;
#else
constexpr bool has_fetch_hook = true;
#endif

template <typename T>
SHAPEVM_INLINE T* with_room(std::vector<T>& storage, std::size_t count) {
  if (count > storage.size()) [[unlikely]] {
    storage.resize(count);
  }
  return storage.data();
}

template <typename T>
SHAPEVM_INLINE void narrow(const std::int64_t* values, void* data, std::size_t bytes) {
  for (std::size_t i = 0; i < bytes / sizeof(T); ++i) static_cast<T*>(data)[i] = static_cast<T>(values[i]);
}

}  // namespace

Machine::Machine(const Executable& executable, SiteCompiler& compiler, int threads)
    : executable_(executable),
      compiler_(compiler),
      threads_(threads),
      short_cycles_(threads > 1 ? 2 * Crew::cycles_per_thread : Governor::cycles_per_check) {}

Machine::~Machine() {
  clear();
  release_memory();
}

void Machine::start(std::uint32_t function, std::span<const Tensor> inputs, std::span<const OutputBuffer> buffers) {
  stats_ = {};
  governor_.start_run();
  entry_inputs_ = inputs;
  buffers_ = buffers;
  push_frame({function, 0});
  for (std::size_t i = 0; i < inputs.size(); ++i) registers_[i] = heap_.lend(inputs[i]);
}

void Machine::clear() noexcept {
  stats_.instructions = governor_.instructions_run();
  crew_.dismiss();
  for (std::size_t i = 0; i < top_; ++i) heap_.drop(registers_[i]);
  kept_strings_.clear();
  stack_.clear();
  base_ = top_ = 0;
}

void Machine::release_memory() noexcept {
  heap_.release(arena_);
  heap_.release(scratch_);
  heap_.trim();
}

void Machine::push_frame(Site site) {
  const std::size_t top = top_ + executable_.functions[site.function].register_names.size();
  with_room(registers_, top);
  stack_.push_back(site);
  base_ = std::exchange(top_, top);
}

void Machine::pop_frame() noexcept {
  for (; top_ > base_; --top_) heap_.drop(registers_[top_ - 1]);
  stack_.pop_back();
  if (!stack_.empty()) base_ -= executable_.functions[stack_.back().function].register_names.size();
}

std::span<Tensor> Machine::registers(std::size_t frame) noexcept {
  const auto count = [&](std::size_t i) { return executable_.functions[stack_[i].function].register_names.size(); };
  std::size_t base = base_;
  for (std::size_t i = stack_.size() - 1; i > frame; --i) base -= count(i - 1);
  return {registers_.data() + base, count(frame)};
}

void Machine::drop_pending() noexcept {
  for (Tensor& value : pending_) heap_.drop(value);
  drop_continuations();
}

SHAPEVM_INLINE bool Machine::applies(const Region& region, const Tensor* registers) {
  const Object** operand = with_room(operands_, region.inputs.size());
  for (const RegionInput& input : region.inputs) {
    const Object* object = Object::of(registers[input.reg]);
    if (!input.accepts(object)) return false;
    *operand++ = object;
  }
  std::int64_t* slots = with_room(slots_, region.shape_program.slot_count);
  ++stats_.shape_function_calls;
  if (region.shape_code == nullptr) return interpret(region.shape_program, operands_.data(), slots) == 0;
  return region.shape_code->as<ShapeFunction>()(operands_.data(), slots) == 0;
}

SHAPEVM_INLINE const Region& Machine::select(const Region* first, const Tensor* registers) {
  for (const Region* region = first; region != nullptr; region = region->sibling.load(std::memory_order_acquire)) {
    if (applies(*region, registers)) [[likely]] {
      return *region;
    }
  }
  return compile(registers);
}

[[gnu::cold]] const Region& Machine::compile(const Tensor* registers) {
  const Site site = stack_.back();
  if (overflow_ && overflow_site_.function == site.function && overflow_site_.pc == site.pc &&
      applies(*overflow_, registers)) {
    return *overflow_;
  }
  governor_.check();
  SiteCompiler::Compiled compiled = [&] {
    // The constants that it folds and packs outlive this run, so nothing may cut those kernels short.
    const ops::RunContext::Scope outside_the_run(nullptr);
    return compiler_.compile(run_state());
  }();
  if (compiled.region == nullptr) {
    for (std::size_t i = base_; i < top_; ++i) {
      heap_.make_dense(registers_[i]);
      supervisor_.rethrow_if_stopped();
    }
    return compile(registers);
  }
  stats_.jit_compilations += compiled.compilations;
  if (compiled.owned) {
    overflow_ = std::move(compiled.owned);
    overflow_site_ = site;
  }
  if (!applies(*compiled.region, registers)) {
    throw Error(ErrorCode::unsupported, "internal error: the code compiled for these operands refuses them");
  }
  return *compiled.region;
}

SHAPEVM_INLINE std::byte* Machine::address(const Region& region, const Pointer& pointer) const {
  const std::uint32_t index = pointer.buffer.index;
  const void* start = nullptr;
  switch (pointer.buffer.kind) {
    case Buffer::Kind::input:
      start = operands_[index]->data;
      break;
    case Buffer::Kind::result:
      start = Object::of(pending_[index])->data;
      break;
    case Buffer::Kind::constant:
      start = Object::of(region.constants[index])->data;
      break;
    case Buffer::Kind::arena:
      start = arena_.data;
      break;
    case Buffer::Kind::continued:
      start = Object::of(continued_[index].storage)->data;
      break;
    case Buffer::Kind::slots:
      start = slots_.data();
      break;
  }
  // An empty tensor may have no address, and the offset of an empty view may lie anywhere.
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(start) + slots_[pointer.offset_slot]);
}

SHAPEVM_INLINE Tensor Machine::make_result(const Region& region, const RegionResult& result, const Tensor* registers) {
  if (result.kind == RegionResult::Kind::moved) return Heap::share(registers[result.from.buffer.index]);
  const std::int64_t* slots = slots_.data();
  const std::int64_t* shape = slots + result.shape_slot;

  if (result.kind == RegionResult::Kind::view) {
    const Buffer from = result.from.buffer;
    std::byte* data = address(region, result.from);
    // The program keeps its own regions' constants alive for longer than any run.
    if (from.kind == Buffer::Kind::constant && &region != overflow_.get()) {
      return heap_.lend(result.dtype, result.rank, shape, data);
    }
    const Tensor& source = from.kind == Buffer::Kind::input       ? registers[region.inputs[from.index].reg]
                           : from.kind == Buffer::Kind::result    ? pending_[from.index]
                           : from.kind == Buffer::Kind::continued ? continued_[from.index].storage
                                                                  : region.constants[from.index];
    Tensor view = heap_.view(source, result.dtype, result.rank, shape, data);
    if (result.spare_axis != Object::no_axis) {
      make_roomy(view, result.spare_axis, slots[result.spare_slot], result.is_narrowed);
    }
    return view;
  }

  const auto bytes = static_cast<std::size_t>(slots[result.bytes_slot]);
  if ((!buffers_.empty() || rehearsing_) && result.kind == RegionResult::Kind::fresh) [[unlikely]] {
    if (rehearsing_) return heap_.pretend(result.dtype, result.rank, shape, bytes);
    if (Tensor placed = place_in_buffer(region, result)) return placed;
  }
  Tensor tensor = heap_.allocate(result.dtype, result.rank, shape, bytes);
  if (result.kind == RegionResult::Kind::elements) {
    const std::int64_t* values = slots + result.from.offset_slot;
    void* data = Object::of(tensor)->data;
    if (result.dtype == DType::int64 || result.dtype == DType::uint64) {
      narrow<std::int64_t>(values, data, bytes);
    } else if (size_of(result.dtype) == 1) {
      narrow<std::int8_t>(values, data, bytes);
    } else if (size_of(result.dtype) == 4) {
      narrow<std::int32_t>(values, data, bytes);
    } else {
      narrow<std::int16_t>(values, data, bytes);
    }
  }
  return tensor;
}

SHAPEVM_INLINE void Machine::allocate(const Region& region, const Tensor* registers) {
  const auto arena_bytes = static_cast<std::size_t>(slots_[region.arena_bytes_slot]);
  reserve_pending(region.results.size());
  const RegionResult* making = nullptr;
  try {
    if (!region.continuations.empty()) make_continuations(region, registers);
    Tensor* value = pending_.data();
    for (const RegionResult& result : region.results) {
      making = &result;
      new (value++) Tensor(make_result(region, result, registers));  // Over an empty handle.
    }
    making = nullptr;
    heap_.reserve(arena_, rehearsing_ ? 0 : arena_bytes);
    heap_.reserve(scratch_, rehearsing_ ? 0 : slots_[region.scratch_bytes_slot]);
  } catch (const Error& error) {
    fail_allocation(error, region, making);
  }
  stats_.peak_bytes = std::max<std::uint64_t>(stats_.peak_bytes, heap_.live() + arena_bytes);
}

SHAPEVM_INLINE void Machine::run_step(const Region& region, const Step& step) {
  const std::int64_t* slots = slots_.data();
  const std::int64_t work = slots[step.work_slot];
  if (work <= 0) return;
  void** pointer = with_room(pointers_, step.pointers.size());
  for (const Pointer& source : step.pointers) *pointer++ = address(region, source);
  ops::KernelArgs args{pointers_.data(), slots + step.first_slot, scratch_.data, 0, work, &fault_};
  if (step.updated) [[unlikely]] {
    save_overwritten(step, args);
  }

  std::int64_t cost = 0;
  const bool is_short = !__builtin_mul_overflow(work, slots[step.unit_cost_slot], &cost) && cost < short_cycles_ &&
                        (governor_.cycles -= cost) > 0;
  const bool succeeded = is_short ? step.kernel->run(args) : run_long_step(region, step, args);
  supervisor_.rethrow_if_stopped();
  if (!succeeded) [[unlikely]] {
    throw compiler_.explain(run_state(), step, fault_);
  }
}

bool Machine::run_long_step(const Region& region, const Step& step, ops::KernelArgs& args) {
  Split split;
  split.unit_cost = std::max<std::int64_t>(slots_[step.unit_cost_slot], 1);
  const double cost = static_cast<double>(args.end) * static_cast<double>(split.unit_cost);
  if (cost >= static_cast<double>(governor_.cycles)) governor_.check();

  split.threads = crew_.threads_for(cost, args.end);
  // `allocate` has found room for one thread, so this is far from overflowing.
  split.scratch_stride = (slots_[region.scratch_bytes_slot] + Heap::alignment - 1) & -Heap::alignment;
  heap_.reserve(scratch_, split.scratch_stride * split.threads);
  args.scratch = scratch_.data;
  return run_split(*step.kernel, args, split, crew_, governor_, supervisor_);
}

SHAPEVM_INLINE std::uint32_t Machine::commit(const Region& region, Tensor* registers) noexcept {
  Tensor* value = pending_.data();
  for (const RegionResult& result : region.results) {
    heap_.drop(registers[result.reg]);
    new (registers + result.reg) Tensor(std::move(*value++));
  }
  for (const std::uint32_t reg : region.releases) heap_.drop(registers[reg]);
  if (!continued_.empty()) drop_continuations();
  stats_.kernel_calls += region.kernel_calls;
  governor_.fuel -= region.end - region.begin;
  return region.condition_slot && slots_[*region.condition_slot] == 0 ? region.otherwise : region.next;
}

[[gnu::noinline]] std::uint32_t Machine::run_observed(const Region* first, Tensor* registers) {
  const auto mark = [&] { times_.push_back(Governor::Clock::now()); };
  times_.clear();
  mark();
  const Region& region = select(first, registers);
  mark();
  allocate(region, registers);
  mark();
  for (const Step& step : region.steps) {
    run_step(region, step);
    mark();
  }
  observer_->region_ran(stack_.back(), region, slots_.data(), times_);
  return commit(region, registers);
}

bool Machine::dispatch() try {
  supervisor_.adopt_thread();
  const ops::RunContext::Scope scope(&supervisor_);
  for (;;) {  // Once per call or return.
    Site& site = stack_.back();
    const Function& function = executable_.functions[site.function];
    Tensor* const registers = registers_.data() + base_;
    for (std::uint32_t pc = site.pc;; site.pc = pc) {
      if (has_fetch_hook && governor_.fuel <= 0) [[unlikely]] {
        if (stepping_) return false;
        governor_.refuel();
      }

      const Region* first = function.sites[pc].load(std::memory_order_acquire);
      if (first != nullptr || starts_region(function.code[pc].opcode)) [[likely]] {
        if (observer_ != nullptr) [[unlikely]] {
          pc = run_observed(first, registers);
          continue;
        }
        const Region& region = select(first, registers);
        allocate(region, registers);
        for (const Step& step : region.steps) run_step(region, step);
        pc = commit(region, registers);
        continue;
      }

      const Instruction& instruction = function.code[pc];
      --governor_.fuel;
      if (instruction.opcode == Opcode::move) {
        run_move(instruction, registers);
        ++pc;
      } else if (instruction.opcode == Opcode::jump) {
        pc = instruction.target;
      } else if (instruction.opcode == Opcode::branch) {
        pc = run_branch(instruction, registers) ? instruction.target : instruction.otherwise;
      } else if (instruction.opcode == Opcode::direct) {
        run_direct(instruction, registers);
        ++pc;
      } else if (instruction.opcode == Opcode::call) {
        run_call(instruction);
        break;
      } else {
        if (stack_.size() == 1) return true;
        run_return(instruction);
        break;
      }
    }
  }
} catch (...) {
  rethrow_located();
}

void Machine::run() {
  stepping_ = false;
  dispatch();
}

bool Machine::step() {
  stepping_ = true;
  governor_.grant(1);
  // A debugger may wait for any time before the next step.
  const std::unique_ptr<Crew, void (*)(Crew*)> guard(&crew_, [](Crew* crew) { crew->dismiss(); });
  return dispatch();
}

[[gnu::cold]] const Region* Machine::prepare() try {
  const Site site = stack_.back();
  const Region* first = executable_.functions[site.function].sites[site.pc].load(std::memory_order_acquire);
  if (first == nullptr && !starts_region(current().opcode)) return nullptr;
  return &select(first, registers_.data() + base_);
} catch (...) {
  rethrow_located();
}

[[gnu::cold]] bool Machine::rehearse(const Region& region) {
  Tensor* const registers = registers_.data() + base_;
  if (!applies(region, registers)) return false;
  rehearsing_ = true;
  allocate(region, registers);
  for (std::size_t i = 0; i < region.results.size(); ++i) {
    if (region.results[i].kind != RegionResult::Kind::view) continue;
    const auto [kind, index] = region.results[i].from.buffer;
    const bool has_data =
        kind == Buffer::Kind::constant || (kind == Buffer::Kind::input && operands_[index]->data != nullptr);
    if (!has_data) Object::of(pending_[i])->data = nullptr;
  }
  jump(commit(region, registers));
  return true;
}

[[gnu::cold]] void Machine::preallocate(const Region& region) try {
  allocate(region, registers_.data() + base_);
  drop_pending();
} catch (...) {
  rethrow_located();
}

}  // namespace shapevm::vm
