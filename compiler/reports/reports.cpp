#include "compiler/reports/reports.hpp"

#include <algorithm>
#include <unordered_set>

#include "compiler/explain/origins.hpp"
#include "compiler/reports/analysis.hpp"
#include "compiler/verify/size_operands.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

/// Lines of two columns. A first column that is unusually long does not push the others out.
class Table {
 public:
  void add(std::string left, std::string right) { rows_.emplace_back(std::move(left), std::move(right)); }

  std::string text(std::string_view heading) const {
    constexpr std::size_t widest = 64;
    if (rows_.empty()) return "";
    std::size_t width = 0;
    for (const auto& [left, right] : rows_) width = std::max(width, left.size() <= widest ? left.size() : 0);
    std::string text = cat({heading, "\n"});
    for (const auto& [left, right] : rows_) {
      const std::size_t gap = right.empty() ? 0 : 2 + width - std::min(width, left.size());
      text += cat({"  ", left, std::string(gap, ' '), right, "\n"});
    }
    return text;
  }

 private:
  std::vector<std::pair<std::string, std::string>> rows_;
};

std::string place_of(const vm::Executable& executable, vm::Origin origin) {
  return cat({printable(executable.source.functions[origin.function].name), ":", origin.position});
}

std::string register_lines(ReportAnalysis& analysis, std::uint32_t function, std::string_view heading) {
  const vm::Executable& executable = analysis.store.executable();
  const std::vector<vm::Instruction>& code = executable.functions[function].code;
  Table table;
  for (std::uint32_t pc = 0; pc < code.size(); ++pc) {
    const vm::Instruction& instruction = code[pc];
    const bytecode::Function& source = executable.source.functions[instruction.origin.function];
    if (is_preparation(instruction) || instruction.origin.position >= source.code.size()) continue;
    const bytecode::Instruction& written = source.code[instruction.origin.position];
    const ReportAnalysis::Entry& entry = analysis.functions[function][pc];
    for (std::size_t i = 0; i < instruction.outs.size(); ++i) {
      const std::string& name = executable.functions[function].register_names[instruction.outs[i]];
      // The compiler's own moves, such as those of an inlined call, name no result of the instruction that they serve.
      const bool is_written = written.op == "move" && name.ends_with(written.outs[0]);
      const bool is_added = instruction.opcode == vm::Opcode::move && !is_written;
      if (is_added && written.op != "return" && written.op != "call") continue;
      std::string type = !entry.is_reached ? "never reached" : entry.fails ? "fails if reached" : "";
      if (type.empty()) {
        const std::string values = analysis.values_text(entry.results[i]);
        type = cat({analysis.type_text(entry.results[i]), values.empty() ? "" : " = ", values});
      }
      const std::string_view operation = is_added ? "move" : std::string_view(written.op);
      table.add(cat({place_of(executable, instruction.origin), "  ", printable(analysis.names.shortened(name)), " = ",
                     printable(operation)}),
                type);
    }
  }
  return table.text(heading);
}

std::string condition_lines(const ReportAnalysis& analysis) {
  const vm::Executable& executable = analysis.store.executable();
  Table table;
  std::unordered_set<const DimNode*> listed;
  for (const auto& [condition, site] : analysis.conditions) {
    if (!listed.insert(condition.node()).second) continue;
    const vm::Instruction& instruction = executable.functions[site.function].code[site.pc];
    const std::string reason = describe(executable, {SymbolOrigin::Kind::computed, site});
    table.add(printable(to_string(condition)), instruction.opcode == vm::Opcode::enter ? "declared" : "for " + reason);
  }
  return table.text("conditions on the inputs");
}

std::string legend_lines(ReportAnalysis& analysis) {
  Table table;
  for (const std::uint32_t symbol : analysis.mentioned) {
    const SymbolOrigin& origin = analysis.store.origins()[symbol];
    if (origin.is_input()) continue;
    table.add(cat({"?", origin.label}), "from " + describe(analysis.store.executable(), origin));
  }
  return table.text("known only during a run");
}

std::string memory_lines(const Module& module, std::uint32_t function, GivenInputs given) {
  std::vector<InputSketch> sketches;
  for (const bytecode::Input& input : module.executable().source.functions[function].inputs) {
    if (sketches.size() < given.size() && given[sketches.size()]) {
      sketches.push_back(*given[sketches.size()]);
      continue;
    }
    if (!input.shape || !input.is_tensor()) return "";
    InputSketch& sketch = sketches.emplace_back();
    for (const bytecode::Dimension& axis : *input.shape) {
      if (!axis.size) return "";
      sketch.shape.push_back(*axis.size);
    }
  }
  const std::optional<Footprint> footprint = predict_footprint(module, function, sketches);
  if (!footprint) return "peak memory: depends on the contents of tensors\n";
  return cat({"peak memory: ", footprint->peak_bytes, " bytes (arena ", footprint->arena_bytes, ", of which at most ",
              footprint->live_bytes, " are in use at once)\n"});
}

