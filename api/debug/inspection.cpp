// Reading and changing the state of a stopped run.
#include <algorithm>

#include "api/debug/instruction_text.hpp"
#include "api/debug/state.hpp"
#include "compiler/reports/listing.hpp"
#include "core/files/weight_memory.hpp"
#include "core/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

[[noreturn]] void misuse(const std::string& message) { throw Error(ErrorCode::invalid_argument, message); }

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

ValueInfo info_of(const std::string& name, const Tensor& value) {
  if (!value.is_sequence()) return api::describe(name, value.dtype(), value.shape());
  return {
      .name = name, .dtype = value.dtype(), .is_sequence = value.kind() == ValueKind::sequence, .kind = value.kind()};
}

/// How many results an instruction that names none has.
std::size_t result_count(const bytecode::Instruction& instruction, const vm::Executable& executable) {
  if (instruction.op == "call") {
    return executable.source.functions[api::function_index(executable.source, instruction.target)].outputs.size();
  }
  const std::string& name = instruction.target.empty() ? instruction.op : instruction.target;
  const ops::Operator* op = ops::find_operator(name);
  for (const auto& custom : executable.custom_operators) {
    if (custom->name == name) op = custom.get();
  }
  if (op != nullptr && op->output_count == ops::Operator::one_per_operand) return instruction.args.size();
  return op != nullptr && op->output_count >= 0 ? op->output_count : 1;
}

}  // namespace

Tensor api::deep_copy(const Tensor& value) {
  if (!value.is_sequence()) return Tensor::copy_of(value.dtype(), value.shape(), value.data());
  std::vector<Tensor> items;
  for (const Tensor& item : value.items()) items.push_back(deep_copy(item));
  return make_sequence(value.dtype(), std::move(items), value.kind());
}

void Debugger::State::require_idle() const {
  if (running) misuse("a callback may only read the debugger");
}

StepInfo Debugger::State::describe(Extent extent) const {
  const vm::Function& function = executable.functions[extent.site.function];
  // A region that starts with the entry checks is shown at its first real instruction.
  vm::Site first = extent.site;
  while (instruction_at(first).opcode == vm::Opcode::enter && first.pc + 1 < extent.end) ++first.pc;
  StepInfo info{vm::locations_of(executable, first).front(), 0};
  for (std::uint32_t pc = first.pc; pc < extent.end; ++pc) {
    const vm::Instruction& instruction = function.code[pc];
    if (instruction.opcode == vm::Opcode::measure && pc + 1 < extent.end) continue;
    const std::vector<bytecode::Instruction>& code = executable.source.functions[instruction.origin.function].code;
    const bool is_enter = instruction.opcode == vm::Opcode::enter;
    const bool is_written = !is_enter && instruction.origin.position < code.size();
    if (info.count++ == 0) info.op = is_written ? code[instruction.origin.position].op : is_enter ? "enter" : "return";
    const bool is_measured = pc > first.pc && function.code[pc - 1].opcode == vm::Opcode::measure;
    for (std::size_t i = 0; i + (is_measured ? 1 : 0) < instruction.args.size(); ++i) {
      const auto [kind, index] = instruction.args[i];
      if (kind == vm::Operand::Kind::reg && std::ranges::count(info.outs, function.register_names[index]) == 0) {
        add_once(info.args, function.register_names[index]);
      } else if (kind == vm::Operand::Kind::constant && index < executable.source.constants.size()) {
        add_once(info.args, executable.source.constants[index].name);
      }
    }
    for (const std::uint32_t reg : instruction.outs) add_once(info.outs, function.register_names[reg]);
  }
  return info;
}

std::size_t Debugger::State::frame_index(std::size_t callers) const {
  const std::size_t depth = machine.stack().size();
  if (callers >= depth) misuse(cat({"there is no frame ", callers, ": the outermost is ", depth - 1}));
  return depth - 1 - callers;
}

std::optional<std::uint32_t> Debugger::State::find_register(std::string_view name, std::size_t frame) const {
  const std::vector<std::string>& names = executable.functions[machine.stack()[frame].function].register_names;
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<std::uint32_t>(found - names.begin());
}

const Tensor* Debugger::State::find(std::string_view name, std::size_t frame) {
  if (const std::optional<std::uint32_t> reg = find_register(name, frame)) {
    const Tensor& value = machine.registers(frame)[*reg];
    return value ? &value : nullptr;
  }
  for (const NamedTensor& own : user_registers) {
    if (own.name == name) return &own.value;
  }
  for (const bytecode::Constant& constant : executable.source.constants) {
    if (constant.name != name) continue;
    keep_weight(constant.value);
    return &constant.value;
  }
  return nullptr;
}

