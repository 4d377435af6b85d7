// Draws a program for Graphviz: a node for each instruction, solid edges for values and dashed ones for jumps.
#include <algorithm>
#include <unordered_map>

#include "compiler/reports/analysis.hpp"
#include "compiler/verify/control_flow.hpp"
#include "compiler/verify/size_operands.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

/// `text` as part of a quoted label. Graphviz reads backslashes and HTML entities there.
std::string escaped(std::string_view text) {
  constexpr std::size_t longest = 160;
  const std::string safe = printable(text);
  std::string result;
  for (const char c : safe) {
    const bool starts_character = (static_cast<unsigned char>(c) & 0xc0) != 0x80;
    if (result.size() >= longest && starts_character) return result + "...";
    if (c == '"' || c == '\\') result += '\\';
    result += c;
    if (c == '&') result += "amp;";
  }
  return result;
}

class FunctionDrawing {
 public:
  FunctionDrawing(ReportAnalysis& analysis, std::uint32_t index)
      : analysis_(analysis),
        executable_(analysis.store.executable()),
        index_(index),
        function_(executable_.functions[index]),
        source_(executable_.source.functions[index]),
        entries_(analysis.functions[index]),
        is_drawn_(function_.code.size() + source_.inputs.size(), true),
        is_centre_(is_drawn_.size()) {}

  /// Empty if `part` names no register of this function.
  std::string draw(const std::optional<Surroundings>& part) {
    find_values();
    if (part) choose(*part);
    for (std::uint32_t reg = 0; reg < source_.inputs.size(); ++reg) {
      const Fact* fact = reg < entries_[0].results.size() ? entries_[0].results[reg] : nullptr;
      if (is_drawn_[input_node(reg)])
        add_node(id(input_node(reg)), {source_.inputs[reg].name, analysis_.type_text(fact)}, "#d5e8d4");
    }
    for (std::uint32_t pc = 1; pc < function_.code.size(); ++pc) {
      if (is_drawn_[pc]) draw_instruction(pc);
    }
    for (const auto& [from, to] : values_) {
      const bool goes_back = from >= to && from < function_.code.size();
      add_edge(from, to, goes_back ? " [constraint=false]" : "");
    }
    draw_groups();
    return text_;
  }

 private:
  /// Nodes are numbered by pc, and those of the inputs follow.
  std::uint32_t input_node(std::uint32_t reg) const { return static_cast<std::uint32_t>(function_.code.size()) + reg; }
  std::string id(std::uint32_t node) const {
    return node < input_node(0) ? cat({"f", index_, "_", node}) : cat({"f", index_, "_input", node - input_node(0)});
  }

  void choose(const Surroundings& part) {
    const std::string_view name = analysis_.names.expanded(part.reg);
    const auto reg = static_cast<std::uint32_t>(std::ranges::find(function_.register_names, name) -
                                                function_.register_names.begin());
    is_centre_.assign(is_drawn_.size(), false);
    if (reg < source_.inputs.size()) is_centre_[input_node(reg)] = true;
    for (std::uint32_t pc = 1; pc < function_.code.size(); ++pc)
      is_centre_[pc] = std::ranges::count(function_.code[pc].outs, reg) > 0;
    std::vector<bool> before = is_centre_;
    std::vector<bool> after = is_centre_;
    for (std::size_t step = 0; step < std::min(part.distance, is_drawn_.size()); ++step) {
      const std::vector<bool> was_before = before;
      const std::vector<bool> was_after = after;
      for (const auto& [from, to] : values_) {
        if (was_before[to]) before[from] = true;
        if (was_after[from]) after[to] = true;
      }
      if (before == was_before && after == was_after) break;
    }
    for (std::size_t node = 0; node < is_drawn_.size(); ++node) is_drawn_[node] = before[node] || after[node];
  }

  void add_edge(std::uint32_t from, std::uint32_t to, std::string_view style) {
    if (is_drawn_[from] && is_drawn_[to]) text_ += cat({"    ", id(from), " -> ", id(to), style, ";\n"});
  }

  void add_node(const std::string& node, const std::vector<std::string>& lines, std::string_view colour) {
    std::vector<std::string> label;
    for (const std::string& line : lines) label.push_back(escaped(line));
    text_ += cat({"    ", node, " [label=\"", join(label, "\\n"), "\", fillcolor=\"", colour, "\"];\n"});
  }

  void draw_instruction(std::uint32_t pc) {
    const vm::Instruction& instruction = function_.code[pc];
    const Location location =
        analysis_.names.shortened(executable_.source, vm::locations_of(executable_, {index_, pc}).front());
    std::string title = location.text;
    if (instruction.opcode == vm::Opcode::ret) title = "return " + join(source_.outputs);
    if (instruction.opcode == vm::Opcode::measure) title = "measure " + instruction.op->name;
    if (computes_sizes(instruction)) title = "dims";
    if (instruction.opcode == vm::Opcode::jump) title = "jump";
    if (instruction.opcode == vm::Opcode::move) title = function_.register_names[instruction.outs[0]] + " = move";
    std::vector<std::string> lines{cat({location.function, ":", location.position, "  ", title})};
    for (std::size_t i = 0; i < std::min(instruction.outs.size(), entries_[pc].results.size()); ++i) {
      const std::string values = analysis_.values_text(entries_[pc].results[i]);
      lines.push_back(cat({analysis_.type_text(entries_[pc].results[i]), values.empty() ? "" : " = ", values}));
    }
    const bool is_control = instruction.outs.empty();
    const char* colour = instruction.opcode == vm::Opcode::ret ? "#d5e8d4" : is_control ? "#fff2cc" : "white";
    add_node(id(pc), lines, is_centre_[pc] ? "#f8cecc" : colour);

    const bool is_branch = instruction.opcode == vm::Opcode::branch;
    const auto draw_jump = [&](std::uint32_t target, std::string_view label) {
      add_edge(pc, target,
               cat({" [style=dashed, color=\"#b8860b\", label=\"", label, "\"",
                    target <= pc ? ", constraint=false" : "", "]"}));
    };
    if (is_jump(instruction.opcode)) draw_jump(instruction.target, is_branch ? "then" : "");
    if (is_branch) draw_jump(instruction.otherwise, "else");
    // A jump reads no value, so nothing else would tie it to the code before it.
    if (instruction.opcode == vm::Opcode::jump && pc > 1 && !instruction.is_jump_target) {
      add_edge(pc - 1, pc, " [style=dashed, color=\"#b8860b\"]");
    }
  }

