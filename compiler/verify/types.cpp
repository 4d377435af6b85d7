// The verifier's second step: dtypes.
//
// A function's inputs are declared, so its result types do not depend on its caller. They are those at the first `ret`
// that a walk reaches. A walk stops at a call whose results are not known yet, and is repeated once they are. That
// types recursion from its base case, and what is never passed is a call that never returns.
#include <algorithm>
#include <deque>
#include <optional>
#include <unordered_map>

#include "compiler/verify/control_flow.hpp"
#include "compiler/verify/size_operands.hpp"
#include "compiler/verify/steps.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

using ops::RegisterType;
using vm::Opcode;
using Types = std::vector<RegisterType>;
using OptionalTypes = std::vector<std::optional<RegisterType>>;

/// Instructions walked in all, which only a web of mutual recursion brings near.
constexpr std::size_t walk_steps = 10 * limits::instructions;

class TypeAssigner {
 public:
  explicit TypeAssigner(vm::Executable& executable) : executable_(executable), states_(executable.functions.size()) {}

  std::vector<ReadTypes> run() {
    for (const std::uint32_t function : callees_first(executable_)) enqueue(function);
    for (; !queue_.empty(); queue_.pop_front()) {
      states_[queue_.front()].queued = false;
      walk(queue_.front());
    }
    std::vector<ReadTypes> assumed;
    for (std::uint32_t function = 0; function < states_.size(); ++function) assumed.push_back(finish(function));
    return assumed;
  }

 private:
  struct FunctionState {
    std::optional<Types> results;
    std::vector<std::uint32_t> waiting;  ///< Callers whose walks stopped for want of `results`.
    bool queued = false;
    std::vector<bool> reached;
    ReadTypes reads;
  };

  void enqueue(std::uint32_t function) {
    if (!std::exchange(states_[function].queued, true)) queue_.push_back(function);
  }

  bool is_stuck(const vm::Instruction& instruction) const {
    return instruction.opcode == Opcode::call && !states_[instruction.target].results;
  }

  /// Depth first, so that `registers_` always holds the types along one real path from the entry.
  void walk(std::uint32_t index) {
    vm::Function& function = executable_.functions[index];
    FunctionState& state = states_[index];
    steps_ += function.code.size();
    if (steps_ > walk_steps) {
      throw Error(ErrorCode::limit, cat({"typing the program's recursion passes the limit of ", walk_steps, " steps"}));
    }
    state.reached.assign(function.code.size(), false);
    state.reads.assign(function.code.size(), {});
    registers_.clear();
    for (const bytecode::Input& input : executable_.source.functions[index].inputs) {
      registers_.emplace_back(RegisterType{input.dtype, input.kind});
    }
    registers_.resize(function.register_names.size());

    std::vector<std::pair<std::uint32_t, std::optional<RegisterType>>> overwritten;
    std::vector<std::pair<std::uint32_t, std::size_t>> pending = {
        {0, 0}};  // A pc, and the size of `overwritten` there.
    while (!pending.empty()) {
      const auto [pc, kept] = pending.back();
      pending.pop_back();
      if (state.reached[pc]) continue;
      state.reached[pc] = true;
      for (; overwritten.size() > kept; overwritten.pop_back()) {
        registers_[overwritten.back().first] = overwritten.back().second;
      }
      vm::Instruction& instruction = function.code[pc];
      try {
        for (const std::uint32_t reg : registers_read(instruction)) {
          if (!registers_[reg])
            refuse(cat({"some path reads ", quote(function.register_names[reg]), " before it is set"}));
          state.reads[pc].push_back(*registers_[reg]);
        }
        instruction.out_types = type_instruction(instruction);
      } catch (const Error& error) {
        throw located(executable_, instruction.origin, error);
      }
      if (is_stuck(instruction)) {
        states_[instruction.target].waiting.push_back(index);
        continue;
      }
      for (std::size_t i = 0; i < instruction.outs.size(); ++i) {
        const std::uint32_t reg = instruction.outs[i];
        overwritten.emplace_back(reg, std::exchange(registers_[reg], instruction.out_types[i]));
      }
      for (const std::uint32_t next : Successors(instruction, pc)) pending.emplace_back(next, overwritten.size());
    }
  }

