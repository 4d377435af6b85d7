// Merges the facts of paths that meet. At the head of a loop, a fact can only widen, and only a few times.
#include <algorithm>
#include <utility>

#include "compiler/graph/graph.hpp"
#include "compiler/infer/facts.hpp"
#include "shape/node.hpp"

namespace shapevm::compiler {

namespace {

bool is_invariant(Dim dim, const Meeting& meeting) {
  return meeting.loop == 0 || dim.is_constant() ||
         std::cmp_less(dim.node()->newest_symbol, meeting.first_varying_symbol);
}

}  // namespace

Dim FactStore::merge_sizes(Dim known, Dim arriving, Meeting& meeting, Range range) {
  const Dim a = pool_.simplify(known);
  const Dim b = pool_.simplify(arriving);
  if (a == b) return known;
  const SymbolOrigin origin{.kind = SymbolOrigin::Kind::merged, .site = meeting.site, .loop = meeting.loop};
  if (meeting.loop != 0) {
    const bool is_widest = is_kind(known, DimKind::symbol) && origins_[known.node()->constant].loop == meeting.loop;
    return is_widest ? known : unnamed_symbol(origin, range);
  }
  const auto address = [](Dim dim) { return reinterpret_cast<std::intptr_t>(dim.node()); };
  const auto [entry, is_new] = meeting.symbols.try_emplace({address(a), a.value(), address(b), b.value()});
  if (is_new) {
    const Range x = range_of(a);
    const Range y = range_of(b);
    entry->second = unnamed_symbol(origin, {std::min(x.lowest, y.lowest), std::max(x.highest, y.highest)});
  }
  return entry->second;
}

const Fact* FactStore::merge_sequences(const Fact& known, const Fact& arriving, Meeting& meeting) {
  Fact merged = known;
  merged.length = merge_sizes(known.length, arriving.length, meeting);
  if (known.length == 0) {
    merged.shape = arriving.shape;
  } else if (arriving.length != 0 &&
             (!known.shape || !arriving.shape || known.shape->size() != arriving.shape->size())) {
    merged.shape.reset();
  }
  for (std::size_t axis = 0; merged.shape && arriving.length != 0 && axis < merged.shape->size(); ++axis) {
    Dim& size = (*merged.shape)[axis];
    const bool is_shared = known.length == 0 ? is_invariant(size, meeting)
                                             : pool_.simplify(size) == pool_.simplify((*arriving.shape)[axis]);
    if (!is_shared) size = any_size;
  }
  return merged.length == known.length && merged.shape == known.shape ? &known : keep(std::move(merged));
}

// For a register that is not set when the loop starts, such as the result of hoisted code. A symbol that was made in
// the loop would mean one value in the last turn and another in this one.
const Fact* FactStore::first_at_loop(const Fact& arriving, Meeting& meeting) {
  if (!arriving.type.is_tensor()) return merge_sequences({arriving.type}, arriving, meeting);
  if (!arriving.shape) return &arriving;
  const SymbolOrigin origin{.kind = SymbolOrigin::Kind::merged, .site = meeting.site, .loop = meeting.loop};
  const auto is_kept = [&](Dim dim) { return is_invariant(dim, meeting); };
  const Node& node = *edge_of(arriving.value)->node;
  if (!node.element) {
    const std::optional<Dims> values = graph_.known_values(arriving.value);
    if (values && std::all_of(values->begin(), values->end(), is_kept) && all_constant(*arriving.shape))
      return &arriving;
  }
  Dims shape = *arriving.shape;
  for (Dim& size : shape) size = is_kept(size) ? size : unnamed_symbol(origin);
  return tensor(with_element_symbols(arriving.type.dtype, shape, {origin.kind, origin.site}), meeting.loop);
}

const Fact* FactStore::merge(const Fact* known, const Fact* arriving, Meeting& meeting) {
  if (known == nullptr) return meeting.loop == 0 ? arriving : first_at_loop(*arriving, meeting);
  // The verifier lets no instruction read a register whose type depends on the path.
  if (known == arriving || known->type != arriving->type) return known;
  if (!known->type.is_tensor()) return merge_sequences(*known, *arriving, meeting);
  if (known->value == arriving->value || !known->shape) return known;
  if (!arriving->shape || arriving->shape->size() != known->shape->size()) return unknown(known->type, meeting.site);

  Dims shape = *known->shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = merge_sizes(shape[axis], (*arriving->shape)[axis], meeting);
  }
  const bool has_same_shape = shape == *known->shape;
  if (has_same_shape && meeting.loop != 0 && known->loop == meeting.loop) return known;
  if (has_same_shape && meeting.loop == 0 && all_constant(shape)) {
    std::optional<Dims> values = graph_.known_values(known->value);
    const std::optional<Dims> others = values ? graph_.known_values(arriving->value) : std::nullopt;
    for (std::size_t i = 0; others && i < others->size(); ++i)
      (*values)[i] = merge_sizes((*values)[i], (*others)[i], meeting);
    if (others) return tensor(graph_.from_dims(*values, shape, known->type.dtype));
  }
  return tensor(with_element_symbols(known->type.dtype, shape, {SymbolOrigin::Kind::merged, meeting.site}),
                meeting.loop);
}

}  // namespace shapevm::compiler
