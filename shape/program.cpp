// Lays expressions out as lines, each distinct one once.
#include "shape/program.hpp"

#include <array>
#include <unordered_map>
#include <unordered_set>

#include "shape/node.hpp"

namespace shapevm {
namespace {

using Operation = ShapeProgram::Operation;
using Line = ShapeProgram::Line;

struct Operand {
  std::int64_t number = 0;
  bool is_slot = false;
};

using LineKey = std::array<std::int64_t, 4>;

struct LineHash {
  std::size_t operator()(const LineKey& key) const {
    std::uint64_t hash = 0;
    for (const std::int64_t word : key)
      hash = (hash ^ (hash >> 29) ^ static_cast<std::uint64_t>(word)) * 0x9e3779b97f4a7c15U;
    return hash;
  }
};

Operation operation_of(DimKind atom) {
  switch (atom) {
    case DimKind::floor_div:
      return Operation::floor_div;
    case DimKind::ceil_div:
      return Operation::ceil_div;
    case DimKind::trunc_div:
      return Operation::trunc_div;
    case DimKind::floor_mod:
      return Operation::floor_mod;
    case DimKind::min:
      return Operation::min;
    case DimKind::max:
      return Operation::max;
    case DimKind::select:
      return Operation::select;
    case DimKind::broadcast:
      return Operation::broadcast;
    case DimKind::both:
      return Operation::both;
    case DimKind::either:
      return Operation::either;
    default:
      return Operation::broadcastable;
  }
}

// Uses the structure of nodes alone: their bounds may rest on a check that has yet to run.
class Linearizer {
 public:
  Linearizer(std::span<const SymbolSource> sources, std::size_t result_count) : sources_(sources) {
    program_.slot_count = static_cast<std::uint32_t>(result_count);
  }

  ShapeProgram finish() { return std::move(program_); }
  void next_check() { ++failure_; }

  void require(Dim condition) {
    for (Dims pending{condition}; !pending.empty();) {
      const Dim dim = pending.back();
      pending.pop_back();
      const DimNode* node = dim.node();
      if (dim.is_constant() ? dim != 0 : !required_.insert(node).second) continue;
      if (is_kind(dim, DimKind::both)) {
        pending.insert(pending.end(), node->args.rbegin(), node->args.rend());
      } else if (is_kind(dim, DimKind::computable)) {
        compute(node->args[0]);
      } else if (node != nullptr && (is_comparison(node->kind) || node->kind == DimKind::broadcastable)) {
        for (const Dim arg : node->args) compute(arg);
        append(is_comparison(node->kind) ? comparison(*node) : atom(*node));
      } else {
        append(line(Operation::not_equal, compute(dim)));
      }
    }
  }

  // The slots that share a value are written together, while it is at hand.
  void store(std::span<const Dim> results) {
    std::unordered_map<LineKey, std::size_t, LineHash> group_of;
    std::vector<std::vector<std::uint32_t>> groups;
    for (std::uint32_t slot = 0; slot < results.size(); ++slot) {
      const Dim dim = results[slot];
      const LineKey key{reinterpret_cast<std::intptr_t>(dim.node()), dim.value()};
      const std::size_t group = group_of.try_emplace(key, groups.size()).first->second;
      if (group == groups.size()) groups.emplace_back();
      groups[group].push_back(slot);
    }
    for (const std::vector<std::uint32_t>& slots : groups) {
      Line copy = line(Operation::copy, compute(results[slots[0]]));
      for (const std::uint32_t slot : slots) {
        copy.target = slot;
        append(copy);
      }
    }
  }

 private:
  static Line line(Operation operation, Operand a = {}, Operand b = {}, Operand c = {}) {
    const int slot_operands = (a.is_slot ? 1 : 0) | (b.is_slot ? 2 : 0) | (c.is_slot ? 4 : 0);
    return {operation, static_cast<std::uint8_t>(slot_operands), Line::no_target, 0, {a.number, b.number, c.number}};
  }

  void append(Line added) {
    added.failure = failure_;
    program_.lines.push_back(added);
  }

  Operand new_value(Line added) {
    added.target = program_.slot_count++;
    append(added);
    return {added.target, true};
  }

  Operand value(const Line& added) {
    const LineKey key{static_cast<int>(added.operation) << 8 | added.slot_operands, added.operands[0],
                      added.operands[1], added.operands[2]};
    const auto [entry, is_new] = lines_.try_emplace(key);
    if (is_new) entry->second = new_value(added);
    return entry->second;
  }

  Operand known(Dim dim) const { return dim.is_constant() ? Operand{dim.value()} : values_.at(dim.node()); }

  Operand compute(Dim dim) {
    visit_upwards(
        dim, [&](const DimNode& node) { return values_.contains(&node); },
        [&](const DimNode& node) { values_.emplace(&node, from_args(node)); });
    return known(dim);
  }

