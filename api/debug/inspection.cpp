// Reading and changing the state of a stopped run.
#include <algorithm>

#include "api/debug/state.hpp"
#include "compiler/reports/listing.hpp"
#include "compiler/verify/size_operands.hpp"
#include "core/files/weight_memory.hpp"
#include "core/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

[[noreturn]] void misuse(const std::string& message) { throw Error(ErrorCode::invalid_argument, message); }

/// A register of the program may start as a dimension of its name, and is not hidden for that.
bool is_hidden_result(const vm::Function& function, const vm::Instruction& instruction) {
  return compiler::is_preparation(instruction) && function.register_names[instruction.outs[0]].starts_with('%');
}

void add_once(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::count(names, name) == 0) names.push_back(name);
}

}  // namespace

ValueInfo api::info_of(const std::string& name, const Tensor& value) {
  if (!value.is_sequence()) return api::describe(name, value.dtype(), value.shape());
  return {
      .name = name, .dtype = value.dtype(), .is_sequence = value.kind() == ValueKind::sequence, .kind = value.kind()};
}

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
  const vm::Function& function = executable().functions[extent.site.function];
  // A region that starts with the entry checks is shown at its first real instruction.
  vm::Site first = extent.site;
  const auto is_added = [](const vm::Instruction& one) {
    return one.opcode == vm::Opcode::enter || compiler::is_preparation(one);
  };
  while (is_added(instruction_at(first)) && first.pc + 1 < extent.end) ++first.pc;
  const auto is_prepared = [&](std::uint32_t reg) {
    const auto sets = [&](const vm::Instruction& one) { return is_hidden_result(function, one) && one.outs[0] == reg; };
    return function.register_names[reg].starts_with('%') && std::ranges::any_of(function.code, sets);
  };
  StepInfo info{vm::locations_of(executable(), first).front(), 0};
  for (std::uint32_t pc = first.pc; pc < extent.end; ++pc) {
    const vm::Instruction& instruction = function.code[pc];
    if (compiler::is_preparation(instruction) && pc + 1 < extent.end) continue;
    const std::vector<bytecode::Instruction>& code = executable().source.functions[instruction.origin.function].code;
    const bool is_enter = instruction.opcode == vm::Opcode::enter;
    const bool is_written = !is_enter && instruction.origin.position < code.size();
    if (info.count++ == 0) info.op = is_written ? code[instruction.origin.position].op : is_enter ? "enter" : "return";
    for (const auto [kind, index] : instruction.args) {
      if (kind == vm::Operand::Kind::reg && is_prepared(index)) continue;
      if (kind == vm::Operand::Kind::reg && std::ranges::count(info.outs, function.register_names[index]) == 0) {
        add_once(info.args, function.register_names[index]);
      } else if (kind == vm::Operand::Kind::constant && index < executable().source.constants.size()) {
        add_once(info.args, executable().source.constants[index].name);
      }
    }
    for (const std::uint32_t reg : instruction.outs) add_once(info.outs, function.register_names[reg]);
  }
  return info;
}

std::size_t Debugger::State::frame_index(std::size_t callers) const {
  const std::size_t depth = machine().stack().size();
  if (callers >= depth) misuse(cat({"there is no frame ", callers, ": the outermost is ", depth - 1}));
  return depth - 1 - callers;
}

std::optional<std::uint32_t> Debugger::State::find_register(std::string_view name, std::size_t frame) const {
  const std::vector<std::string>& all = executable().functions[machine().stack()[frame].function].register_names;
  const auto found = std::ranges::find(all, names.expanded(name));
  if (found == all.end()) return std::nullopt;
  return static_cast<std::uint32_t>(found - all.begin());
}

const Tensor* Debugger::State::find(std::string_view name, std::size_t frame) {
  if (const std::optional<std::uint32_t> reg = find_register(name, frame)) {
    const Tensor& value = machine().registers(frame)[*reg];
    return value ? &value : nullptr;
  }
  for (const NamedTensor& own : user_registers) {
    if (own.name == name) return &own.value;
  }
  const std::string_view full = names.expanded(name);
  for (const bytecode::Constant& constant : executable().source.constants) {
    if (constant.name != full) continue;
    keep_weight(constant.value);
    return &constant.value;
  }
  return nullptr;
}

