// Interns nodes, records what is learned of them, and keeps expressions up to date with that.
//
// A fact changes one node and marks the nodes above it stale. Simplifying rebuilds stale nodes only, so its cost
// follows what has changed and not how much has been learned.
#include <utility>

#include "shape/polynomial.hpp"

namespace shapevm {
namespace {

// A range that narrows again and again would otherwise rebuild all that depends on it each time.
constexpr std::uint8_t max_announced_narrowings = 8;
// How far a bound on a node is passed down to its args.
constexpr int max_narrowing_depth = 3;

using Table = std::vector<DimPool::State::Entry>;

std::uint64_t hash_of(const DimNode& node) {
  auto hash = static_cast<std::uint64_t>(node.kind);
  const auto mix = [&](std::int64_t value) {
    hash = (hash ^ static_cast<std::uint64_t>(value)) * 0x9e3779b97f4a7c15U;
    hash ^= hash >> 32;
  };
  mix(0);
  mix(node.constant);
  for (const Dim arg : node.args) mix(arg.is_constant() ? arg.value() : ~std::int64_t{arg.node()->id});
  for (const std::int64_t coefficient : node.coefficients) mix(coefficient);
  return hash;
}

// Of the entry that has this structure, or of the free one where it belongs.
std::size_t position_in(const Table& table, std::uint64_t hash, const DimNode& structure) {
  for (std::size_t position = hash;; ++position) {
    position &= table.size() - 1;
    const DimNode* node = table[position].node;
    if (node == nullptr ||
        (table[position].hash == hash && node->kind == structure.kind && node->constant == structure.constant &&
         node->args == structure.args && node->coefficients == structure.coefficients)) {
      return position;
    }
  }
}

Table doubled(const Table& table) {
  Table larger(2 * table.size());
  for (const DimPool::State::Entry& entry : table) {
    if (entry.node != nullptr) larger[position_in(larger, entry.hash, *entry.node)] = entry;
  }
  return larger;
}

Dim follow_replacements(Dim dim) {
  Dim last = dim;
  while (!last.is_constant() && last.node()->replacement) last = *last.node()->replacement;
  while (dim != last) dim = *std::exchange(dim.node()->replacement, last);
  return last;
}

bool is_stale(Dim dim) { return !dim.is_constant() && dim.node()->is_stale; }

void mark_users_stale(const DimNode* changed) {
  std::vector<const DimNode*> pending{changed};
  while (!pending.empty()) {
    const DimNode* node = pending.back();
    pending.pop_back();
    for (const DimUse* use = node->uses; use != nullptr; use = use->next) {
      const DimNode* user = use->user;
      if (!user->replacement && !std::exchange(user->is_stale, true)) pending.push_back(user);
    }
  }
}

void collapse_if_constant(const DimNode* node) {
  const Interval bounds = node->bounds;
  if (bounds.lowest == bounds.highest && fits_int64(bounds.lowest) && !node->replacement) {
    node->pool->replace(node, static_cast<std::int64_t>(bounds.lowest));
  }
}

void rebuild(const DimNode* node) {
  Dims args = node->args;
  for (Dim& arg : args) arg = follow_replacements(arg);
  const bool is_same_polynomial = node->kind <= DimKind::product && args == node->args;
  node->pool->replace(node, is_same_polynomial ? Dim(node) : with_args(*node, args));
  refresh_bounds(*node);
  collapse_if_constant(node);
}

// The stale node that `node` must wait for, if any.
const DimNode* stale_arg(const DimNode* node) {
  for (const Dim arg : node->args) {
    const Dim target = follow_replacements(arg);
    if (!is_stale(target)) continue;
    if (!target.node()->is_being_rewritten) return target.node();
    // Learned equalities have come to define this arg by itself. Forgetting one loses only precision.
    arg.node()->replacement.reset();
    arg.node()->is_stale = false;
  }
  return nullptr;
}

Dim rewrite(DimPool::State& pool, Dim root) {
  struct Session {
    DimPool::State& pool;
    std::vector<const DimNode*> path;
    ~Session() {
      for (const DimNode* node : path) node->is_being_rewritten = false;
      pool.is_rewriting = false;
    }
  } session{pool};
  std::vector<const DimNode*>& path = session.path;
  pool.is_rewriting = true;

  // Every rewrite keeps the value, so stopping early is safe, and contradictory facts cannot make this run for ever.
  std::size_t rebuilds_left = 100 + 4 * pool.nodes.size();
  while (true) {
    if (path.empty()) root = follow_replacements(root);
    if (path.empty() && !is_stale(root)) return root;
    if (const DimNode* next = path.empty() ? root.node() : stale_arg(path.back())) {
      path.push_back(next);
      next->is_being_rewritten = true;
      continue;
    }
    const DimNode* node = path.back();
    path.pop_back();
    node->is_being_rewritten = false;
    if (node->is_stale && rebuilds_left > 0 && !node->replacement) {
      --rebuilds_left;
      rebuild(node);
    }
    node->is_stale = false;
  }
}

// Errs towards yes on a large expression.
bool may_contain(const DimNode* whole, const DimNode* part) {
  std::vector<const DimNode*> pending{whole};
  for (int steps = 0; !pending.empty(); ++steps) {
    const DimNode* node = pending.back();
    pending.pop_back();
    if (node == part || steps > 200) return true;
    for (const Dim arg : node->args) {
      if (!arg.is_constant() && arg.node()->id >= part->id) pending.push_back(arg.node());
    }
  }
  return false;
}

// Solves `zero == 0` for the newest atom that it can. One that comes out with no subtracted term goes first.
void substitute_one_atom(DimPool::State& pool, const Polynomial& zero) {
  const DimNode* best = nullptr;
  Polynomial best_value;
  bool best_is_sum = false;
  for (std::size_t i = zero.terms.size(); i-- > 0 && !best_is_sum;) {
    const auto [coefficient, atom] = zero.terms[i];
    if (atom->kind == DimKind::product || (coefficient != 1 && coefficient != -1)) continue;
    Polynomial value{Dim(atom)};
    bool is_usable = value.add(zero, -coefficient).fits();
    bool is_sum = true;
    for (const Polynomial::Term& term : value.terms) {
      is_usable = is_usable && !may_contain(term.monomial, atom);
      is_sum = is_sum && term.coefficient > 0;
    }
    if (!is_usable || (best != nullptr && !is_sum)) continue;
    best = atom;
    best_value = std::move(value);
    best_is_sum = is_sum;
  }
  if (best != nullptr && !best->replacement) pool.replace(best, best_value.to_dim());
}

// Passes the bounds of `node` down to its args.
void narrow_args(DimPool::State& pool, const DimNode& node, int depth) {
  const Interval bounds = node.bounds;
  const auto is_natural = [](Dim arg) { return arg.node()->bounds.lowest >= 0; };
  const bool is_count = node.kind == DimKind::product && std::all_of(node.args.begin(), node.args.end(), is_natural);
  for (std::size_t i = 0; i < node.args.size(); ++i) {
    const Dim arg = node.args[i];
    if (is_count && bounds.lowest >= 1) pool.narrow(arg, {1, bounds.highest}, depth);
    if (node.kind == DimKind::group) pool.narrow(arg, bounds, depth);
    if (node.kind == DimKind::min) pool.narrow(arg, {bounds.lowest, Interval::infinity}, depth);
    if (node.kind == DimKind::max) pool.narrow(arg, {-Interval::infinity, bounds.highest}, depth);
    if (node.kind == DimKind::sum && (node.coefficients[i] == 1 || node.coefficients[i] == -1)) {
      const Wide sign = node.coefficients[i];
      const Interval others = Polynomial(arg).add(Polynomial(Dim(&node)), -sign).bounds();
      pool.narrow(arg, bounds * Interval{sign, sign} + others, depth);
    }
  }
}

// Records what a comparison says of its total, and adds to `implied` the conditions that follow from it.
void learn_comparison(DimPool::State& pool, const DimNode& node, Dims& implied) {
  const Polynomial compared = Polynomial::compared_by(node);
  const DimNode* total = compared.total_node();
  const Wide constant = node.constant;
  if (node.kind == DimKind::at_least) return pool.narrow(Dim(total), {constant, Interval::infinity});
  if (node.kind == DimKind::below) return pool.narrow(Dim(total), {-Interval::infinity, constant - 1});
  if (node.kind == DimKind::not_equal) {
    if (constant == total->bounds.highest) pool.narrow(Dim(total), {-Interval::infinity, constant - 1});
    if (constant != 0 || total->kind != DimKind::product) return;
    for (const Dim atom : total->args) implied.push_back(not_equal(atom, 0));
    return;
  }
  if (constant == 0 && total->kind == DimKind::either) {
    for (const Dim arg : total->args) implied.push_back(negate(arg));
  } else if (constant == 0 && total->kind == DimKind::floor_mod && not_equal(total->args[1], 0) == 1) {
    implied.push_back(equal(floor_div(total->args[0], total->args[1]) * total->args[1], total->args[0]));
  }
  if (compared.terms.size() > 1 || total->kind == DimKind::product) substitute_one_atom(pool, compared);
  pool.narrow(Dim(total), {constant, constant});
}

}  // namespace

Dim overflowed() {
  static const DimNode node{.kind = DimKind::overflow, .bounds = all_int64, .is_sampled = true};
  return Dim(&node);
}

const DimNode* DimPool::State::find(const DimNode& structure) const {
  return table[position_in(table, hash_of(structure), structure)].node;
}

const DimNode* DimPool::State::intern(DimNode structure) {
  const std::uint64_t hash = hash_of(structure);
  if (const DimNode* known = table[position_in(table, hash, structure)].node) return known;
  // A comparison depends on what is learned of its total, too.
  const bool has_total = is_comparison(structure.kind) && structure.args.size() > 1;
  const DimNode* total = has_total ? Polynomial::compared_by(structure).total_node() : nullptr;

  structure.pool = this;
  structure.id = static_cast<std::uint32_t>(nodes.size());
  DimNode* node = &nodes.emplace_back(std::move(structure));
  const auto record_use = [&](const DimNode* used) { used->uses = &uses.emplace_back(DimUse{node, used->uses}); };
  if (total != nullptr) record_use(total);
  for (const Dim arg : node->args) {
    if (arg.is_constant()) continue;
    record_use(arg.node());
    node->newest_symbol = std::max(node->newest_symbol, arg.node()->newest_symbol);
    node->is_stale = node->is_stale || arg.node()->is_stale || arg.node()->replacement;
  }
  refresh_bounds(*node);
  if (2 * nodes.size() > table.size()) table = doubled(table);
  table[position_in(table, hash, *node)] = {hash, node};
  collapse_if_constant(node);
  return node;
}

void DimPool::State::narrow(Dim dim, Interval bounds, int depth) {
  if (dim.is_constant() || dim == overflowed() || depth > max_narrowing_depth) return;
  Polynomial total(dim);
  bounds = bounds + Interval{-total.constant, -total.constant};
  Wide scale = total.make_primitive();
  if (!total.fits()) return;
  if (scale < 0) {
    bounds = {-bounds.highest, -bounds.lowest};
    scale = -scale;
  }
  if (bounds.lowest > -Interval::infinity) bounds.lowest = ceil_quotient(bounds.lowest, scale);
  if (bounds.highest < Interval::infinity) bounds.highest = floor_quotient(bounds.highest, scale);

  const DimNode* node = total.total_node();
  const Interval narrower = node->bounds.meet(bounds);
  if (node->bounds.within(narrower)) return;
  node->bounds = narrower;
  if (node->narrowings < max_announced_narrowings) {
    ++node->narrowings;
    mark_users_stale(node);
  }
  narrow_args(*this, *node, depth + 1);
  collapse_if_constant(node);
}

void DimPool::State::replace(const DimNode* node, Dim value) {
  value = follow_replacements(value);
  if (value == Dim(node) || node->replacement) return;
  node->replacement = value;
  mark_users_stale(node);
  if (node->kind == DimKind::symbol || node->narrowings > 0) narrow(value, node->bounds);
}

Dim current(Dim dim) {
  dim = follow_replacements(dim);
  return is_stale(dim) && !dim.node()->pool->is_rewriting ? rewrite(*dim.node()->pool, dim) : dim;
}

Dim make_dim(DimNode structure) {
  const Dim owned =
      *std::find_if(structure.args.begin(), structure.args.end(), [](Dim arg) { return !arg.is_constant(); });
  return current(Dim(owned.node()->pool->intern(std::move(structure))));
}

DimPool::DimPool() : state_(new State) {}

DimPool::~DimPool() { delete state_; }

Dim DimPool::symbol(std::string name, Range range, std::optional<std::int64_t> sample) {
  DimNode node{DimKind::symbol};
  node.constant = node.newest_symbol = static_cast<std::int64_t>(state_->symbol_names.size());
  node.bounds = {range.lowest, range.highest};
  node.can_fail = false;
  node.is_sampled = true;
  node.sample = sample;
  state_->symbol_names.push_back(std::move(name));
  return Dim(state_->intern(std::move(node)));
}

void DimPool::learn(Dim condition) {
  Dims pending{condition};
  while (!pending.empty()) {
    const Dim fact = not_equal(pending.back(), 0);
    pending.pop_back();
    if (fact.is_constant() || fact == overflowed()) continue;
    const DimNode& node = *fact.node();
    if (is_comparison(node.kind)) {
      const Dim negation = negate(fact);
      learn_comparison(*state_, node, pending);
      if (!negation.is_constant()) state_->replace(negation.node(), 0);
    } else if (node.kind == DimKind::both) {
      pending.insert(pending.end(), node.args.rbegin(), node.args.rend());
    } else if (node.kind == DimKind::computable) {
      node.args[0].node()->can_fail = false;
    }
    state_->replace(&node, 1);
  }
}

Dim DimPool::simplify(Dim dim) { return current(dim); }

}  // namespace shapevm
