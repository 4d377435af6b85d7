// The instructions that the machine runs itself, outside any region.
#include <algorithm>

#include "core/text.hpp"
#include "vm/machine.hpp"
#include "vm/memory/heap_source.hpp"

namespace shapevm::vm {
namespace {

/// In all frames together. Deep recursion of a large function would otherwise take memory that no limit counts.
constexpr std::size_t most_registers = 10'000'000;

}  // namespace

Tensor Machine::read(const Operand& operand, const Tensor* registers) {
  if (operand.kind == Operand::Kind::reg) return Heap::share(registers[operand.index]);
  return operand.kind == Operand::Kind::constant ? heap_.lend(executable_.constants[operand.index]) : Tensor();
}

void Machine::release(const Instruction& instruction, Tensor* registers) noexcept {
  for (const std::uint32_t reg : instruction.releases) heap_.drop(registers[reg]);
}

void Machine::run_move(const Instruction& instruction, Tensor* registers) {
  Tensor value = read(instruction.args[0], registers);
  heap_.drop(registers[instruction.outs[0]]);
  registers[instruction.outs[0]] = std::move(value);
  release(instruction, registers);
}

bool Machine::run_branch(const Instruction& instruction, Tensor* registers) {
  const Operand operand = instruction.args[0];
  const Tensor& condition =
      operand.kind == Operand::Kind::reg ? registers[operand.index] : executable_.constants[operand.index];
  const Object* object = Object::of(condition);
  if (object->rank != 0 && condition.size() != 1) [[unlikely]] {
    const std::string summary = cat({"the condition of a branch must have one element, not ", condition.size()});
    throw located(Error(ErrorCode::shape, summary), stack_.back().pc, true);
  }
  const bool taken = *static_cast<const std::uint8_t*>(object->data) != 0;
  release(instruction, registers);
  return taken;
}

void Machine::run_direct(const Instruction& instruction, Tensor* registers) {
  const std::size_t count = instruction.args.size();
  reserve_pending(count);
  for (std::size_t i = 0; i < count; ++i) {
    pending_[i] = read(instruction.args[i], registers);
    heap_.make_dense(pending_[i]);
    supervisor_.rethrow_if_stopped();
  }
  // A sequence's list of handles is not in the heap, and doubles when it is full.
  const std::size_t items = count > 0 && pending_[0] ? pending_[0].items().size() : 0;
  if (items >= 1024 && std::has_single_bit(items) && !instruction.out_types[0].is_tensor()) {
    heap_.require_room(2 * items * sizeof(Tensor));
  }
  // With its register emptied, a sequence that is not needed again can grow in place.
  Tensor& out = registers[instruction.outs[0]];
  for (const Operand& arg : instruction.args) {
    if (arg.kind != Operand::Kind::reg) continue;
    if (arg.index == instruction.outs[0] || std::ranges::count(instruction.releases, arg.index) > 0) {
      heap_.drop(registers[arg.index]);
    }
  }
  const auto restore = [&] {
    for (std::size_t i = 0; i < count; ++i) {
      if (instruction.args[i].kind == Operand::Kind::reg) registers[instruction.args[i].index] = pending_[i];
    }
  };

  const Observer::Time start = observer_ != nullptr ? Governor::Clock::now() : Observer::Time();
  try {
    HeapSource source(heap_);
    Tensor result = instruction.op->direct({pending_.data(), count}, instruction.attrs);
    supervisor_.rethrow_if_stopped();
    if (result.dtype() == DType::string && !result.is_sequence()) kept_strings_.keep(result);
    out = std::move(result);
  } catch (const Error& error) {
    restore();
    supervisor_.rethrow_if_stopped();
    throw located(error, stack_.back().pc, true);
  } catch (...) {
    restore();
    throw;
  }
  ++stats_.kernel_calls;
  stats_.peak_bytes = std::max<std::uint64_t>(stats_.peak_bytes, heap_.live());
  // It may have copied any amount, and bytes are a fair stand-in for cycles.
  governor_.cycles -= static_cast<std::int64_t>(out.bytes() + out.items().size());
  if (governor_.cycles <= 0 && !stepping_) governor_.grant(0);
  for (std::size_t i = 0; i < count; ++i) heap_.drop(pending_[i]);
  release(instruction, registers);
  // A debugger's history holds tensors that no register does.
  if (instruction.out_types[0].dtype == DType::string && !stepping_) kept_strings_.collect({registers_.data(), top_});
  if (observer_ != nullptr) observer_->direct_ran(stack_.back(), start, Governor::Clock::now());
}

void Machine::run_call(const Instruction& instruction) {
  if (stack_.size() >= limits::call_depth) {
    throw Error(ErrorCode::limit, cat({"the call depth is above the limit of ", limits::call_depth}));
  }
  if (top_ + executable_.functions[instruction.target].register_names.size() > most_registers) {
    throw Error(ErrorCode::limit, cat({"the calls in progress are above the limit of ", most_registers, " registers"}));
  }
  const std::size_t count = instruction.args.size();
  const std::size_t caller = base_;
  reserve_pending(count);
  for (std::size_t i = 0; i < count; ++i) pending_[i] = read(instruction.args[i], registers_.data() + caller);
  push_frame({instruction.target, 0});
  std::move(pending_.data(), pending_.data() + count, registers_.data() + base_);
  release(instruction, registers_.data() + caller);
}

void Machine::run_return(const Instruction& instruction) {
  const std::size_t count = instruction.args.size();
  reserve_pending(count);
  for (std::size_t i = 0; i < count; ++i) pending_[i] = read(instruction.args[i], registers_.data() + base_);
  pop_frame();
  const Instruction& call = current();
  Tensor* registers = registers_.data() + base_;
  for (std::size_t i = 0; i < count; ++i) {
    heap_.drop(registers[call.outs[i]]);
    registers[call.outs[i]] = std::move(pending_[i]);
  }
  release(call, registers);
  ++stack_.back().pc;
}

}  // namespace shapevm::vm