  /// Gives the types of the outs.
  Types type_instruction(vm::Instruction& instruction) {
    if (instruction.opcode == Opcode::enter || instruction.opcode == Opcode::jump) return {};
    const OptionalTypes types = operand_types(instruction);
    const auto require = [&](std::size_t position, RegisterType wanted, std::string_view what) {
      if (types[position] == wanted) return;
      refuse(cat({what, " must be ", type_text(wanted), ", not ", type_text(*types[position])}));
    };
    switch (instruction.opcode) {
      case Opcode::move:
        return {*types[0]};
      case Opcode::branch:
        require(0, {DType::boolean}, "the condition of a branch");
        return {};
      case Opcode::alloc:
        require(0, {DType::int64}, "the shape for 'alloc'");
        return {{instruction.dtype}};
      case Opcode::call: {
        const bytecode::Function& callee = executable_.source.functions[instruction.target];
        for (std::size_t i = 0; i < types.size(); ++i) {
          const bytecode::Input& input = callee.inputs[i];
          require(i, {input.dtype, input.kind}, cat({"input ", quote(input.name), " of ", quote(callee.name)}));
        }
        return states_[instruction.target].results.value_or(Types(instruction.outs.size()));
      }
      case Opcode::ret:
        record_results(instruction.origin.function, types);
        return {};
      default:
        return type_operator(instruction, types);
    }
  }

  Types type_operator(const vm::Instruction& instruction, const OptionalTypes& types) const {
    const std::size_t count = instruction.outs.size();
    Types results = ops::result_types(*instruction.op, types, instruction.attrs, count);
    if (instruction.opcode == Opcode::shape_func) results.assign(count, {DType::int64});
    for (std::size_t i = 0; instruction.opcode == Opcode::kernel && i < count; ++i) {
      const RegisterType allocated = *registers_[instruction.outs[i]];
      if (allocated == results[i]) continue;
      const std::string& name = executable_.functions[instruction.origin.function].register_names[instruction.outs[i]];
      refuse(cat({"the kernel of ", quote(instruction.op->name), " writes ", type_text(results[i]), ", but its output ",
                  quote(name), " is ", type_text(allocated)}));
    }
    return results;
  }

