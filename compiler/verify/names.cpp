// The verifier's first step: declarations, names, labels, operand counts and attributes.
#include <algorithm>
#include <optional>
#include <unordered_map>

#include "bytecode/syntax.hpp"
#include "compiler/verify/control_flow.hpp"
#include "compiler/verify/size_operands.hpp"
#include "compiler/verify/steps.hpp"
#include "compiler/verify/suggestions.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "shape/text.hpp"

namespace shapevm::compiler {
namespace {

using vm::Opcode;

/// Names of one kind, with their numbers. The names must outlive it.
class NameTable {
 public:
  /// False if the name is taken.
  bool add(std::string_view name, std::size_t number) {
    return numbers_.emplace(name, static_cast<std::uint32_t>(number)).second;
  }

  std::optional<std::uint32_t> find(std::string_view name) const {
    const auto found = numbers_.find(name);
    return found == numbers_.end() ? std::nullopt : std::optional(found->second);
  }

  std::vector<std::string> names(std::vector<std::string> others = {}) const {
    for (const auto& [name, number] : numbers_) others.emplace_back(name);
    std::sort(others.begin(), others.end());
    return others;
  }

  std::uint32_t at(std::string_view name, std::string_view kind) const {
    if (const std::optional<std::uint32_t> number = find(name)) return *number;
    refuse(cat({"unknown ", kind, " ", quote(name), suggestion(name, names())}));
  }

 private:
  std::unordered_map<std::string_view, std::uint32_t> numbers_;
};

struct Globals {
  NameTable constants;
  NameTable functions;
  NameTable custom_operators;
};

std::string counted(std::size_t count, std::string_view noun) { return cat({count, " ", noun, count == 1 ? "" : "s"}); }

void check_requirements(const bytecode::Function& function) {
  if (function.requirements.empty()) return;
  DimPool pool;
  NameTable names;
  Dims symbols;
  for (const bytecode::Input& input : function.inputs) {
    if (!input.shape) continue;
    for (const bytecode::Dimension& axis : *input.shape) {
      if (axis.symbol.empty() || axis.is_hint || !names.add(axis.symbol, symbols.size())) continue;
      symbols.push_back(pool.symbol(axis.symbol, {.lowest = 0}));
    }
  }
  for (const std::string& text : function.requirements) {
    try {
      parse_dim(text, [&](std::string_view name) { return symbols[names.at(name, "dimension")]; });
    } catch (const Error& error) {
      constexpr std::size_t shown = 100;
      throw Error(error.code(), cat({"in the requirement ", quote(text.substr(0, shown)), ": ", error.summary()}));
    }
  }
}

void check_declaration(const vm::Executable& executable, const Globals& globals, const bytecode::Function& function) {
  NameTable names;
  for (const bytecode::Input& input : function.inputs) {
    if (!names.add(input.name, 0)) refuse(cat({"two inputs are named ", quote(input.name)}));
    if (input.shape && input.shape->size() > limits::rank) {
      throw Error(ErrorCode::limit, cat({"input ", quote(input.name), " has rank ", input.shape->size(),
                                         ", above the limit of ", limits::rank}));
    }
    if (input.default_constant.empty()) continue;
    const ops::RegisterType declared{input.dtype, input.kind};
    const Tensor& fallback = executable.constants[globals.constants.at(input.default_constant, "constant")];
    if (declared != ops::RegisterType{fallback.dtype()}) {
      refuse(cat({"input ", quote(input.name), " is ", type_text(declared), ", but its default ",
                  quote(input.default_constant), " is ", fallback.dtype()}));
    }
  }
  check_requirements(function);
}

/// Refuses an attribute that is an operand here, or that has another name here than in other libraries.
void check_attribute_names(const ops::Operator& op, const Attributes& given) {
  for (const auto& [name, value] : given.entries) {
    if (std::ranges::count(op.attributes, name, &ops::AttributeSpec::name) > 0) continue;
    const std::string own = own_name_for(op, name);
    const std::string unknown = cat({"unknown attribute ", quote(name), " of ", quote(op.name)});
    const auto operand = std::ranges::find(op.operands, own.empty() ? name : own, &ops::OperandSpec::name);
    if (operand != op.operands.end()) {
      refuse(cat({unknown, ": ", quote(operand->name), " is an operand, args[", operand - op.operands.begin(), "]"}));
    }
    if (!own.empty()) refuse(cat({unknown, " (did you mean ", quote(own), "?)"}));
  }
}

class FunctionResolver {
 public:
  FunctionResolver(const vm::Executable& executable, const Globals& globals, std::uint32_t index)
      : executable_(executable), globals_(globals), source_(executable.source.functions[index]), origin_{index} {}

