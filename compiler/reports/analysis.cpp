#include "compiler/reports/analysis.hpp"

#include <algorithm>

#include "compiler/explain/origins.hpp"
#include "compiler/graph/graph.hpp"
#include "core/text.hpp"
#include "shape/node.hpp"

namespace shapevm::compiler {

std::unique_ptr<ReportAnalysis> ReportAnalysis::of(const vm::Executable& executable, std::uint32_t function,
                                                   GivenInputs given) {
  auto analysis = std::make_unique<ReportAnalysis>(executable);
  if (!analysis->run(function, given, true)) return analysis;
  // The failure may rest on a hint, which a run is free to break.
  analysis = std::make_unique<ReportAnalysis>(executable);
  if (const std::optional<Error> error = analysis->run(function, given, false)) throw *error;
  return analysis;
}

std::optional<Error> ReportAnalysis::run(std::uint32_t function, GivenInputs given, bool trusts_hints) {
  const vm::Executable& executable = store.executable();
  inputs = store.declared_inputs(function, trusts_hints);
  for (std::uint32_t i = 0; i < given.size(); ++i) {
    if (given[i]) inputs[i] = store.given_input(function, i, *given[i]);
  }
  const FlowResult result =
      Flow(store, {.follows_turns = !given.empty()}).run(function, inputs, [&](const Visit& visit) {
        const vm::Site site = visit.stack.back();
        const std::vector<vm::Instruction>& code = executable.functions[site.function].code;
        std::vector<Entry>& entries = functions[site.function];
        entries.resize(code.size());
        entries[site.pc] = {true, visit.results.size() < code[site.pc].outs.size(), visit.results};
        for (const Check& check : visit.checks) {
          const bool is_rule = !check.is_assumption && !is_kind(check.condition, DimKind::computable);
          if (visit.always_runs && is_rule && depends_on_inputs_alone(check.condition)) {
            conditions.push_back({check.condition, site});
          }
        }
        return true;
      });
  if (result.failure) return explain_certain(store, *result.failure, given);
  outputs = result.outputs;
  outputs.resize(executable.source.functions[function].outputs.size());
  for (auto& [index, entries] : functions) {
    for (std::size_t pc = 1; !result.is_complete && pc < entries.size(); ++pc) {
      entries[pc] = {true, false, Facts(executable.functions[index].code[pc].outs.size())};
    }
  }
  return std::nullopt;
}

bool ReportAnalysis::depends_on_inputs_alone(Dim dim) {
  const auto is_of_inputs = [&](Dim part) { return part.is_constant() || is_of_inputs_.at(part.node()); };
  visit_upwards(
      dim, [&](const DimNode& node) { return is_of_inputs_.contains(&node); },
      [&](const DimNode& node) {
        is_of_inputs_[&node] = node.kind == DimKind::symbol
                                   ? store.origins()[node.constant].is_input()
                                   : std::all_of(node.args.begin(), node.args.end(), is_of_inputs);
      });
  return is_of_inputs(dim);
}

std::string ReportAnalysis::text_of(Dim dim) {
  dim = pool.simplify(dim);
  visit_upwards(
      dim, [&](const DimNode& node) { return printed_.contains(&node); },
      [&](const DimNode& node) {
        printed_.insert(&node);
        if (node.kind == DimKind::symbol) mentioned.insert(static_cast<std::uint32_t>(node.constant));
      });
  return printable(to_string(dim));
}

std::string ReportAnalysis::type_text(const Fact* fact) {
  if (fact == nullptr) return "unknown";
  std::vector<std::string> sizes;
  for (const Dim size : fact->shape.value_or(Dims())) sizes.push_back(size == any_size ? "?" : text_of(size));
  const std::string tensor = cat({fact->type.dtype, "[", fact->shape ? join(sizes) : "...", "]"});
  if (fact->type.kind != ValueKind::sequence) return cat({type_prefix(fact->type.kind), tensor});
  return cat({"sequence of ", text_of(fact->length), " ", tensor});
}

std::string ReportAnalysis::values_text(const Fact* fact) {
  constexpr std::size_t most_values = 8;
  if (fact == nullptr || fact->value == nullptr || fact->shape->size() > 1) return "";
  if (edge_of(fact->value)->node->element && edge_of(fact->value)->view == nullptr) return "";
  const std::optional<Dims> values = store.graph().known_values(fact->value);
  if (!values || values->size() > most_values) return "";
  std::vector<std::string> parts;
  for (const Dim value : *values) parts.push_back(text_of(value));
  return fact->shape->empty() ? parts[0] : cat({"[", join(parts), "]"});
}

}  // namespace shapevm::compiler
