// Finds each value's last use.
#include <algorithm>

#include "compiler/passes/passes.hpp"
#include "compiler/verify/control_flow.hpp"

namespace shapevm::compiler {
namespace {

/// Per block, the registers that it mentions and that are read after it.
std::vector<std::vector<std::uint32_t>> live_after_blocks(const vm::Function& function, const ControlFlow& flow) {
  std::vector<std::vector<BlockUse>> uses(function.register_names.size());
  for (std::uint32_t pc = 0; pc < function.code.size(); ++pc) {
    const std::uint32_t block = flow.block_of(pc);
    const auto use_of = [&](std::uint32_t reg, bool reads) -> BlockUse& {
      if (uses[reg].empty() || uses[reg].back().block != block) uses[reg].push_back({block, reads});
      return uses[reg].back();
    };
    for (const std::uint32_t reg : registers_read(function.code[pc])) use_of(reg, true);
    for (const std::uint32_t reg : function.code[pc].outs) use_of(reg, false).writes = true;
  }
  flow.find_live(uses);
  std::vector<std::vector<std::uint32_t>> live(flow.blocks().size());
  for (std::uint32_t reg = 0; reg < uses.size(); ++reg) {
    for (const BlockUse& use : uses[reg]) {
      if (use.live_after) live[use.block].push_back(reg);
    }
  }
  return live;
}

void mark_function(vm::Function& function) {
  const ControlFlow flow(function.code);
  const std::vector<std::vector<std::uint32_t>> live_after = live_after_blocks(function, flow);
  constexpr std::uint32_t dead = UINT32_MAX;
  // A register is live where this holds the number of the current block, so nothing is cleared between blocks.
  std::vector<std::uint32_t> live_in(function.register_names.size(), dead);
  for (std::uint32_t block = 0; block < live_after.size(); ++block) {
    for (const std::uint32_t reg : live_after[block]) live_in[reg] = block;
    for (std::uint32_t pc = flow.blocks()[block].end; pc-- > flow.blocks()[block].begin;) {
      vm::Instruction& instruction = function.code[pc];
      const std::vector<std::uint32_t> reads = registers_read(instruction);
      const auto release_if_dead = [&](std::uint32_t reg) {
        if (std::exchange(live_in[reg], block) != block) instruction.releases.push_back(reg);
      };
      instruction.releases.clear();
      for (const std::uint32_t reg : reads) release_if_dead(reg);
      for (const std::uint32_t reg : instruction.outs) release_if_dead(reg);
      for (const std::uint32_t reg : instruction.outs) live_in[reg] = dead;
      for (const std::uint32_t reg : reads) live_in[reg] = block;
    }
  }
}

/// Marks the instructions that a jump goes back over.
void mark_loops(std::vector<vm::Instruction>& code) {
  std::uint32_t head = UINT32_MAX;
  for (auto pc = static_cast<std::uint32_t>(code.size()); pc-- > 0;) {
    for (const std::uint32_t next : Successors(code[pc], pc)) head = std::min(head, next);
    code[pc].is_in_loop = head <= pc;
  }
}

}  // namespace

void mark_releases(vm::Executable& executable) {
  for (vm::Function& function : executable.functions) {
    mark_function(function);
    mark_loops(function.code);
  }
  executable.has_releases = true;
}

}  // namespace shapevm::compiler