  vm::Function resolve() {
    try {
      number_registers_and_labels();
      sizes_.emplace(source_, function_, [this](std::string_view name) { return find(name); });
      function_.code.reserve(source_.code.size() + 2);
      function_.code.push_back({.opcode = Opcode::enter, .target = origin_.function, .origin = {origin_.function}});
      for (const bytecode::Input& input : source_.inputs) function_.code[0].args.push_back(named(input.name));
      std::vector<std::size_t> starts;
      for (origin_.position = 0; origin_.position < source_.code.size(); ++origin_.position) {
        starts.push_back(function_.code.size());
        if (!source_.code[origin_.position].op.empty()) function_.code.push_back(lower(source_.code[origin_.position]));
      }
      function_.code.push_back({.opcode = Opcode::ret, .args = outputs(), .origin = origin_});
      add_prologue_and_aim_jumps(starts);
    } catch (const Error& error) {
      throw located(executable_, origin_, error);
    }
    return std::move(function_);
  }

 private:
  /// Until here, a jump's targets are the positions of labels. `starts` has the pc for each position.
  void add_prologue_and_aim_jumps(const std::vector<std::size_t>& starts) {
    const std::vector<vm::Instruction>& prologue = sizes_->prologue();
    const auto aim = [&](std::uint32_t& target) {
      target = static_cast<std::uint32_t>(starts[target] + prologue.size());
    };
    for (vm::Instruction& instruction : function_.code) {
      if (is_jump(instruction.opcode)) aim(instruction.target);
      if (instruction.opcode == Opcode::branch) aim(instruction.otherwise);
    }
    function_.code.insert(function_.code.begin() + 1, prologue.begin(), prologue.end());
  }

  void add_register(const std::string& name) {
    if (registers_.add(name, function_.register_names.size())) function_.register_names.push_back(name);
  }

  void number_registers_and_labels() {
    for (const bytecode::Input& input : source_.inputs) add_register(input.name);
    for (origin_.position = 0; origin_.position < source_.code.size(); ++origin_.position) {
      const bytecode::Instruction& written = source_.code[origin_.position];
      if (written.op.empty() && !labels_.add(written.target, origin_.position)) {
        refuse(cat({"the label ", quote(written.target), " is defined twice"}));
      }
      for (const std::string& out : written.outs) {
        if (globals_.constants.find(out) && !registers_.find(out)) {
          refuse(cat({quote(out), " is a constant, and cannot be assigned"}));
        }
        add_register(out);
      }
    }
  }

  std::optional<vm::Operand> find(std::string_view name) const {
    if (const auto index = registers_.find(name)) return vm::Operand{vm::Operand::Kind::reg, *index};
    if (const auto index = globals_.constants.find(name)) return vm::Operand{vm::Operand::Kind::constant, *index};
    return std::nullopt;
  }

  vm::Operand named(const std::string& name) const {
    if (const std::optional<vm::Operand> operand = find(name)) return *operand;
    const auto is_symbol = [&](const bytecode::Input& input) {
      return input.shape && std::ranges::count(*input.shape, name, &bytecode::Dimension::symbol) > 0;
    };
    if (std::ranges::any_of(source_.inputs, is_symbol)) {
      refuse(cat({quote(name), R"( is a dimension, not a register (for its size, write {"dims": ")", printable(name),
                  "\"})"}));
    }
    const bool is_number = name == "inf" || name == "-inf" || name == "nan";
    refuse(cat({"the register ", quote(name), " is never set",
                is_number ? cat({R"( (for the number, write {"literal": ")", name, "\"})"})
                          : suggestion(name, registers_.names(globals_.constants.names()))}));
  }

