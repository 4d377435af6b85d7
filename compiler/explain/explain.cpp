// Finds the sizes that clash by replaying the failed rule, and puts the Error together.
#include "compiler/explain/explain.hpp"

#include <algorithm>

#include "bytecode/disassemble.hpp"
#include "compiler/explain/origins.hpp"
#include "compiler/graph/graph.hpp"
#include "compiler/verify/size_operands.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

constexpr std::size_t most_clashes_per_operand = 8;

const vm::Instruction& instruction_of(const vm::Executable& executable, const Incident& incident) {
  return executable.functions[incident.stack.back().function].code[incident.stack.back().pc];
}

Incident incident_of(const vm::RunState& state, const FailedInstruction& failed) {
  Incident incident{{state.stack.begin(), state.stack.end()}, failed.operands};
  incident.stack.back().pc = failed.pc;
  for (const Tensor& input : state.entry_inputs) {
    std::optional<InputSketch>& sketch = incident.inputs.emplace_back();
    if (input && !input.is_sequence()) sketch = {{input.shape().begin(), input.shape().end()}, input};
  }
  return incident;
}

/// As the instruction was written, which is not the register's name where it was inlined. Empty for a measured size.
std::string operand_name(const vm::Executable& executable, const Incident& incident, std::size_t index) {
  const vm::Instruction& instruction = instruction_of(executable, incident);
  const bytecode::Function& function = executable.source.functions[instruction.origin.function];
  if (instruction.opcode == vm::Opcode::enter) return function.inputs[index].name;
  if (computes_sizes(instruction)) {
    const auto [kind, number] = instruction.args[index];
    return kind == vm::Operand::Kind::reg ? executable.functions[incident.stack.back().function].register_names[number]
                                          : executable.source.constants[number].name;
  }
  const bytecode::Instruction& written = function.code[instruction.origin.position];
  if (index >= instruction.args.size()) return written.outs[index - instruction.args.size()];
  if (index >= written.args.size()) return "";
  return bytecode::operand_text(written.args[index]);
}

/// One entry for each operand of the incident, with no clashes yet.
std::vector<OperandFacts> operand_facts(const vm::Executable& executable, const Incident& incident) {
  std::vector<OperandFacts> facts(incident.operands.size());
  for (std::size_t i = 0; i < facts.size(); ++i) {
    const std::optional<ConcreteOperand>& operand = incident.operands[i];
    if (operand) facts[i] = {operand_name(executable, incident, i), operand->dtype, operand->shape};
  }
  return facts;
}

