// Repeats the instructions that widen a large constant right before each reader. They then share its region, where a
// product or a lookup can take them in. Left where the model has them, they would fill a register with a wide copy.
#include <algorithm>

#include "compiler/passes/passes.hpp"
#include "compiler/verify/control_flow.hpp"

namespace shapevm::compiler {
namespace {

using vm::Opcode;

constexpr std::int64_t large_elements = 2048;
constexpr std::size_t longest_recipe = 32;

bool is_one_of(const vm::Instruction& instruction, std::initializer_list<std::string_view> names) {
  return instruction.op != nullptr && std::find(names.begin(), names.end(), instruction.op->name) != names.end();
}

bool may_describe_weight(const vm::Instruction& instruction) {
  return instruction.opcode == Opcode::move ||
         is_one_of(instruction, {"cast", "dequantize", "unpack_bits", "sub", "mul", "reshape", "flatten", "expand_dims",
                                 "squeeze", "transpose", "strided_slice"});
}

class Sinker {
 public:
  Sinker(const vm::Executable& executable, vm::Function& function)
      : constants_(executable.constants), code_(function.code), registers_(function.register_names.size()) {}

  void run() {
    for (const std::uint32_t input : registers_read(code_[0])) ++registers_[input].writes;
    for (const vm::Instruction& instruction : code_) {
      for (const std::uint32_t reg : instruction.outs) ++registers_[reg].writes;
    }
    for (std::uint32_t pc = 0; pc < code_.size(); ++pc) describe(pc);
    if (std::any_of(registers_.begin(), registers_.end(), [](const Register& reg) { return reg.is_widened; }))
      rewrite();
  }

 private:
  struct Register {
    std::uint32_t writes = 0;
    /// The instructions that compute it from constants alone, ascending. Empty if there are no such few.
    std::vector<std::uint32_t> recipe;
    bool is_narrow = false;  ///< A large constant of few bits, or a view of one.
    bool is_widened = false;
  };

  static void merge(std::vector<std::uint32_t>& recipe, const std::vector<std::uint32_t>& more) {
    recipe.insert(recipe.end(), more.begin(), more.end());
    std::sort(recipe.begin(), recipe.end());
    recipe.erase(std::unique(recipe.begin(), recipe.end()), recipe.end());
  }

  void describe(std::uint32_t pc) {
    const vm::Instruction& instruction = code_[pc];
    const bool is_pure = instruction.opcode == Opcode::move ||
                         (instruction.opcode == Opcode::apply && instruction.op->is_pure() && !instruction.op->measure);
    if (!is_pure || instruction.outs.size() != 1 || registers_[instruction.outs[0]].writes != 1) return;
    Register found{1, {pc}};
    for (const vm::Operand operand : instruction.args) {
      if (operand.kind == vm::Operand::Kind::constant) {
        const Tensor& constant = constants_[operand.index];
        found.is_narrow |=
            !constant.is_sequence() && constant.size() >= large_elements && size_of(constant.dtype()) <= 2;
      } else if (operand.kind == vm::Operand::Kind::reg) {
        const Register& read = registers_[operand.index];
        if (read.recipe.empty()) return;
        merge(found.recipe, read.recipe);
        found.is_narrow |= read.is_narrow;
        found.is_widened |= read.is_widened;
      }
    }
    if (found.recipe.size() > longest_recipe) return;
    if (may_describe_weight(instruction)) {
      found.is_widened |= found.is_narrow && is_one_of(instruction, {"cast", "dequantize", "unpack_bits"});
    } else if (found.is_narrow && !is_one_of(instruction, {"shape", "size"})) {
      return;
    } else {
      found.is_narrow = found.is_widened = false;
    }
    registers_[instruction.outs[0]] = std::move(found);
  }

  void rewrite() {
    std::vector<vm::Instruction> code;
    std::vector<std::uint32_t> moved_to;
    for (std::uint32_t pc = 0; pc < code_.size(); ++pc) {
      const vm::Instruction& instruction = code_[pc];
      moved_to.push_back(static_cast<std::uint32_t>(code.size()));
      if (instruction.outs.size() == 1 && registers_[instruction.outs[0]].is_widened) continue;
      std::vector<std::uint32_t> needed;
      for (const std::uint32_t reg : registers_read(instruction)) {
        if (registers_[reg].is_widened) merge(needed, registers_[reg].recipe);
      }
      // A `measure` has the same operands as the instruction after it.
      if (pc > 0 && code_[pc - 1].opcode == Opcode::measure) needed.clear();
      for (const std::uint32_t source : needed) code.push_back(code_[source]);
      code.push_back(instruction);
    }
    retarget(code, moved_to);
    code_ = std::move(code);
  }

  const std::vector<Tensor>& constants_;
  std::vector<vm::Instruction>& code_;
  std::vector<Register> registers_;
};

}  // namespace

void sink_widening(vm::Executable& executable) {
  for (vm::Function& function : executable.functions) Sinker(executable, function).run();
}

}  // namespace shapevm::compiler
