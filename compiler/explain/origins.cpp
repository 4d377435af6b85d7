// Runs inference again for the run at hand, with a symbol of its own for each axis and small value of each input.
#include "compiler/explain/origins.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "core/text.hpp"
#include "shape/polynomial.hpp"

namespace shapevm::compiler {
namespace {

using Kind = SymbolOrigin::Kind;

constexpr std::size_t most_named_symbols = 8;

bool is_plain_name(std::string_view name) { return name.find_first_of(" +-*/%()") == std::string_view::npos; }

/// Applies `rewrite` to each node, with the results for its args.
Dim rewritten(Dim dim, const std::function<Dim(const DimNode&, const Dims&)>& rewrite) {
  std::unordered_map<const DimNode*, Dim> done;
  const auto result_for = [&](Dim arg) { return arg.is_constant() ? arg : done.at(arg.node()); };
  visit_upwards(
      dim, [&](const DimNode& node) { return done.contains(&node); },
      [&](const DimNode& node) {
        Dims args = node.args;
        for (Dim& arg : args) arg = result_for(arg);
        done[&node] = rewrite(node, args);
      });
  return result_for(dim);
}

/// The arg that gives `node` its value on the samples, if one does.
std::optional<std::size_t> winner(DimPool& pool, const DimNode& node) {
  const bool is_extreme = node.kind == DimKind::min || node.kind == DimKind::max;
  if (!is_extreme && node.kind != DimKind::select && node.kind != DimKind::broadcast) return std::nullopt;
  const std::optional<std::int64_t> first = pool.sample(node.args[0]);
  if (first && node.kind == DimKind::select) return *first != 0 ? 1 : 2;
  const std::optional<std::int64_t> value = pool.sample(Dim(&node));
  if (!value) return std::nullopt;
  return value == first ? 0 : 1;
}

/// One analysis of the run, as far as the failed instruction.
class Tracer {
 public:
  /// An input can serve as a list of sizes only if its own shape is a constant. Then its axes cannot be traced.
  Tracer(const vm::Executable& executable, const Incident& incident, bool traces_axes_of_lists)
      : executable_(executable), incident_(incident), store_(executable, pool_) {
    const std::uint32_t function = incident.stack[0].function;
    Facts inputs = store_.declared_inputs(function, false);
    for (std::uint32_t i = 0; i < std::min(inputs.size(), incident.inputs.size()); ++i) {
      const std::optional<InputSketch>& sketch = incident.inputs[i];
      if (!sketch) continue;
      const bool is_list = sketch->value && !is_float(inputs[i]->type.dtype) && sketch->shape.size() <= 1 &&
                           sketch->value.size() <= Graph::max_tracked;
      inputs[i] = store_.traced_input(function, i, *sketch, traces_axes_of_lists || !is_list);
    }
    Flow(store_, {.learns = false, .follows_turns = true}).run(function, inputs, [&](const Visit& visit) {
      if (matches(visit)) facts_ = visit.operands;
      note_makers(visit);
      return facts_.empty();
    });
  }

  /// Returns whether the origin is all inputs and constants.
  bool fill(std::size_t operand, Clash& clash) {
    const std::optional<Dim> dim = operand < facts_.size() ? find(facts_[operand], clash) : std::nullopt;
    if (!dim) return false;
    const Dim source = without_quotients(resolved(pool_, *dim));
    if (pool_.sample(source).value_or(clash.value) != clash.value) return false;
    const std::vector<std::uint32_t> symbols = symbols_of(source);
    clash.inputs.clear();
    for (const std::uint32_t symbol : symbols) {
      const SymbolOrigin& origin = store_.origins()[symbol];
      if (!origin.is_input()) continue;
      const std::string& name = executable_.source.functions[origin.site.function].inputs[origin.input].name;
      if (std::find(clash.inputs.begin(), clash.inputs.end(), name) == clash.inputs.end()) clash.inputs.push_back(name);
    }
    clash.origin = symbols.empty()                    ? constant_origin(facts_[operand], clash)
                   : is_kind(source, DimKind::symbol) ? describe(executable_, store_.origins()[symbols[0]])
                                                      : expression_text(source, symbols, clash.value);
    return std::all_of(symbols.begin(), symbols.end(),
                       [&](auto symbol) { return store_.origins()[symbol].is_input(); });
  }

 private:
  struct Maker {
    vm::Site site;
    Facts operands;
  };

  void note_makers(const Visit& visit) {
    const vm::Site site = visit.stack.back();
    const vm::Instruction& instruction = executable_.functions[site.function].code[site.pc];
    for (std::size_t i = 0; i < instruction.args.size() && i < visit.operands.size(); ++i) {
      const auto [kind, index] = instruction.args[i];
      if (kind == vm::Operand::Kind::constant) constants_.try_emplace(visit.operands[i], index);
    }
    for (const Fact* result : visit.results) {
      // A move passes on a fact that was made earlier.
      if (std::ranges::count(visit.operands, result) == 0) makers_.try_emplace(result, Maker{site, visit.operands});
    }
  }

