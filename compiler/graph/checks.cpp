// The graph's checks, and the assumptions that make a variant.
#include <algorithm>

#include "compiler/graph/graph.hpp"
#include "shape/node.hpp"

namespace shapevm::compiler {

void Graph::record(Dim condition, bool is_assumption) {
  if (condition.is_constant()) return;
  checks_.push_back({condition, pc_, is_assumption});
  if (options_.learn) pool_.learn(condition);
}

std::optional<std::int64_t> Graph::evaluate(Dim dim) { return dim.is_constant() ? dim.value() : pool_.sample(dim); }

void Graph::require(Dim condition, std::string_view message, const Dims& shown, std::optional<std::int64_t> axis) {
  condition = pool_.simplify(condition);
  const std::optional<std::int64_t> holds = evaluate(condition);
  // With no value, an expression has either overflowed or met a symbol that has no sample.
  if (holds ? *holds != 0 : !options_.sampled && condition != overflowed()) {
    record(condition, false);
    return;
  }
  CheckFailed failure{error_code_, {}, shown, axis};
  bool has_overflowed = false;
  for (const Dim dim : shown) {
    const std::size_t hole = message.find("{}");
    if (hole == std::string_view::npos) break;
    const std::optional<std::int64_t> value = evaluate(pool_.simplify(dim));
    has_overflowed = has_overflowed || (!holds && !value);
    failure.message.append(message.substr(0, hole)).append(value ? std::to_string(*value) : to_string(dim));
    message.remove_prefix(hole + 2);
  }
  failure.message += message;
  if (has_overflowed) failure.message = "a size overflows int64";
  throw failure;
}

bool Graph::may_assume(Dim condition) const { return options_.assumes_elements || is_of_sizes(condition); }

bool Graph::expect(Dim condition) {
  condition = pool_.simplify(condition);
  if (!options_.assumes_patterns || !may_assume(condition)) return condition == 1;
  const std::optional<std::int64_t> holds = evaluate(condition);
  if (holds ? *holds == 0 : options_.sampled || condition == overflowed()) return false;
  if (options_.speculate) record(condition, true);
  return true;
}

bool Graph::decide(Dim condition, bool usual) {
  condition = pool_.simplify(condition);
  const std::optional<std::int64_t> holds = evaluate(condition);
  if (!holds && options_.sampled) require(computable(condition), "a size overflows int64", {condition});
  if (!holds && !options_.speculate) throw Undecided{};
  const bool outcome = holds ? *holds != 0 : usual;
  record(outcome ? condition : negate(condition), true);
  return outcome;
}

Dim Graph::choose(Dim condition, bool usual, Dim then, Dim otherwise) {
  const Dim general = pool_.simplify(select(condition, then, otherwise));
  then = pool_.simplify(then);
  otherwise = pool_.simplify(otherwise);
  if (!options_.speculate || general == then || general == otherwise) return general;
  if (!options_.assumes_patterns || !may_assume(pool_.simplify(condition))) return general;
  return pool_.simplify(decide(condition, usual) ? then : otherwise);
}

std::int64_t Graph::fixed(Dim dim) {
  dim = pool_.simplify(dim);
  const std::optional<std::int64_t> value = evaluate(dim);
  if (!value) {
    if (options_.sampled) require(computable(dim), "a size overflows int64", {dim});
    throw Undecided{};
  }
  record(equal(dim, *value), true);
  return *value;
}

Dim Graph::broadcast_sizes(Dim a, Dim b, std::int64_t axis) {
  a = pool_.simplify(a);
  b = pool_.simplify(b);
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (options_.speculate) {
    if (expect(equal(a, b))) return pool_.simplify(b.is_constant() ? b : a);
    if (expect(equal(a, 1))) return pool_.simplify(b);
    if (expect(equal(b, 1))) return pool_.simplify(a);
  }
  require(broadcastable(a, b), "cannot broadcast axis {}: {} against {}", {axis, a, b}, axis);
  return pool_.simplify(broadcast(a, b));
}

Dims Graph::broadcast_shapes(const Dims& a, const Dims& b) {
  Dims shape(std::max(a.size(), b.size()));
  for (std::size_t back = 1; back <= shape.size(); ++back) {
    const auto size = [back](const Dims& dims) { return back <= dims.size() ? dims[dims.size() - back] : Dim(1); };
    shape[shape.size() - back] = broadcast_sizes(size(a), size(b), -static_cast<std::int64_t>(back));
  }
  return shape;
}

}  // namespace shapevm::compiler