  struct Part {
    Operand operand;
    bool is_subtracted = false;
  };

  // The terms, each scaled, with the added ones first.
  std::vector<Part> parts_of(const DimNode& node) {
    std::vector<Part> parts;
    for (const bool subtracted : {false, true}) {
      for (std::size_t i = 0; i < node.args.size(); ++i) {
        if (is_subtracted(node.coefficients[i]) != subtracted) continue;
        const std::int64_t factor = subtracted ? -node.coefficients[i] : node.coefficients[i];
        const Operand arg = known(node.args[i]);
        parts.push_back({factor == 1 ? arg : value(line(Operation::multiply, arg, {factor})), subtracted});
      }
    }
    return parts;
  }

  Operand exact_total(std::vector<Part> parts, Operation ending) {
    if (parts[0].is_subtracted) parts.insert(parts.begin(), Part{});
    append(line(Operation::total_start, parts[0].operand));
    for (const Part& part : std::span(parts).subspan(1)) {
      append(line(part.is_subtracted ? Operation::total_subtract : Operation::total_add, part.operand));
    }
    return new_value(line(ending));
  }

  Operand sum(const DimNode& node) {
    std::vector<Part> parts = parts_of(node);
    if (parts[0].is_subtracted) {
      parts.insert(parts.begin(), Part{Operand{node.constant}});
    } else if (node.constant != 0) {
      parts.push_back({{node.constant}});
    }
    if (parts.size() > 2 && !adds_in_order(node)) return exact_total(std::move(parts), Operation::total_value);
    Operand total = parts[0].operand;
    for (const Part& part : std::span(parts).subspan(1)) {
      total = value(line(part.is_subtracted ? Operation::subtract : Operation::add, total, part.operand));
    }
    return total;
  }

  Line comparison(const DimNode& node) {
    std::vector<Part> parts = parts_of(node);
    const bool is_ordering = node.kind == DimKind::at_least || node.kind == DimKind::below;
    const bool is_pair = parts.size() == 2 && parts[1].is_subtracted;
    Operand left = parts[0].operand;
    Operand right{node.constant};
    if (is_pair && is_ordering && node.constant == 1) {
      return node.kind == DimKind::below ? line(Operation::less_equal, left, parts[1].operand)
                                         : line(Operation::less, parts[1].operand, left);
    }
    if (is_pair && node.constant == 0) {
      right = parts[1].operand;
    } else if (parts.size() > 1) {
      if (node.constant != 0) parts.push_back({right, true});
      left = exact_total(std::move(parts), Operation::total_sign);
      right = {};
    }
    if (!is_ordering) return line(node.kind == DimKind::equal ? Operation::equal : Operation::not_equal, left, right);
    return node.kind == DimKind::below ? line(Operation::less, left, right) : line(Operation::less_equal, right, left);
  }

  Line atom(const DimNode& node) const {
    const Operand third = node.args.size() > 2 ? known(node.args[2]) : Operand{};
    return line(operation_of(node.kind), known(node.args[0]), known(node.args[1]), third);
  }

  Operand from_args(const DimNode& node) {
    switch (node.kind) {
      case DimKind::sum:
        return sum(node);
      case DimKind::product: {
        Operand result = known(node.args[0]);
        for (const Dim arg : std::span(node.args).subspan(1))
          result = value(line(Operation::multiply, result, known(arg)));
        return result;
      }
      case DimKind::symbol: {
        const SymbolSource& source = sources_[static_cast<std::size_t>(node.constant)];
        if (!source.is_element) return value(line(Operation::axis, {source.input}, {source.index}));
        return value(line(Operation::element, {source.input}, {source.index}, {static_cast<int>(source.dtype)}));
      }
      case DimKind::overflow:
        return value(line(Operation::add, {INT64_MAX}, {1}));
      case DimKind::group:
        return known(node.args[0]);
      case DimKind::computable:
        return {1};
      default:
        return value(is_comparison(node.kind) ? comparison(node) : atom(node));
    }
  }

  std::span<const SymbolSource> sources_;
  ShapeProgram program_;
  std::int32_t failure_ = 1;
  std::unordered_map<const DimNode*, Operand> values_;
  std::unordered_map<LineKey, Operand, LineHash> lines_;
  std::unordered_set<const DimNode*> required_;
};

}  // namespace

ShapeProgram make_shape_program(std::span<const SymbolSource> sources, std::span<const Dim> checks,
                                std::span<const Dim> results) {
  Linearizer linearizer(sources, results.size());
  for (const Dim check : checks) {
    linearizer.require(check);
    linearizer.next_check();
  }
  linearizer.store(results);
  return linearizer.finish();
}

}  // namespace shapevm