const Tensor& Debugger::State::value_of(std::string_view name, std::size_t frame) {
  if (const Tensor* value = find(name, frame)) return *value;
  if (find_register(name, frame)) {
    misuse(cat(
        {"register ", quote(name), " has no value yet", is_lowered ? ", is fused away or is no longer needed" : ""}));
  }
  std::vector<std::string> names = executable.functions[machine.stack()[frame].function].register_names;
  for (const NamedTensor& own : user_registers) names.push_back(own.name);
  for (const bytecode::Constant& constant : executable.source.constants) names.push_back(constant.name);
  misuse(cat({"there is no register ", quote(name), suggestion(name, names)}));
}

void Debugger::State::check_settable(std::string_view name, const Tensor& value) {
  if (!value) misuse(cat({"cannot set ", quote(name), " to an empty handle"}));
  if (name.empty()) misuse("a register needs a name");
  const Tensor* old = find(name, frame_index(0));
  if (old == nullptr) return;
  if (!find_register(name, frame_index(0))) {
    if (std::ranges::count(user_registers, name, &NamedTensor::name) > 0) return;
    misuse(cat({quote(name), " is a constant, which cannot be set"}));
  }
  if (old->dtype() != value.dtype() || old->is_sequence() != value.is_sequence()) {
    misuse(cat({"register ", quote(name), " must stay ", old->is_sequence() ? "a sequence of " : "", old->dtype(),
                ", and cannot take ", info_of({}, value).type_text()}));
  }
}

void Debugger::State::set(std::string_view name, Tensor value) {
  if (const std::optional<std::uint32_t> reg = find_register(name, frame_index(0))) {
    history.edit(*reg, std::move(value));
    phase = Phase::shape;
  } else if (const auto own = std::ranges::find(user_registers, name, &NamedTensor::name);
             own != user_registers.end()) {
    own->value = std::move(value);
  } else {
    user_registers.push_back({std::string(name), std::move(value)});
  }
}

bool Debugger::is_finished() const noexcept { return state_->history.is_finished(); }
Debugger::Phase Debugger::phase() const noexcept { return state_->phase; }

std::vector<ValueInfo> Debugger::pending_results() const {
  return state_->phase == Phase::shape ? std::vector<ValueInfo>() : state_->pending;
}

std::vector<NamedTensor> Debugger::outputs() const {
  if (!is_finished()) misuse("the run has not finished");
  const vm::Instruction& ret = state_->instruction_at(state_->site());
  const std::vector<std::string>& names = state_->executable.source.functions[state_->entry].outputs;
  std::vector<NamedTensor> outputs;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto [kind, index] = ret.args[i];
    const bool in_register = kind == vm::Operand::Kind::reg;
    outputs.push_back({names[i], api::deep_copy(in_register ? state_->machine.registers(0)[index]
                                                            : state_->executable.constants[index])});
  }
  return outputs;
}

std::optional<StepInfo> Debugger::current() const {
  if (is_finished()) return std::nullopt;
  const vm::DefaultFloatMode mode;
  return state_->describe(state_->next_extent());
}

std::vector<Location> Debugger::backtrace() const {
  std::vector<Location> locations;
  if (is_finished()) return locations;
  const std::span<const vm::Site> stack = state_->machine.stack();
  for (std::size_t frame = stack.size(); frame-- > 0;) {
    for (Location& location : vm::locations_of(state_->executable, stack[frame]))
      locations.push_back(std::move(location));
  }
  return locations;
}

std::vector<SourceLine> Debugger::listing(std::string_view function) const {
  State& state = *state_;
  const bytecode::Program& program = state.executable.source;
  const std::uint32_t index =
      function.empty() ? state.instruction_at(state.site()).origin.function : api::function_index(program, function);
  const bytecode::Function& source = program.functions[index];
  std::vector<SourceLine> lines;
  for (const bytecode::Instruction& instruction : source.code) {
    const auto position = static_cast<std::int64_t>(lines.size());
    lines.push_back({{source.name, position, instruction.name, to_string(instruction)}, instruction.op.empty()});
  }
  if (source.code.empty() ||
      (source.code.back().op != "return" && source.code.back().op != "jump" && source.code.back().op != "branch")) {
    lines.push_back({{source.name, static_cast<std::int64_t>(lines.size()), {}, "return"}});
  }
  for (std::uint32_t i = 0; i < lines.size(); ++i) lines[i].has_breakpoint = state.has_trigger_at({index, i});
  if (is_finished()) return lines;

  const vm::DefaultFloatMode mode;
  const State::Extent extent = state.next_extent();
  for (std::uint32_t pc = extent.site.pc; pc < extent.end; ++pc) {
    const vm::Instruction& instruction = state.instruction_at({extent.site.function, pc});
    if (instruction.opcode != vm::Opcode::enter && instruction.origin.function == index &&
        instruction.origin.position < lines.size()) {
      lines[instruction.origin.position].is_current = true;
    }
  }
  return lines;
}