/// Runs the rule with a symbol for each axis and element of each operand, and sees which of them its message shows.
void find_clashes(const vm::Executable& executable, const Incident& incident, std::vector<OperandFacts>& facts) {
  struct Place {
    std::size_t operand;
    Clash clash;
    bool is_known;
  };
  std::vector<Place> places;
  DimPool pool;
  const auto symbol = [&](std::size_t operand, std::int64_t index, bool is_element, std::optional<std::int64_t> value) {
    places.push_back({operand, {index, is_element, value.value_or(0)}, value.has_value()});
    return pool.symbol("", is_element ? Range() : Range{0}, value);
  };
  const vm::Instruction& instruction = instruction_of(executable, incident);
  Graph graph(pool, {.speculate = false, .learn = false});

  std::vector<Dims> elements(incident.operands.size());
  ops::Values args;
  for (std::size_t i = 0; i < incident.operands.size(); ++i) {
    const std::optional<ConcreteOperand>& operand = incident.operands[i];
    args.push_back(nullptr);
    if (!operand) {
      const bool is_omitted = i < instruction.args.size() && instruction.args[i].kind == vm::Operand::Kind::omitted;
      if (is_omitted || instruction.opcode == vm::Opcode::enter) continue;
      return;
    }
    Dims shape;
    for (const std::int64_t size : operand->shape) {
      shape.push_back(symbol(i, std::ssize(shape), false, size == any_size ? std::nullopt : std::optional(size)));
    }
    for (const std::int64_t value : operand->values.value_or(std::vector<std::int64_t>())) {
      elements[i].push_back(symbol(i, std::ssize(elements[i]), true, value));
    }
    std::function<Dim(std::int64_t)> element;
    if (operand->values) element = [&elements, i](std::int64_t position) { return elements[i].at(position); };
    // A rule may need the contents of a constant, such as the scales of a resize.
    const bool is_constant = i < instruction.args.size() && instruction.args[i].kind == vm::Operand::Kind::constant;
    const bool is_scalar_constant = is_constant && !operand->values && shape.empty();
    args.back() = is_scalar_constant ? graph.constant(executable.constants[instruction.args[i].index])
                                     : graph.input(operand->dtype, std::move(shape), std::move(element));
  }

  try {
    graph.apply(executable, instruction, incident.stack.back().pc, args);
  } catch (const Undecided&) {
  } catch (const CheckFailed& check) {
    std::vector<bool> is_shown(places.size());
    for (const Dim dim : check.shown) {
      for (const std::uint32_t number : symbols_of(resolved(pool, dim))) is_shown[number] = true;
    }
    for (std::size_t number = 0; number < places.size(); ++number) {
      auto [operand, clash, is_known] = places[number];
      if (!is_shown[number] || !is_known || facts[operand].clashes.size() == most_clashes_per_operand) continue;
      // Axes are counted from the end that the message counts them from.
      if (!clash.is_element && check.axis.value_or(0) < 0) clash.index -= std::ssize(facts[operand].shape);
      facts[operand].clashes.push_back(std::move(clash));
    }
  }
}

/// A constant operand is its own origin.
void name_constants(const vm::Executable& executable, const vm::Instruction& instruction,
                    std::vector<OperandFacts>& facts) {
  for (std::size_t i = 0; i < std::min(facts.size(), instruction.args.size()); ++i) {
    const vm::Operand operand = instruction.args[i];
    if (operand.kind != vm::Operand::Kind::constant) continue;
    const std::vector<bytecode::Constant>& named = executable.source.constants;
    for (Clash& clash : facts[i].clashes) {
      const std::int64_t index = clash.index < 0 ? clash.index + std::ssize(facts[i].shape) : clash.index;
      clash.origin =
          operand.index >= named.size()
              ? "a literal"
              : cat({"constant ", quote(named[operand.index].name), clash.is_element ? " element " : " axis ", index});
    }
  }
}

Error explained(const vm::Executable& executable, const Incident& incident, ErrorCode code, std::string summary,
                ErrorDetails details) {
  const vm::Instruction& instruction = instruction_of(executable, incident);
  name_constants(executable, instruction, details.operands);
  trace_origins(executable, incident, details.operands);
  // A function may have dozens of inputs, and its signature lists them anyway.
  const bool is_enter = instruction.opcode == vm::Opcode::enter;
  std::erase_if(details.operands, [&](const OperandFacts& operand) {
    if (!operand.clashes.empty()) return false;
    return operand.name.empty() || (is_enter && summary.find("input " + quote(operand.name)) == std::string::npos);
  });
  for (OperandFacts& operand : details.operands) {
    if (operand.name.empty()) operand.name = "measured sizes";
  }
  const bytecode::ShortNames names(executable.source);
  for (auto site = incident.stack.rbegin(); site != incident.stack.rend(); ++site) {
    for (Location& location : vm::locations_of(executable, *site)) {
      location.text = names.shortened(executable.source, location).text;
      details.stack.push_back(std::move(location));
    }
  }
  return {code, std::move(summary), std::move(details)};
}