  /// An edge to each read from every write that can reach it.
  void find_values() {
    const ControlFlow flow(function_.code);
    const std::vector<BasicBlock>& blocks = flow.blocks();
    std::vector<std::vector<std::uint32_t>> writes(function_.register_names.size());
    for (std::uint32_t pc = 0; pc < function_.code.size(); ++pc) {
      for (const std::uint32_t reg : function_.code[pc].outs) writes[reg].push_back(pc);
    }
    for (std::uint32_t pc = 1; pc < function_.code.size(); ++pc) {
      const std::vector<std::uint32_t> read = registers_read(function_.code[pc]);
      for (const std::uint32_t reg : std::set<std::uint32_t>(read.begin(), read.end())) {
        const bool is_input = reg < source_.inputs.size();
        std::set<std::uint32_t> writers;  // 0 stands for the input.
        std::set<std::uint32_t> searched;
        std::vector<std::pair<std::uint32_t, std::uint32_t>> pending{{flow.block_of(pc), pc}};
        if (writes[reg].size() + (is_input ? 1 : 0) == 1) {
          writers = {is_input ? 0 : writes[reg][0]};
          pending.clear();
        }
        while (!pending.empty()) {
          const auto [block, before] = pending.back();
          pending.pop_back();
          const auto next = std::lower_bound(writes[reg].begin(), writes[reg].end(), before);
          if (next != writes[reg].begin() && next[-1] >= blocks[block].begin) {
            writers.insert(next[-1]);
            continue;
          }
          if (block == 0 && is_input) writers.insert(0);
          for (const std::uint32_t earlier : blocks[block].predecessors) {
            if (searched.insert(earlier).second) pending.emplace_back(earlier, blocks[earlier].end);
          }
        }
        for (const std::uint32_t writer : writers) values_.emplace_back(writer == 0 ? input_node(reg) : writer, pc);
      }
    }
  }

  /// A box around the instructions of each kernel that does the work of several, in the first variant of each region.
  void draw_groups() {
    std::vector<bool> is_grouped(function_.code.size());
    for (std::uint32_t site = 0; site < function_.code.size(); ++site) {
      const vm::Region* region = function_.sites[site].load(std::memory_order_acquire);
      for (const vm::Step& step : region != nullptr ? std::span(region->steps) : std::span<const vm::Step>()) {
        // Work that several kernels repeat is drawn in the first.
        std::vector<std::uint32_t> members = step.sources;
        std::erase_if(members, [&](std::uint32_t pc) { return pc == 0 || is_grouped[pc] || !is_drawn_[pc]; });
        if (step.sources.size() < 2 || members.empty()) continue;
        text_ += cat({"    subgraph cluster_", id(members[0]), " {\n      label=fused; tooltip=\"",
                      escaped(step.kernel->describe()),
                      "\"; style=filled; fillcolor=\"#dae8fc\"; color=\"#6c8ebf\";\n     "});
        for (const std::uint32_t pc : members) {
          is_grouped[pc] = true;
          text_ += cat({" ", id(pc), ";"});
        }
        text_ += "\n    }\n";
      }
    }
  }

  ReportAnalysis& analysis_;
  const vm::Executable& executable_;
  const std::uint32_t index_;
  const vm::Function& function_;
  const bytecode::Function& source_;
  const std::vector<ReportAnalysis::Entry>& entries_;
  std::vector<bool> is_drawn_;
  std::vector<bool> is_centre_;
  std::vector<std::pair<std::uint32_t, std::uint32_t>> values_;  ///< From the node that writes to one that reads.
  std::string text_;
};

}  // namespace

std::string dot_graph(const Module& module, std::uint32_t function, const std::optional<Surroundings>& part) {
  const auto analysis = ReportAnalysis::of(module.executable(), function, {});
  std::string text =
      "digraph program {\n  graph [fontname=Helvetica, fontsize=11, labeljust=l];\n"
      "  node [fontname=Helvetica, fontsize=10, shape=box, style=\"rounded,filled\"];\n"
      "  edge [fontname=Helvetica, fontsize=9];\n";
  std::vector<std::string> registers;
  bool has_drawn = false;
  for (const auto& [index, entries] : analysis->functions) {
    const std::string drawing = FunctionDrawing(*analysis, index).draw(part);
    for (const std::string& name : module.executable().functions[index].register_names)
      registers.emplace_back(analysis->names.shortened(name));
    if (drawing.empty()) continue;
    has_drawn = true;
    text += cat({"  subgraph cluster_f", index, " {\n    label=\"",
                 escaped(module.executable().source.functions[index].name), "\"; color=gray;\n", drawing, "  }\n"});
  }
  if (part && !has_drawn) {
    throw Error(ErrorCode::invalid_argument,
                cat({"the program has no register ", quote(part->reg), suggestion(part->reg, registers)}));
  }
  return text + "}\n";
}

}  // namespace shapevm::compiler
