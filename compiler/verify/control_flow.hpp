// Basic blocks, liveness and the call graph: what the verifier and the passes know of a program's paths.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "vm/executable.hpp"

namespace shapevm::compiler {

/// Where control may go after the instruction at `pc`.
class Successors {
 public:
  Successors(const vm::Instruction& instruction, std::uint32_t pc);
  const std::uint32_t* begin() const { return targets_; }
  const std::uint32_t* end() const { return targets_ + count_; }

 private:
  std::uint32_t targets_[2];
  int count_ = 1;
};

constexpr bool is_jump(vm::Opcode opcode) { return opcode == vm::Opcode::jump || opcode == vm::Opcode::branch; }

/// The registers that an instruction reads: those among its args, then the outs of a `kernel`.
std::vector<std::uint32_t> registers_read(const vm::Instruction& instruction);

/// For code that was rearranged: turns each jump's old targets into `moved_to[target]`, and sets `is_jump_target`.
void retarget(std::span<vm::Instruction> code, std::span<const std::uint32_t> moved_to);

/// The functions' indices, each after the functions that it calls, as far as recursion allows.
std::vector<std::uint32_t> callees_first(const vm::Executable& executable);

struct BasicBlock {
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
  std::vector<std::uint32_t> predecessors;
};

/// What one block does with one variable.
struct BlockUse {
  std::uint32_t block = 0;
  bool reads = false;  ///< Before it writes.
  bool writes = false;
  bool live_after = false;  ///< Some path from the block's end reads the variable before writing it.
};

/// The blocks of one function, in the order of its code.
class ControlFlow {
 public:
  explicit ControlFlow(std::span<const vm::Instruction> code);

  const std::vector<BasicBlock>& blocks() const { return blocks_; }
  std::uint32_t block_of(std::uint32_t pc) const { return block_of_[pc]; }

  /// Sets `live_after` in each variable's uses. It follows 64 variables at once, and only through the blocks where one
  /// of them is live.
  void find_live(std::span<std::vector<BlockUse>> variables) const;

 private:
  std::vector<BasicBlock> blocks_;
  std::vector<std::uint32_t> block_of_;
  std::vector<std::uint32_t> backward_order_;  ///< The blocks, with successors first except around loops.
};

}  // namespace shapevm::compiler
