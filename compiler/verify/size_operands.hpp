// Operands such as {"dims": ["beams", -1]}. Each becomes an instruction of its own, just before the one that reads it.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "vm/executable.hpp"

namespace shapevm::compiler {

/// Whether the instruction computes such an operand, or keeps a symbol's value for one.
bool computes_sizes(const vm::Instruction& instruction);

/// Whether the verifier added the instruction to serve the next one that the program wrote.
inline bool is_preparation(const vm::Instruction& instruction) {
  return instruction.opcode == vm::Opcode::measure || computes_sizes(instruction);
}

/// For one function, whose registers have been numbered.
class SizeOperands {
 public:
  /// Gives the register or the constant of that name.
  using Finder = std::function<std::optional<vm::Operand>(std::string_view name)>;

  SizeOperands(const bytecode::Function& source, vm::Function& function, Finder find);

  /// Appends the instruction that computes the operand, and gives its register.
  vm::Operand lower(const bytecode::Operand& operand, vm::Origin origin);
  /// What must run once, right after the function's entry checks.
  const std::vector<vm::Instruction>& prologue() const { return prologue_; }

 private:
  /// Where a name has its value: in the one element of `operand`, or as the size of one of its axes.
  struct Source {
    vm::Operand operand;
    std::int64_t axis = -1;
  };

  Source source_of(const std::string& name, std::uint32_t function);
  Source symbol_source(const std::string& name, Source axis, std::uint32_t function);
  std::uint32_t add_register(std::string name);

  const bytecode::Function& source_;
  vm::Function& function_;
  Finder find_;
  std::unordered_map<std::string_view, Source> symbols_;
  std::unordered_map<std::string, Source> resolved_;
  std::vector<bool> is_reassigned_;  ///< By input.
  std::vector<vm::Instruction> prologue_;
};

}  // namespace shapevm::compiler