/// Once any input is given, those with defaults are taken to be left out, as in a run.
std::vector<std::optional<InputSketch>> with_defaults(const vm::Executable& executable, std::uint32_t function,
                                                      GivenInputs given) {
  if (std::none_of(given.begin(), given.end(), [](const auto& sketch) { return sketch.has_value(); })) return {};
  std::vector<std::optional<InputSketch>> inputs(given.begin(), given.end());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = executable.source.functions[function].inputs[i].default_constant;
    for (std::size_t k = 0; !inputs[i] && !name.empty() && k < executable.source.constants.size(); ++k) {
      const Tensor& value = executable.constants[k];
      if (executable.source.constants[k].name == name)
        inputs[i] = {{value.shape().begin(), value.shape().end()}, value};
    }
  }
  return inputs;
}

/// For an output that inference did not reach: the type of the nearest write to it before the function's last return.
ops::RegisterType output_type(const vm::Executable& executable, std::uint32_t function, std::size_t output) {
  const std::vector<vm::Instruction>& code = executable.functions[function].code;
  const auto is_return = [](const vm::Instruction& instruction) { return instruction.opcode == vm::Opcode::ret; };
  const auto last_return = std::find_if(code.rbegin(), code.rend(), is_return);
  if (last_return == code.rend()) return {};
  const vm::Operand returned = last_return->args[output];
  if (returned.kind == vm::Operand::Kind::constant) return {executable.constants[returned.index].dtype()};
  for (auto earlier = last_return; earlier != code.rend(); ++earlier) {
    const auto out = std::find(earlier->outs.begin(), earlier->outs.end(), returned.index);
    if (out != earlier->outs.end()) return earlier->out_types[out - earlier->outs.begin()];
  }
  const std::vector<bytecode::Input>& inputs = executable.source.functions[function].inputs;
  if (returned.index >= inputs.size()) return {};
  return {inputs[returned.index].dtype, inputs[returned.index].kind};
}

}  // namespace

std::vector<ValueInfo> output_shapes(const vm::Executable& executable, std::uint32_t function, GivenInputs inputs) {
  const auto analysis = ReportAnalysis::of(executable, function, with_defaults(executable, function, inputs));
  std::vector<ValueInfo> outputs;
  for (const std::string& name : executable.source.functions[function].outputs) {
    const Fact* fact = analysis->outputs[outputs.size()];
    const ops::RegisterType type = fact != nullptr ? fact->type : output_type(executable, function, outputs.size());
    ValueInfo& output = outputs.emplace_back(ValueInfo{name, type.dtype, type.kind == ValueKind::sequence, type.kind});
    if (fact == nullptr || fact->value == nullptr) continue;
    output.shape.emplace();
    for (const Dim dim : *fact->shape) {
      const Dim size = analysis->pool.simplify(dim);
      Dimension& dimension = output.shape->emplace_back();
      if (size.is_constant()) {
        dimension.size = size.value();
      } else if (analysis->depends_on_inputs_alone(size)) {
        dimension.symbol = to_string(size);
      }
    }
  }
  return outputs;
}

std::string condition_report(const vm::Executable& executable, std::uint32_t function) {
  return condition_lines(*ReportAnalysis::of(executable, function, {}));
}

std::string shape_report(const Module& module, std::uint32_t function, GivenInputs inputs) {
  const vm::Executable& executable = module.executable();
  const bytecode::Function& source = executable.source.functions[function];
  const std::vector<std::optional<InputSketch>> given = with_defaults(executable, function, inputs);
  const auto analysis = ReportAnalysis::of(executable, function, given);

  Table input_lines;
  for (std::size_t i = 0; i < source.inputs.size(); ++i) {
    input_lines.add(printable(source.inputs[i].name), analysis->type_text(analysis->inputs[i]));
  }
  std::string text = input_lines.text("inputs") + register_lines(*analysis, function, "registers");
  for (const auto& [index, entries] : analysis->functions) {
    if (index == function) continue;
    const std::string name = printable(executable.source.functions[index].name);
    text += register_lines(*analysis, index, cat({"registers of ", name, ", in its last call"}));
  }
  Table output_lines;
  for (std::size_t i = 0; i < source.outputs.size(); ++i) {
    output_lines.add(printable(source.outputs[i]), analysis->type_text(analysis->outputs[i]));
  }
  text += output_lines.text("outputs");
  return text + condition_lines(*analysis) + legend_lines(*analysis) + memory_lines(module, function, given);
}

}  // namespace shapevm::compiler