std::string Debugger::assembly() {
  if (is_finished()) misuse("the run has finished");
  const vm::DefaultFloatMode mode;
  try {
    state_->preview(false);  // Compiles the variant for the present operands.
  } catch (const Error&) {
    // The variants that there are still show the check that fails.
  }
  const vm::Site site = state_->site();
  std::string text = compiler::asm_listing(*state_->module, site);
  if (!state_->is_lowered && state_->instruction_at(site).opcode == vm::Opcode::measure) {
    text += compiler::asm_listing(*state_->module, {site.function, site.pc + 1});
  }
  return text;
}

std::vector<ValueInfo> Debugger::registers(std::size_t frame) const {
  const std::size_t index = state_->frame_index(frame);
  const vm::Function& function = state_->executable.functions[state_->machine.stack()[index].function];
  const std::span<const Tensor> values = state_->machine.registers(index);
  std::vector<bool> is_measured(values.size());
  for (const vm::Instruction& instruction : function.code) {
    if (instruction.opcode == vm::Opcode::measure) is_measured[instruction.outs[0]] = true;
  }
  std::vector<ValueInfo> infos;
  for (std::size_t reg = 0; reg < values.size(); ++reg) {
    if (values[reg] && !is_measured[reg]) infos.push_back(info_of(function.register_names[reg], values[reg]));
  }
  for (const auto& [name, value] : state_->user_registers) {
    if (!state_->find_register(name, index)) infos.push_back(info_of(name, value));
  }
  return infos;
}

std::vector<std::string> Debugger::constants() const {
  std::vector<std::string> names;
  for (const bytecode::Constant& constant : state_->executable.source.constants) names.push_back(constant.name);
  return names;
}

Tensor Debugger::get(std::string_view name, std::size_t frame) const {
  return api::deep_copy(state_->value_of(name, state_->frame_index(frame)));
}

void Debugger::set(std::string_view name, const Tensor& value) {
  state_->require_idle();
  state_->check_settable(name, value);
  state_->set(name, api::deep_copy(value));
}

std::vector<DimensionValue> Debugger::dimensions() const { return state_->history.dimensions().back(); }

std::vector<NamedTensor> Debugger::evaluate(std::string_view text) {
  State& state = *state_;
  state.require_idle();
  const vm::DefaultFloatMode mode;
  const std::size_t frame = state.frame_index(0);
  bytecode::Instruction instruction =
      api::parse_instruction_text(text, [&](std::string_view name) { return state.find(name, frame) != nullptr; });
  for (const char* control : {"", "jump", "branch", "return"}) {
    if (instruction.op == control) misuse("labels, jumps, branches and returns cannot be evaluated");
  }

  // It becomes a function of its own, whose inputs are the registers that it reads.
  bytecode::Function function;
  function.name = "(evaluated)";
  std::vector<Tensor> inputs;
  const auto add_input = [&](const std::string& name) {
    if (std::ranges::count(function.inputs, name, &bytecode::Input::name) > 0) return;
    inputs.push_back(state.value_of(name, frame));
    function.inputs.push_back({name, inputs.back().dtype(), std::nullopt, inputs.back().kind()});
  };
  for (const bytecode::Operand& arg : instruction.args) {
    if (arg.kind == bytecode::Operand::Kind::name) add_input(arg.name);
  }
  if (instruction.op == "kernel") std::ranges::for_each(instruction.outs, add_input);
  const bool sets_registers = !instruction.outs.empty();
  for (std::size_t i = 0, count = sets_registers ? 0 : result_count(instruction, state.executable); i < count; ++i) {
    instruction.outs.push_back(count == 1 ? "result" : cat({"result", i}));
  }
  function.outputs = instruction.outs;
  bytecode::Program program = instruction.op == "call" ? state.executable.source : bytecode::Program();
  function.code.push_back(std::move(instruction));
  program.functions.push_back(function);
  const auto index = static_cast<std::uint32_t>(program.functions.size() - 1);

  compiler::Options options = state.module->options();
  options.optimize = options.keep_listings = options.perf_map = false;
  options.entry = function.name;
  compiler::Module module(std::move(program), options);
  vm::Machine machine(module.executable(), module, options.threads);
  vm::Governor& outer = state.machine.governor();
  outer.cancelled = false;
  machine.governor().poll = [&] { return outer.cancelled.exchange(false) || (outer.poll && outer.poll()); };
  std::vector<Tensor> values(function.outputs.size());
  machine.start(index, inputs);
  machine.run();
  machine.take_outputs(values);

  std::vector<NamedTensor> results;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (sets_registers) state.check_settable(function.outputs[i], values[i]);
    results.push_back({function.outputs[i], values[i]});
  }
  if (sets_registers) {
    for (const auto& [name, value] : results) state.set(name, api::deep_copy(value));
  }
  return results;
}

}  // namespace shapevm
