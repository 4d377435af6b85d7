// Runs what a loop does not change on its first trip only.
//
// Nothing leaves its block, so no check fires for a path that is not taken. The invariant instructions move to the
// block's start, behind a flag that every way into the loop clears:
//
//     branch done, rest, first;  first: invariants...; done = true;  rest: the other instructions...
#include <algorithm>
#include <optional>

#include "compiler/passes/passes.hpp"
#include "compiler/verify/control_flow.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

using vm::Opcode;

/// The blocks from a backward jump's target to the jump. Any such range is safe to treat as a loop.
struct Loop {
  std::uint32_t first = 0;
  std::uint32_t last = 0;
  bool holds(std::uint32_t block) const { return block >= first && block <= last; }
};

/// Shortest first, so that inner loops come before those around them.
std::vector<Loop> find_loops(const ControlFlow& flow) {
  std::vector<Loop> loops;
  for (std::uint32_t block = 0; block < flow.blocks().size(); ++block) {
    const std::vector<std::uint32_t>& from = flow.blocks()[block].predecessors;
    if (!from.empty() && from.back() >= block) loops.push_back({block, from.back()});
  }
  std::stable_sort(loops.begin(), loops.end(), [](Loop a, Loop b) { return a.last - a.first < b.last - b.first; });
  return loops;
}

bool is_one_of(const vm::Instruction& instruction, std::initializer_list<std::string_view> names) {
  return instruction.op != nullptr && std::find(names.begin(), names.end(), instruction.op->name) != names.end();
}

bool gives_sizes(const vm::Instruction& instruction) {
  return instruction.opcode == Opcode::shape_func || is_one_of(instruction, {"shape", "size", "broadcast_shapes"});
}

/// Inside a region these are strides. Hoisted, they would be copies.
bool is_view(const vm::Instruction& instruction) {
  return instruction.opcode == Opcode::move ||
         is_one_of(instruction, {"reshape", "flatten", "expand_dims", "squeeze", "transpose", "move_axis", "split",
                                 "strided_slice", "broadcast_to", "broadcast_like", "broadcast_tensors"});
}

class Hoister {
 public:
  Hoister(vm::Executable& executable, vm::Function& function)
      : executable_(executable),
        function_(function),
        code_(function.code),
        flow_(code_),
        registers_(function.register_names.size()),
        hoisted_(code_.size()),
        plans_(flow_.blocks().size()) {}

  void run() {
    const std::vector<Loop> loops = find_loops(flow_);
    if (loops.empty()) return;
    describe_registers();
    // Loops that nest very deeply are left alone once the work is no longer linear.
    std::size_t allowance = 16 * code_.size();
    for (const Loop loop : loops) {
      const std::size_t length = flow_.blocks()[loop.last].end - flow_.blocks()[loop.first].begin;
      if (length > allowance) break;
      allowance -= length;
      plan(loop);
    }
    if (function_.register_names.size() > registers_.size()) rewrite();
  }

 private:
  struct Register {
    std::uint32_t writes = 0;
    /// Holds sizes or follows from constants alone, so that a region works it out with no kernel.
    bool is_symbolic = false;
    std::uint32_t varies_in = 0;  ///< The number of the loop being planned, if that may change the register.
    std::uint32_t needed_in = 0;  ///< One more than the block whose hoisted instructions last read it.
  };

  struct BlockPlan {
    bool planned = false;
    std::optional<std::uint32_t> flag;
    std::vector<std::uint32_t> clears;  ///< The flags of the loops that it enters.
  };

  bool is_symbolic(const vm::Instruction& instruction) const {
    if (gives_sizes(instruction)) return true;
    const std::vector<std::uint32_t> reads = registers_read(instruction);
    for (const ops::RegisterType type : instruction.out_types) {
      if (is_float(type.dtype) && !reads.empty()) return false;
    }
    return std::all_of(reads.begin(), reads.end(), [&](std::uint32_t reg) { return registers_[reg].is_symbolic; });
  }

  void describe_registers() {
    for (const std::uint32_t input : registers_read(code_[0])) ++registers_[input].writes;
    for (const vm::Instruction& instruction : code_) {
      for (const std::uint32_t reg : instruction.outs) ++registers_[reg].writes;
    }
    for (const vm::Instruction& instruction : code_) {
      if (!is_movable(instruction) || !is_symbolic(instruction)) continue;
      for (const std::uint32_t reg : instruction.outs) registers_[reg].is_symbolic = true;
    }
  }

  /// The only write to a register comes before every read of it, so it can move up or be skipped on later trips.
  bool is_movable(const vm::Instruction& instruction) const {
    const bool is_pure = instruction.op != nullptr ? instruction.op->is_pure() && instruction.opcode != Opcode::direct
                                                   : instruction.opcode == Opcode::move;
    return is_pure && std::all_of(instruction.outs.begin(), instruction.outs.end(),
                                  [&](std::uint32_t reg) { return registers_[reg].writes == 1; });
  }