  void record_results(std::uint32_t function, const OptionalTypes& types) {
    FunctionState& state = states_[function];
    if (!state.results) {
      state.results.emplace();
      for (const std::optional<RegisterType>& type : types) state.results->push_back(*type);
      for (const std::uint32_t caller : state.waiting) enqueue(caller);
    }
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (types[i] == (*state.results)[i]) continue;
      refuse(cat({"output ", quote(executable_.source.functions[function].outputs[i]), " is ", type_text(*types[i]),
                  " here, but ", type_text((*state.results)[i]), " at another return"}));
    }
  }

  /// Also gives each literal its dtype and its constant.
  OptionalTypes operand_types(vm::Instruction& instruction) {
    std::span<const bytecode::Operand> written;
    if (instruction.opcode != Opcode::ret && !computes_sizes(instruction)) {
      written = executable_.source.functions[instruction.origin.function].code[instruction.origin.position].args;
    }
    OptionalTypes types(instruction.args.size());
    std::vector<std::size_t> literals;
    for (std::size_t i = 0; i < types.size(); ++i) {
      const auto [kind, index] = instruction.args[i];
      if (i < written.size() && written[i].kind == bytecode::Operand::Kind::literal) {
        literals.push_back(i);
      } else if (kind != vm::Operand::Kind::omitted) {
        types[i] =
            kind == vm::Operand::Kind::reg ? registers_[index] : RegisterType{executable_.constants[index].dtype()};
      }
    }
    // Where literals must match one another, the widest kind decides: add(1, 0.5) is float32.
    for (const DType natural : {DType::float32, DType::int64, DType::boolean}) {
      for (const std::size_t i : literals) {
        if (types[i] || written[i].literal.natural_dtype() != natural) continue;
        types[i] = {literal_dtype(instruction, types, i, natural)};
        instruction.args[i].index = constant_for(written[i].literal.to_tensor(types[i]->dtype));
      }
    }
    return types;
  }

  DType literal_dtype(const vm::Instruction& instruction, const OptionalTypes& types, std::size_t position,
                      DType natural) const {
    if (instruction.op != nullptr) return ops::literal_dtype(*instruction.op, types, position, natural);
    if (instruction.opcode == Opcode::call)
      return executable_.source.functions[instruction.target].inputs[position].dtype;
    if (instruction.opcode == Opcode::branch) return DType::boolean;
    return instruction.opcode == Opcode::alloc ? DType::int64 : natural;
  }

  std::uint32_t constant_for(Tensor value) {
    std::string key = cat({value.dtype(), value.shape()});
    key.append(static_cast<const char*>(value.data()), value.bytes());
    const auto [entry, is_new] = literals_.emplace(std::move(key), executable_.constants.size());
    if (is_new) executable_.constants.push_back(std::move(value));
    return entry->second;
  }

  /// Leaves the function with the code that was reached.
  ReadTypes finish(std::uint32_t index) {
    vm::Function& function = executable_.functions[index];
    FunctionState& state = states_[index];
    std::vector<vm::Instruction> code;
    code.reserve(function.code.size());
    ReadTypes reads;
    std::vector<std::uint32_t> moved_to(function.code.size());
    for (std::uint32_t pc = 0; pc < function.code.size(); ++pc) {
      if (!state.reached[pc]) continue;
      moved_to[pc] = static_cast<std::uint32_t>(code.size());
      vm::Instruction& instruction = function.code[pc];
      if (instruction.op != nullptr && instruction.op->measure) {
        code.push_back(measure_for(instruction, function));
        reads.push_back(state.reads[pc]);
        reads.back().resize(registers_read(code.back()).size());
        state.reads[pc].insert(state.reads[pc].begin() + std::ssize(reads.back()), RegisterType{DType::int64});
      }
      code.push_back(std::move(instruction));
      reads.push_back(std::move(state.reads[pc]));
      if (is_stuck(code.back())) {
        // The call never returns, so this jump to itself only keeps its block from running into the next.
        code.push_back({.opcode = Opcode::jump,
                        .target = static_cast<std::uint32_t>(moved_to.size()),
                        .origin = code.back().origin});
        reads.emplace_back();
        moved_to.push_back(static_cast<std::uint32_t>(code.size() - 1));
      }
    }
    retarget(code, moved_to);
    function.code = std::move(code);
    return reads;
  }

  /// Gives `instruction` a new register as its last operand, and returns the instruction that sets it.
  static vm::Instruction measure_for(vm::Instruction& instruction, vm::Function& function) {
    const auto reg = static_cast<std::uint32_t>(function.register_names.size());
    function.register_names.push_back(cat({"%measure", instruction.origin.position}));
    vm::Instruction measure = instruction;
    measure.opcode = Opcode::measure;
    measure.outs = {reg};
    measure.out_types = {{DType::int64}};
    instruction.args.push_back({vm::Operand::Kind::reg, reg});
    return measure;
  }

  vm::Executable& executable_;
  std::vector<FunctionState> states_;
  std::deque<std::uint32_t> queue_;
  OptionalTypes registers_;
  std::unordered_map<std::string, std::uint32_t> literals_;
  std::size_t steps_ = 0;
};

}  // namespace

std::vector<ReadTypes> assign_types(vm::Executable& executable) { return TypeAssigner(executable).run(); }

}  // namespace shapevm::compiler