  /// Each `ret` and each call that omits inputs gets operands that the file did not spell out.
  void count_implied_operands(std::size_t count) {
    implied_operands_ += count;
    if (implied_operands_ <= limits::instructions) return;
    throw Error(ErrorCode::limit,
                cat({"the function's returns and calls have more operands than the limit of ", limits::instructions}));
  }

  std::vector<vm::Operand> outputs() {
    count_implied_operands(source_.outputs.size());
    std::vector<vm::Operand> operands;
    for (const std::string& name : source_.outputs) operands.push_back(named(name));
    return operands;
  }

  vm::Instruction lower(const bytecode::Instruction& written) {
    vm::Instruction instruction{.origin = origin_};
    for (const bytecode::Operand& operand : written.args) {
      if (operand.kind == bytecode::Operand::Kind::name) {
        instruction.args.push_back(named(operand.name));
      } else if (operand.has_dims()) {
        instruction.args.push_back(sizes_->lower(operand, origin_));
      } else {
        const bool omitted = operand.kind == bytecode::Operand::Kind::omitted;
        instruction.args.push_back({omitted ? vm::Operand::Kind::omitted : vm::Operand::Kind::constant});
      }
    }
    for (const std::string& out : written.outs) instruction.outs.push_back(named(out).index);
    if (instruction.outs.size() > 1) check_distinct(instruction.outs);

    const std::string& op = written.op;
    const auto keyword = [&](Opcode opcode, std::size_t args, std::size_t outs) {
      instruction.opcode = opcode;
      if (written.args.size() != args) {
        refuse(cat({quote(op), " takes ", counted(args, "operand"), ", not ", written.args.size()}));
      }
      if (args > 0 && instruction.args[0].kind == vm::Operand::Kind::omitted) {
        refuse(cat({"the operand of ", quote(op), " cannot be null"}));
      }
      if (written.outs.size() != outs) {
        refuse(cat({quote(op), " has ", counted(outs, "output"), ", not ", written.outs.size()}));
      }
    };
    if (op == "move") {
      keyword(Opcode::move, 1, 1);
    } else if (op == "jump") {
      keyword(Opcode::jump, 0, 0);
      instruction.target = labels_.at(written.target, "label");
    } else if (op == "branch") {
      keyword(Opcode::branch, 1, 0);
      instruction.target = labels_.at(written.target, "label");
      instruction.otherwise = labels_.at(written.otherwise, "label");
    } else if (op == "return") {
      keyword(Opcode::ret, 0, 0);
      instruction.args = outputs();
    } else if (op == "alloc") {
      keyword(Opcode::alloc, 1, 1);
      instruction.dtype = written.dtype.value();
    } else if (op == "call") {
      lower_call(written, instruction);
    } else {
      lower_operator(written, instruction);
    }
    return instruction;
  }

  void check_distinct(std::vector<std::uint32_t> outs) const {
    std::sort(outs.begin(), outs.end());
    const auto twice = std::adjacent_find(outs.begin(), outs.end());
    if (twice != outs.end()) refuse(cat({quote(function_.register_names[*twice]), " stands twice among the outputs"}));
  }

  void lower_call(const bytecode::Instruction& written, vm::Instruction& instruction) {
    instruction.opcode = Opcode::call;
    instruction.target = globals_.functions.at(written.target, "function");
    const bytecode::Function& callee = executable_.source.functions[instruction.target];
    if (written.args.size() > callee.inputs.size()) {
      refuse(
          cat({quote(callee.name), " takes ", counted(callee.inputs.size(), "input"), ", not ", written.args.size()}));
    }
    if (written.outs.size() != callee.outputs.size()) {
      refuse(
          cat({quote(callee.name), " has ", counted(callee.outputs.size(), "output"), ", not ", written.outs.size()}));
    }
    count_implied_operands(callee.inputs.size() - written.args.size());
    instruction.args.resize(callee.inputs.size());
    for (std::size_t i = 0; i < callee.inputs.size(); ++i) {
      if (instruction.args[i].kind != vm::Operand::Kind::omitted) continue;
      const bytecode::Input& input = callee.inputs[i];
      if (input.default_constant.empty()) {
        refuse(cat({"input ", quote(input.name), " of ", quote(callee.name), " is missing, and has no default"}));
      }
      instruction.args[i] = {vm::Operand::Kind::constant, globals_.constants.at(input.default_constant, "constant")};
    }
  }