  void plan(Loop loop) {
    const std::vector<BasicBlock>& blocks = flow_.blocks();
    std::vector<std::uint32_t> outside;
    std::optional<std::uint32_t> entry;
    for (std::uint32_t block = loop.first; block <= loop.last; ++block) {
      for (const std::uint32_t from : blocks[block].predecessors) {
        if (loop.holds(from)) continue;
        // With two entries, a value from an earlier visit to the loop could reach an instruction taken for invariant.
        if (entry.value_or(block) != block) return;
        entry = block;
        outside.push_back(from);
      }
    }
    constexpr std::size_t most_ways_in = 8;  // Each gets a copy of the code that clears the flags.
    if (outside.size() > most_ways_in) return;

    ++loop_number_;
    for (std::uint32_t pc = blocks[loop.first].begin; pc < blocks[loop.last].end; ++pc) {
      for (const std::uint32_t reg : code_[pc].outs) registers_[reg].varies_in = loop_number_;
    }
    for (std::uint32_t block = loop.first; block <= loop.last; ++block) {
      if (std::exchange(plans_[block].planned, true) || !choose_instructions(block)) continue;
      const auto flag = static_cast<std::uint32_t>(function_.register_names.size());
      function_.register_names.push_back(cat({"%hoisted", block}));
      plans_[block].flag = flag;
      for (const std::uint32_t from : outside) plans_[from].clears.push_back(flag);
    }
  }

  /// Marks the block's invariant instructions that run a kernel, and those that they need. False if there are none.
  bool choose_instructions(std::uint32_t block) {
    std::vector<std::uint32_t> invariant;
    for (std::uint32_t pc = flow_.blocks()[block].begin; pc < flow_.blocks()[block].end; ++pc) {
      // A `measure` stays with the instruction that follows it.
      if (!is_movable(code_[pc]) || (code_[pc].opcode == Opcode::measure && !is_movable(code_[pc + 1]))) continue;
      const std::vector<std::uint32_t> reads = registers_read(code_[pc]);
      const auto varies = [&](std::uint32_t reg) { return registers_[reg].varies_in == loop_number_; };
      if (std::any_of(reads.begin(), reads.end(), varies)) continue;
      invariant.push_back(pc);
      for (const std::uint32_t reg : code_[pc].outs) registers_[reg].varies_in = 0;
    }
    bool any = false;
    for (auto pc = invariant.rbegin(); pc != invariant.rend(); ++pc) {
      const vm::Instruction& instruction = code_[*pc];
      const bool needed = std::any_of(instruction.outs.begin(), instruction.outs.end(),
                                      [&](std::uint32_t reg) { return registers_[reg].needed_in == block + 1; });
      const bool costs = instruction.opcode == Opcode::apply && !is_view(instruction) && !is_symbolic(instruction);
      if (!needed && !costs) continue;
      hoisted_[*pc] = any = true;
      for (const std::uint32_t reg : registers_read(instruction)) registers_[reg].needed_in = block + 1;
    }
    return any;
  }

  void rewrite() {
    const auto truth = static_cast<std::uint32_t>(executable_.constants.size());
    for (const bool value : {false, true}) executable_.constants.push_back(Tensor::copy_of(DType::boolean, {}, &value));
    std::vector<vm::Instruction> code;
    std::vector<std::uint32_t> moved_to(code_.size());
    const auto next_pc = [&] { return static_cast<std::uint32_t>(code.size()); };
    const auto set = [&](std::uint32_t flag, bool value, vm::Origin origin) {
      code.push_back({.opcode = Opcode::move,
                      .args = {{vm::Operand::Kind::constant, truth + (value ? 1 : 0)}},
                      .outs = {flag},
                      .out_types = {{DType::boolean}},
                      .origin = origin});
    };
    for (std::uint32_t block = 0; block < plans_.size(); ++block) {
      const std::uint32_t begin = flow_.blocks()[block].begin;
      const std::uint32_t end = flow_.blocks()[block].end;
      const BlockPlan& plan = plans_[block];
      const vm::Origin last_origin = code_[end - 1].origin;
      const std::uint32_t body_end = is_jump(code_[end - 1].opcode) ? end - 1 : end;
      moved_to[begin] = next_pc();
      if (plan.flag) {
        const auto label = static_cast<std::uint32_t>(moved_to.size());
        code.push_back({.opcode = Opcode::branch,
                        .args = {{vm::Operand::Kind::reg, *plan.flag}},
                        .target = label + 1,
                        .otherwise = label,
                        .origin = code_[begin].origin});
        moved_to.push_back(next_pc());
        for (std::uint32_t pc = begin; pc < body_end; ++pc) {
          if (hoisted_[pc]) code.push_back(std::move(code_[pc]));
        }
        set(*plan.flag, true, code.back().origin);
        moved_to.push_back(next_pc());
      }
      for (std::uint32_t pc = begin; pc < body_end; ++pc) {
        if (!hoisted_[pc]) code.push_back(std::move(code_[pc]));
      }
      for (const std::uint32_t flag : plan.clears) set(flag, false, last_origin);
      if (body_end < end) code.push_back(std::move(code_[body_end]));
    }
    retarget(code, moved_to);
    code_ = std::move(code);
  }

  vm::Executable& executable_;
  vm::Function& function_;
  std::vector<vm::Instruction>& code_;
  const ControlFlow flow_;
  std::vector<Register> registers_;
  std::vector<bool> hoisted_;
  std::vector<BlockPlan> plans_;
  std::uint32_t loop_number_ = 0;
};

}  // namespace

void hoist_invariants(vm::Executable& executable) {
  for (vm::Function& function : executable.functions) Hoister(executable, function).run();
}

}  // namespace shapevm::compiler