void Debugger::State::refuse_missing(std::string_view name, std::size_t frame) const {
  if (find_register(name, frame)) {
    misuse(cat(
        {"register ", quote(name), " has no value yet", is_lowered ? ", is fused away or is no longer needed" : ""}));
  }
  if (name == "_") misuse("there is no last result yet");
  std::vector<std::string> all = executable().functions[machine().stack()[frame].function].register_names;
  for (const NamedTensor& own : user_registers) all.push_back(own.name);
  for (const bytecode::Constant& constant : executable().source.constants) all.push_back(constant.name);
  for (const DimensionValue& dimension : history().dimensions()[frame]) all.push_back(dimension.name);
  for (const auto& [short_name, full] : names.by_short_name()) all.push_back(short_name);
  misuse(cat({"there is no register ", quote(name), suggestion(name, all)}));
}

bool Debugger::is_finished() const noexcept { return state_->history().is_finished(); }
Debugger::Phase Debugger::phase() const noexcept { return state_->phase; }

std::vector<ValueInfo> Debugger::pending_results() const {
  return state_->phase == Phase::shape ? std::vector<ValueInfo>() : state_->pending;
}

std::vector<NamedTensor> Debugger::outputs() const {
  if (!is_finished()) misuse("the run has not finished");
  const vm::Instruction& ret = state_->instruction_at(state_->site());
  const std::vector<std::string>& names = state_->executable().source.functions[state_->entry].outputs;
  std::vector<NamedTensor> outputs;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto [kind, index] = ret.args[i];
    const bool in_register = kind == vm::Operand::Kind::reg;
    outputs.push_back({names[i], api::deep_copy(in_register ? state_->machine().registers(0)[index]
                                                            : state_->executable().constants[index])});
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
  const std::span<const vm::Site> stack = state_->machine().stack();
  for (std::size_t frame = stack.size(); frame-- > 0;) {
    const vm::Site at = stack[frame];
    const bool is_next = frame + 1 == stack.size() && !state_->is_lowered;
    for (Location& location :
         vm::locations_of(state_->executable(), {at.function, is_next ? state_->usual_extent(at).end - 1 : at.pc}))
      locations.push_back(std::move(location));
  }
  return locations;
}

std::vector<SourceLine> Debugger::listing(std::string_view function) const {
  State& state = *state_;
  const bytecode::Program& program = state.executable().source;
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
    if (instruction.opcode != vm::Opcode::enter && !compiler::is_preparation(instruction) &&
        instruction.origin.function == index && instruction.origin.position < lines.size()) {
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
  const State::Extent extent = state_->usual_extent(state_->site());
  std::string text;
  for (vm::Site site = extent.site; site.pc < (state_->is_lowered ? extent.site.pc + 1 : extent.end); ++site.pc) {
    text += compiler::asm_listing(*state_->engine->module, site);
  }
  return text;
}

std::vector<ValueInfo> Debugger::registers(std::size_t frame) const {
  const std::size_t index = state_->frame_index(frame);
  const vm::Function& function = state_->executable().functions[state_->machine().stack()[index].function];
  const std::span<const Tensor> values = state_->machine().registers(index);
  std::vector<bool> is_hidden(values.size());
  for (const vm::Instruction& instruction : function.code) {
    if (is_hidden_result(function, instruction)) is_hidden[instruction.outs[0]] = true;
  }
  std::vector<ValueInfo> infos;
  for (std::size_t reg = 0; reg < values.size(); ++reg) {
    if (values[reg] && !is_hidden[reg]) infos.push_back(api::info_of(function.register_names[reg], values[reg]));
  }
  for (const auto& [name, value] : state_->user_registers) {
    if (!state_->find_register(name, index)) infos.push_back(api::info_of(name, value));
  }
  return infos;
}

std::vector<std::string> Debugger::constants() const {
  std::vector<std::string> names;
  for (const bytecode::Constant& constant : state_->executable().source.constants) names.push_back(constant.name);
  return names;
}

Tensor Debugger::get(std::string_view name, std::size_t frame) const {
  const Tensor* value = state_->find(name, state_->frame_index(frame));
  if (value == nullptr) state_->refuse_missing(name, state_->frame_index(frame));
  return api::deep_copy(*value);
}

std::vector<DimensionValue> Debugger::dimensions() const { return dimensions(0); }

std::vector<DimensionValue> Debugger::dimensions(std::size_t frame) const {
  return state_->history().dimensions()[state_->frame_index(frame)];
}

std::string Debugger::short_name(std::string_view name) const { return std::string(state_->names.shortened(name)); }
std::string Debugger::full_name(std::string_view name) const { return std::string(state_->names.expanded(name)); }

Location Debugger::shortened(const Location& location) const {
  return state_->names.shortened(state_->executable().source, location);
}

}  // namespace shapevm
