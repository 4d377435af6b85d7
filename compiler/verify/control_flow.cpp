#include "compiler/verify/control_flow.hpp"

#include <algorithm>
#include <queue>

#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::compiler {
namespace {

/// Steps of one function's liveness analysis. It takes some 100,000 registers that are live across as many branches.
constexpr std::size_t liveness_steps = 100'000'000;

/// Every node, in the order in which depth-first searches from node 0 upward finish with it.
std::vector<std::uint32_t> postorder(std::vector<std::vector<std::uint32_t>> edges) {
  std::vector<std::uint32_t> order;
  std::vector<std::uint32_t> path;
  std::vector<bool> seen(edges.size());
  const auto visit = [&](std::uint32_t node) {
    if (!seen[node]) path.push_back(node);
    seen[node] = true;
  };
  for (std::uint32_t root = 0; root < edges.size(); ++root) {
    for (visit(root); !path.empty();) {
      std::vector<std::uint32_t>& remaining = edges[path.back()];
      if (remaining.empty()) {
        order.push_back(path.back());
        path.pop_back();
      } else {
        visit(remaining.back());
        remaining.pop_back();
      }
    }
  }
  return order;
}

}  // namespace

Successors::Successors(const vm::Instruction& instruction, std::uint32_t pc)
    : targets_{is_jump(instruction.opcode) ? instruction.target : pc + 1, instruction.otherwise} {
  if (instruction.opcode == vm::Opcode::ret) count_ = 0;
  if (instruction.opcode == vm::Opcode::branch && targets_[0] != targets_[1]) count_ = 2;
}

std::vector<std::uint32_t> registers_read(const vm::Instruction& instruction) {
  std::vector<std::uint32_t> registers;
  for (const vm::Operand& operand : instruction.args) {
    if (operand.kind == vm::Operand::Kind::reg) registers.push_back(operand.index);
  }
  if (instruction.opcode == vm::Opcode::kernel) {
    registers.insert(registers.end(), instruction.outs.begin(), instruction.outs.end());
  }
  return registers;
}

void retarget(std::span<vm::Instruction> code, std::span<const std::uint32_t> moved_to) {
  for (vm::Instruction& instruction : code) instruction.is_jump_target = false;
  const auto update = [&](std::uint32_t& target) {
    target = moved_to[target];
    code[target].is_jump_target = true;
  };
  for (vm::Instruction& instruction : code) {
    if (is_jump(instruction.opcode)) update(instruction.target);
    if (instruction.opcode == vm::Opcode::branch) update(instruction.otherwise);
  }
}

std::vector<std::uint32_t> callees_first(const vm::Executable& executable) {
  std::vector<std::vector<std::uint32_t>> callees;
  for (const vm::Function& function : executable.functions) {
    callees.emplace_back();
    for (const vm::Instruction& instruction : function.code) {
      if (instruction.opcode == vm::Opcode::call) callees.back().push_back(instruction.target);
    }
  }
  return postorder(std::move(callees));
}

ControlFlow::ControlFlow(std::span<const vm::Instruction> code) {
  bool ended = true;
  for (std::uint32_t pc = 0; pc < code.size(); ++pc) {
    if (ended || code[pc].is_jump_target) blocks_.push_back({pc});
    blocks_.back().end = pc + 1;
    block_of_.push_back(static_cast<std::uint32_t>(blocks_.size() - 1));
    ended = is_jump(code[pc].opcode) || code[pc].opcode == vm::Opcode::ret;
  }
  std::vector<std::vector<std::uint32_t>> edges(blocks_.size());
  for (std::uint32_t block = 0; block < blocks_.size(); ++block) {
    const std::uint32_t last = blocks_[block].end - 1;
    for (const std::uint32_t pc : Successors(code[last], last)) {
      edges[block].push_back(block_of_[pc]);
      blocks_[block_of_[pc]].predecessors.push_back(block);
    }
  }
  backward_order_ = postorder(std::move(edges));
}

void ControlFlow::find_live(std::span<std::vector<BlockUse>> variables) const {
  /// One bit per variable of the batch.
  struct State {
    std::size_t batch = 0;
    std::uint64_t written = 0;
    std::uint64_t live_before = 0;
    std::uint64_t live_after = 0;
    bool queued = false;
  };
  std::vector<State> states(blocks_.size());
  std::vector<std::uint32_t> turn(blocks_.size());
  for (std::uint32_t i = 0; i < turn.size(); ++i) turn[backward_order_[i]] = i;
  std::priority_queue<std::uint32_t, std::vector<std::uint32_t>, std::greater<>> turns;

  std::size_t batch = 0;
  const auto state_of = [&](std::uint32_t block) -> State& {
    if (states[block].batch != batch) states[block] = {batch};
    return states[block];
  };
  const auto make_live = [&](std::uint32_t block, std::uint64_t bits) {
    State& state = state_of(block);
    if ((bits & ~state.live_before) == 0) return;
    state.live_before |= bits;
    if (!std::exchange(state.queued, true)) turns.push(turn[block]);
  };

  std::vector<std::span<BlockUse>> crossing;
  for (std::vector<BlockUse>& uses : variables) {
    if (std::any_of(uses.begin(), uses.end(), [](const BlockUse& use) { return use.reads; }))
      crossing.emplace_back(uses);
  }
  std::size_t steps = 0;
  for (; batch < crossing.size(); batch += 64) {
    const std::size_t count = std::min<std::size_t>(64, crossing.size() - batch);
    for (std::size_t bit = 0; bit < count; ++bit) {
      for (const BlockUse& use : crossing[batch + bit]) {
        if (use.writes) state_of(use.block).written |= std::uint64_t{1} << bit;
        if (use.reads) make_live(use.block, std::uint64_t{1} << bit);
      }
    }
    while (!turns.empty()) {
      const std::uint32_t block = backward_order_[turns.top()];
      turns.pop();
      states[block].queued = false;
      for (const std::uint32_t predecessor : blocks_[block].predecessors) {
        State& state = state_of(predecessor);
        state.live_after |= states[block].live_before;
        make_live(predecessor, state.live_after & ~state.written);
      }
      steps += blocks_[block].predecessors.size();
      if (steps > liveness_steps) {
        throw Error(ErrorCode::limit,
                    cat({"too many registers are live across too many branches: following them passes "
                         "the limit of ",
                         liveness_steps, " steps"}));
      }
    }
    for (std::size_t bit = 0; bit < count; ++bit) {
      for (BlockUse& use : crossing[batch + bit]) use.live_after = ((state_of(use.block).live_after >> bit) & 1U) != 0;
    }
  }
}

}  // namespace shapevm::compiler