  /// Where `fact` has `value` whatever the inputs are. Axes count from the end, and that of `near` is tried first.
  std::optional<Clash> place_of(const Fact* fact, const Clash& near) {
    if (fact == nullptr || fact->value == nullptr) return std::nullopt;
    const Dims& shape = *fact->shape;
    const auto is_fixed = [&](Dim dim) { return resolved(pool_, dim) == near.value; };
    const std::int64_t rank = std::ssize(shape);
    if (!near.is_element && -near.index <= rank && is_fixed(shape[rank + near.index])) return near;
    const Dims values = store_.graph().known_values(fact->value).value_or(Dims());
    if (const auto found = std::ranges::find_if(values, is_fixed); found != values.end()) {
      return Clash{found - values.begin(), true, near.value};
    }
    const auto found = std::ranges::find_if(shape, is_fixed);
    return found != shape.end() ? std::optional(Clash{found - shape.end(), false, near.value}) : std::nullopt;
  }

  /// Follows a size that is the same in every run back through the operands that have it, to a constant.
  std::string constant_origin(const Fact* fact, Clash place) {
    if (!place.is_element && place.index >= 0) place.index -= std::ssize(*fact->shape);
    std::string origin = "a constant";
    for (std::size_t steps = 0; !constants_.contains(fact); ++steps) {
      const auto maker = makers_.find(fact);
      if (maker == makers_.end() || steps > makers_.size()) return origin;
      origin = describe(executable_, {Kind::computed, maker->second.site});
      int best = -1;
      const Clash near = place;
      for (const Fact* operand : maker->second.operands) {
        const std::optional<Clash> found = place_of(operand, near);
        if (!found) continue;
        const bool is_same_place = found->index == near.index && found->is_element == near.is_element;
        const int score = (is_same_place ? 2 : 0) + (constants_.contains(operand) ? 1 : 0);
        if (score <= best) continue;
        best = score;
        fact = operand;
        place = *found;
      }
      if (best < 0) return origin;
    }
    const std::vector<bytecode::Constant>& named = executable_.source.constants;
    if (constants_[fact] >= named.size()) return origin == "a constant" ? "a literal" : "a literal of " + origin;
    return cat({"constant ", quote(named[constants_[fact]].name), place.is_element ? " element " : " axis ",
                place.is_element ? place.index : place.index + std::ssize(*fact->shape)});
  }

  /// In a loop, the first turn whose operands are those of the failure.
  bool matches(const Visit& visit) {
    const auto is_same = [](vm::Site a, vm::Site b) { return a.function == b.function && a.pc == b.pc; };
    if (!std::equal(visit.stack.rbegin(), visit.stack.rend(), incident_.stack.rbegin(), incident_.stack.rend(),
                    is_same)) {
      return false;
    }
    const auto agree = [&](const Dims& dims, const std::vector<std::int64_t>& numbers) {
      return std::equal(dims.begin(), dims.end(), numbers.begin(), numbers.end(), [&](Dim dim, std::int64_t number) {
        return number == any_size || pool_.sample(dim).value_or(number) == number;
      });
    };
    for (std::size_t i = 0; i < std::min(visit.operands.size(), incident_.operands.size()); ++i) {
      const Fact* fact = visit.operands[i];
      const std::optional<ConcreteOperand>& operand = incident_.operands[i];
      if (fact == nullptr || fact->value == nullptr || !operand) continue;
      if (!agree(*fact->shape, operand->shape)) return false;
      const std::optional<Dims> values = operand->values ? store_.graph().known_values(fact->value) : std::nullopt;
      if (values && !agree(*values, *operand->values)) return false;
    }
    return true;
  }

  std::optional<Dim> find(const Fact* fact, const Clash& clash) {
    if (fact == nullptr || fact->value == nullptr) return std::nullopt;
    const Dims& shape = *fact->shape;
    if (!clash.is_element) return shape.at(clash.index < 0 ? clash.index + shape.size() : clash.index);
    try {
      const Dims values = store_.graph().values(fact->value);
      if (clash.index < static_cast<std::int64_t>(values.size())) return values[clash.index];
    } catch (const Undecided&) {
    } catch (const CheckFailed&) {
      // Too many to be sizes.
    }
    return std::nullopt;
  }

