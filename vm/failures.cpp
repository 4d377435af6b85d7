// Gives a place in the program to the errors that the compiler does not explain.
#include <algorithm>
#include <new>

#include "core/text.hpp"
#include "vm/machine.hpp"

namespace shapevm::vm {

RunState Machine::run_state() noexcept { return {stack_, {registers_.data() + base_, top_ - base_}, entry_inputs_}; }

Error Machine::located(const Error& error, std::uint32_t pc, bool with_operands) {
  ErrorDetails details = error.details();
  for (std::size_t frame = stack_.size(); frame-- > 0;) {
    const Site site{stack_[frame].function, frame + 1 == stack_.size() ? pc : stack_[frame].pc};
    for (Location& location : locations_of(executable_, site)) details.stack.push_back(std::move(location));
  }
  if (with_operands && details.operands.empty()) {
    const Function& function = executable_.functions[stack_.back().function];
    for (const Operand& arg : function.code[pc].args) {
      if (arg.kind != Operand::Kind::reg) continue;
      const Tensor& value = registers_[base_ + arg.index];
      if (!value || value.is_sequence()) continue;
      const Tensor::Shape shape = value.shape();
      details.operands.push_back({function.register_names[arg.index], value.dtype(), {shape.begin(), shape.end()}});
    }
  }
  return {error.code(), error.summary(), std::move(details)};
}

void Machine::rethrow_located() {
  drop_pending();
  try {
    throw;
  } catch (const Error& error) {
    if (!error.details().stack.empty()) throw;
    throw located(error, stack_.back().pc);
  } catch (const std::bad_alloc&) {
    throw located(Error(ErrorCode::out_of_memory, "out of memory"), stack_.back().pc);
  }
}

void Machine::fail_allocation(const Error& error, const Region& region, const RegionResult* result) {
  const std::vector<Instruction>& code = executable_.functions[stack_.back().function].code;
  std::uint32_t pc = region.begin;
  std::string purpose = "intermediate results";
  if (result != nullptr) {
    for (std::uint32_t i = region.begin; i < region.end; ++i) {
      if (std::ranges::count(code[i].outs, result->reg) > 0) pc = i;
    }
    purpose = cat({result->dtype, Tensor::Shape(slots_.data() + result->shape_slot, result->rank)});
  } else {
    // The kernel that moves the most bytes is the likeliest cause.
    std::int64_t most = -1;
    for (const Step& step : region.steps) {
      if (step.sources.empty() || slots_[step.bytes_slot] <= most) continue;
      most = slots_[step.bytes_slot];
      pc = step.sources.front();
    }
  }
  throw located(Error(error.code(), cat({error.summary(), " (for ", purpose, ")"})), pc);
}

}  // namespace shapevm::vm