Error explained_check(const vm::Executable& executable, const Incident& incident, const CheckFailed& check) {
  ErrorDetails details{.operands = operand_facts(executable, incident), .axis = check.axis};
  if (!incident.operands.empty()) find_clashes(executable, incident, details.operands);
  // Only the host can give an invalid input. A bad argument to a call is the program's own fault.
  const bool is_callee = check.code == ErrorCode::invalid_input && incident.stack.size() > 1;
  return explained(executable, incident, is_callee ? ErrorCode::shape : check.code, check.message, std::move(details));
}

/// The sizes and values that are the same in every run.
ConcreteOperand constant_part(FactStore& store, const Fact& fact) {
  ConcreteOperand operand{fact.type.dtype};
  for (const Dim dim : *fact.shape) {
    const Dim size = store.pool().simplify(dim);
    operand.shape.push_back(size.is_constant() ? size.value() : any_size);
  }
  const std::optional<Dims> values = store.graph().known_values(fact.value);
  if (values && all_constant(*values)) operand.values = numbers_of(*values);
  return operand;
}

}  // namespace

Error explain_check(const vm::Executable& executable, const vm::RunState& state, const FailedInstruction& failed,
                    const CheckFailed& check) {
  return explained_check(executable, incident_of(state, failed), check);
}

Error explain_certain(FactStore& store, const CertainFailure& failure,
                      std::span<const std::optional<InputSketch>> given) {
  Incident incident{failure.stack};
  for (const Fact* fact : failure.operands) {
    const bool has_rank = fact != nullptr && fact->value != nullptr;
    incident.operands.push_back(has_rank ? std::optional(constant_part(store, *fact)) : std::nullopt);
  }
  for (const bytecode::Input& input : store.executable().source.functions[failure.stack[0].function].inputs) {
    const std::size_t index = incident.inputs.size();
    std::optional<InputSketch>& sketch =
        incident.inputs.emplace_back(index < given.size() ? given[index] : std::nullopt);
    if (sketch || !input.shape) continue;
    sketch.emplace();
    for (const bytecode::Dimension& axis : *input.shape) sketch->shape.push_back(axis.size.value_or(any_size));
  }
  return explained_check(store.executable(), incident, failure.check);
}

Error explain_fault(const vm::Executable& executable, const vm::RunState& state, const FailedInstruction& failed,
                    const ops::Fault& fault) {
  const Incident incident = incident_of(state, failed);
  ErrorDetails details{.operands = operand_facts(executable, incident)};
  if (fault.code != ErrorCode::index) {
    const std::string summary = fault.message != nullptr ? printable(fault.message) : "a kernel failed";
    return explained(executable, incident, fault.code, summary, std::move(details));
  }

  const auto find = [&](int operand) {
    const auto index = static_cast<std::size_t>(operand);
    return index < incident.operands.size() && incident.operands[index] ? &details.operands[index] : nullptr;
  };
  BadIndex bad{fault.value, {}, fault.lowest, fault.highest};
  std::string summary = cat({"index ", fault.value, " is out of range for axis ", fault.axis});
  if (OperandFacts* indexed = find(fault.indexed); indexed != nullptr && fault.axis < std::ssize(indexed->shape)) {
    indexed->clashes.push_back({fault.axis, false, indexed->shape[fault.axis]});
  }
  summary += fault.lowest <= fault.highest ? cat({", which allows ", fault.lowest, " to ", fault.highest})
                                           : ", which is empty";
  if (OperandFacts* holder = find(fault.holder)) {
    holder->clashes.push_back({fault.position, true, fault.value});
    bad.position = holder->shape;
    std::int64_t rest = fault.position;
    for (auto size = bad.position.rbegin(); size != bad.position.rend(); ++size) {
      const std::int64_t count = std::max<std::int64_t>(*size, 1);
      *size = rest % count;
      rest /= count;
    }
    if (!bad.position.empty()) summary += cat({" (at position ", bad.position, " of ", quote(holder->name), ")"});
  }
  details.axis = fault.axis;
  details.index = std::move(bad);
  return explained(executable, incident, fault.code, std::move(summary), std::move(details));
}

}  // namespace shapevm::compiler