  const ops::Operator& operator_named(const std::string& name) const {
    if (const auto index = globals_.custom_operators.find(name)) return *executable_.custom_operators[*index];
    if (const ops::Operator* op = ops::find_operator(name)) return *op;
    std::vector<std::string> known = globals_.custom_operators.names();
    for (const ops::Operator& op : ops::builtin_operators()) known.push_back(op.name);
    for (const bytecode::Syntax& keyword : bytecode::keywords) {
      if (keyword.op == name) refuse(cat({quote(name), " is not an operator"}));
      known.emplace_back(keyword.op);
    }
    refuse(cat({"unknown operator ", quote(name), operator_suggestion(name, known)}));
  }

  void lower_operator(const bytecode::Instruction& written, vm::Instruction& instruction) const {
    const bool is_step = written.op == "shape_func" || written.op == "kernel";
    const ops::Operator& op = operator_named(is_step ? written.target : written.op);
    if (is_step && op.direct != nullptr) {
      refuse(cat({quote(op.name), " works on sequences, and has no shape function or kernel of its own"}));
    }
    instruction.op = &op;
    instruction.opcode = op.direct != nullptr ? Opcode::direct : Opcode::apply;
    if (is_step) instruction.opcode = written.op == "kernel" ? Opcode::kernel : Opcode::shape_func;
    std::vector<bool> given;
    for (const vm::Operand& operand : instruction.args) given.push_back(operand.kind != vm::Operand::Kind::omitted);
    check_attribute_names(op, written.attrs);
    ops::check_counts(op, given, instruction.outs.size());
    instruction.args.resize(std::max(instruction.args.size(), op.operands.size()));
    instruction.attrs = ops::complete_attributes(op, written.attrs);
  }

  const vm::Executable& executable_;
  const Globals& globals_;
  const bytecode::Function& source_;
  vm::Origin origin_;
  vm::Function function_;
  NameTable registers_;
  NameTable labels_;
  std::optional<SizeOperands> sizes_;
  std::size_t implied_operands_ = 0;
};

}  // namespace

void resolve_names(vm::Executable& executable) {
  const bytecode::Program& source = executable.source;
  Globals globals;
  for (std::size_t i = 0; i < executable.custom_operators.size(); ++i) {
    globals.custom_operators.add(executable.custom_operators[i]->name, i);
  }
  for (const auto& [name, value] : source.constants) {
    if (!globals.constants.add(name, executable.constants.size()))
      refuse(cat({"two constants are named ", quote(name)}));
    executable.constants.push_back(value);
  }
  if (source.functions.empty()) refuse("the program has no function");
  std::size_t instructions = 0;
  for (std::size_t i = 0; i < source.functions.size(); ++i) {
    const bytecode::Function& function = source.functions[i];
    if (!globals.functions.add(function.name, i)) refuse(cat({"two functions are named ", quote(function.name)}));
    instructions += function.code.size();
    if (instructions > limits::instructions) {
      throw Error(ErrorCode::limit,
                  cat({"the program has more instructions than the limit of ", limits::instructions}));
    }
    try {
      classify_dimensions(executable.source.functions[i]);
      check_declaration(executable, globals, function);
    } catch (const Error& error) {
      throw Error(error.code(), cat({"function ", quote(function.name), ": ", error.summary()}));
    }
  }
  for (std::uint32_t i = 0; i < source.functions.size(); ++i) {
    executable.functions.push_back(FunctionResolver(executable, globals, i).resolve());
  }
}

}  // namespace shapevm::compiler