  /// A reshape that infers a size from another input's batch gives `batch * total // batch`, where each `batch` is an
  /// axis of its own. If equal axes of one name cancel, the inputs that only lent theirs are not to blame.
  Dim without_quotients(Dim dim) {
    const std::vector<std::uint32_t> symbols = symbols_of(dim);
    const std::vector<SymbolOrigin>& origins = store_.origins();
    std::unordered_map<std::uint32_t, int> symbols_per_input;
    for (const std::uint32_t symbol : symbols) symbols_per_input[origins[symbol].input] += origins[symbol].is_input();

    std::map<std::pair<std::string, std::int64_t>, const DimNode*> kept;
    const auto entry_for = [&](const DimNode& node) {
      const bool is_axis = node.kind == DimKind::symbol && origins[node.constant].kind == Kind::input_axis;
      return is_axis && node.sample ? &kept[{node.pool->symbol_names[node.constant], *node.sample}] : nullptr;
    };
    const auto weight = [&](const DimNode* node) { return symbols_per_input[origins[node->constant].input]; };
    rewritten(dim, [&](const DimNode& node, const Dims&) {
      const DimNode** entry = entry_for(node);
      if (entry != nullptr && (*entry == nullptr || weight(&node) > weight(*entry))) *entry = &node;
      return Dim(&node);
    });
    bool has_cancelled = false;
    const Dim merged = rewritten(dim, [&](const DimNode& node, const Dims& args) {
      if (const DimNode** entry = entry_for(node)) return Dim(*entry);
      const bool divides = node.kind == DimKind::floor_div && pool_.sample(args[1]).value_or(0) != 0;
      const std::optional<Polynomial> quotient =
          divides ? divide(Polynomial(args[0]), Polynomial(args[1])) : std::nullopt;
      has_cancelled = has_cancelled || quotient;
      return quotient ? quotient->to_dim() : with_args(node, args);
    });
    return has_cancelled ? merged : dim;
  }

  /// Such as "past + seq = 12, where past is input 'cache' axis 2 and seq is input 'ids' axis 1".
  std::string expression_text(Dim dim, const std::vector<std::uint32_t>& symbols, std::int64_t value) {
    const std::vector<std::string>& names = dim.node()->pool->symbol_names;
    DimPool printed;
    std::unordered_map<std::int64_t, Dim> renamed;
    std::vector<std::string> legend;
    std::unordered_map<std::string, int> uses;
    for (const std::uint32_t symbol : symbols) ++uses[names[symbol]];
    for (const std::uint32_t symbol : symbols) {
      const SymbolOrigin& origin = store_.origins()[symbol];
      const bool is_clear = uses[names[symbol]] == 1 && is_plain_name(names[symbol]);
      const std::string name = !origin.is_input() ? cat({"?", renamed.size() + 1})
                               : is_clear         ? names[symbol]
                                                  : positional_name(executable_, origin);
      renamed[symbol] = printed.symbol(name, {});
      if (legend.size() < most_named_symbols) {
        legend.push_back(cat({name, origin.is_input() ? " is " : " is from ", describe(executable_, origin)}));
      }
    }
    const Dim shown = rewritten(dim, [&](const DimNode& node, const Dims& args) {
      return node.kind == DimKind::symbol ? renamed.at(node.constant) : with_args(node, args);
    });
    const std::string last = std::move(legend.back());
    legend.pop_back();
    return cat({to_string(shown), " = ", value, ", where ", join(legend), legend.empty() ? "" : " and ", last});
  }

  const vm::Executable& executable_;
  const Incident& incident_;
  DimPool pool_;
  FactStore store_;
  Facts facts_;
  std::unordered_map<const Fact*, Maker> makers_;
  std::unordered_map<const Fact*, std::uint32_t> constants_;  ///< Their numbers.
};

}  // namespace

Dim resolved(DimPool& pool, Dim dim) {
  return rewritten(dim, [&](const DimNode& node, const Dims& args) {
    const std::optional<std::size_t> side = winner(pool, node);
    return side ? args[*side] : with_args(node, args);
  });
}

std::string describe(const vm::Executable& executable, const SymbolOrigin& origin) {
  if (origin.is_input()) {
    const bytecode::Input& input = executable.source.functions[origin.site.function].inputs[origin.input];
    if (origin.kind == Kind::input_axis) return cat({"input ", quote(input.name), " axis ", origin.index});
    if (input.shape && input.shape->empty()) return cat({"the value of input ", quote(input.name)});
    return cat({"input ", quote(input.name), " element ", origin.index});
  }
  const vm::Instruction& instruction = executable.functions[origin.site.function].code[origin.site.pc];
  const Location location = vm::locations_of(executable, origin.site).front();
  const std::string place = cat({printable(location.function), ":", location.position});
  if (origin.kind == Kind::merged) return "the paths that meet at " + place;
  if (instruction.opcode == vm::Opcode::enter) return "an input of " + printable(location.function);
  return cat({instruction.op != nullptr ? printable(instruction.op->name) : "the instruction", " at ", place});
}

void trace_origins(const vm::Executable& executable, const Incident& incident, std::span<OperandFacts> operands) {
  std::vector<std::pair<std::size_t, Clash*>> open;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    for (Clash& clash : operands[i].clashes) {
      if (clash.origin.empty()) open.emplace_back(i, &clash);
    }
  }
  for (const bool traces_axes_of_lists : {true, false}) {
    if (open.empty()) return;
    Tracer tracer(executable, incident, traces_axes_of_lists);
    std::erase_if(open, [&](const std::pair<std::size_t, Clash*>& entry) {
      Clash traced = *entry.second;
      const bool is_complete = tracer.fill(entry.first, traced);
      if (is_complete || entry.second->origin.empty()) *entry.second = std::move(traced);
      return is_complete;
    });
  }
}

}  // namespace shapevm::compiler
