// Inlining, so that a region can span a call. Callees go first, and one that is left without calls can be inlined.
#include <optional>

#include "compiler/passes/passes.hpp"
#include "compiler/verify/control_flow.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

using vm::Opcode;

/// Roughly what a copy of the function takes, counted in operands.
std::size_t size_of(const vm::Function& function) {
  std::size_t size = 0;
  for (const std::string& name : function.register_names) size += name.size() / 16;
  for (const vm::Instruction& instruction : function.code) {
    size += 2 + instruction.args.size() + instruction.outs.size();
    for (const auto& [name, value] : instruction.attrs.entries) {
      size += value.integers.size() + value.reals.size() + value.text.size() / 16;
    }
  }
  return size;
}

class Inliner {
 public:
  explicit Inliner(vm::Executable& executable) : executable_(executable), bodies_(executable.functions.size()) {
    for (const vm::Function& function : executable.functions) allowance_ += size_of(function);
  }

  void run() {
    for (const std::uint32_t index : callees_first(executable_)) {
      const auto first_call = static_cast<std::uint32_t>(executable_.inlined_calls.size());
      vm::Function& function = executable_.functions[index];
      expand_calls(function);
      if (has(function, Opcode::call) || !has(function, Opcode::ret)) continue;
      const std::size_t longer_names = function.register_names.size() * (name_of(index).size() / 16);
      bodies_[index] = {size_of(function) + longer_names, first_call,
                        static_cast<std::uint32_t>(executable_.inlined_calls.size())};
    }
  }

 private:
  /// A function that can be inlined.
  struct Body {
    std::size_t size;
    std::uint32_t first_call;  ///< Its own part of Executable::inlined_calls.
    std::uint32_t end_call;
  };

  static bool has(const vm::Function& function, Opcode opcode) {
    for (const vm::Instruction& instruction : function.code) {
      if (instruction.opcode == opcode) return true;
    }
    return false;
  }

  const std::string& name_of(std::uint32_t function) const { return executable_.source.functions[function].name; }
  std::uint32_t next_pc() const { return static_cast<std::uint32_t>(code_.size()); }

  void expand_calls(vm::Function& function) {
    if (!has(function, Opcode::call)) return;
    code_.clear();
    moved_to_.assign(function.code.size(), 0);
    for (std::uint32_t pc = 0; pc < function.code.size(); ++pc) {
      moved_to_[pc] = next_pc();
      vm::Instruction& instruction = function.code[pc];
      const std::optional<Body> body = instruction.opcode == Opcode::call ? bodies_[instruction.target] : std::nullopt;
      if (body && body->size <= allowance_) {
        allowance_ -= body->size;
        expand(function, instruction, pc, *body);
      } else {
        code_.push_back(std::move(instruction));
      }
    }
    retarget(code_, moved_to_);
    function.code = std::move(code_);
  }

  void expand(vm::Function& caller, const vm::Instruction& call, std::uint32_t call_pc, const Body& body) {
    const vm::Function& callee = executable_.functions[call.target];
    const auto first_register = static_cast<std::uint32_t>(caller.register_names.size());
    for (const std::string& name : callee.register_names) {
      caller.register_names.push_back(cat({name_of(call.target), ".", name}));
    }
    // The callee's instructions join `moved_to_` behind those that are there, so that one `retarget` serves all.
    const auto first_label = static_cast<std::uint32_t>(moved_to_.size());

    std::vector<vm::Origin>& calls = executable_.inlined_calls;
    const auto this_call = static_cast<std::uint32_t>(calls.size());
    const auto through_this_call = [&](vm::Origin origin) {
      origin.caller = this_call + (origin.caller == vm::Origin::not_inlined ? 0 : 1 + origin.caller - body.first_call);
      return origin;
    };
    calls.push_back(call.origin);
    for (std::uint32_t i = body.first_call; i < body.end_call; ++i) calls.push_back(through_this_call(calls[i]));

    const auto move = [&](vm::Operand from, std::uint32_t to, ops::RegisterType type) {
      code_.push_back(
          {.opcode = Opcode::move, .args = {from}, .outs = {to}, .out_types = {type}, .origin = call.origin});
    };
    const std::vector<bytecode::Input>& inputs = executable_.source.functions[call.target].inputs;
    for (std::uint32_t i = 0; i < inputs.size(); ++i) {
      move(call.args[i], first_register + i, {inputs[i].dtype, inputs[i].kind});
    }
    for (const vm::Instruction& original : callee.code) {
      moved_to_.push_back(next_pc());
      vm::Instruction copy = original;
      copy.origin = through_this_call(copy.origin);
      for (vm::Operand& operand : copy.args) {
        if (operand.kind == vm::Operand::Kind::reg) operand.index += first_register;
      }
      for (std::uint32_t& reg : copy.outs) reg += first_register;
      if (is_jump(copy.opcode)) copy.target += first_label;
      if (copy.opcode == Opcode::branch) copy.otherwise += first_label;
      if (copy.opcode != Opcode::ret) {
        code_.push_back(std::move(copy));
        continue;
      }
      for (std::size_t i = 0; i < call.outs.size(); ++i) move(copy.args[i], call.outs[i], call.out_types[i]);
      if (&original != &callee.code.back()) {
        code_.push_back({.opcode = Opcode::jump, .target = call_pc + 1, .origin = copy.origin});
      }
    }
  }

  vm::Executable& executable_;
  std::vector<std::optional<Body>> bodies_;
  /// What the program may still grow by: at first this much, and its own size.
  std::size_t allowance_ = 30'000;
  std::vector<vm::Instruction> code_;
  std::vector<std::uint32_t> moved_to_;
};

}  // namespace

void inline_calls(vm::Executable& executable) { Inliner(executable).run(); }

}  // namespace shapevm::compiler
