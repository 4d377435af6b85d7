// The inside of a Dim, for the algebra itself and for code that walks an expression.
//
// A node's structure never changes. What is known of it grows as its pool learns, and is `mutable`.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "shape/dim.hpp"

namespace shapevm {

using Wide = __int128;

constexpr bool fits_int64(Wide value) { return value == static_cast<std::int64_t>(value); }

/// Inclusive bounds on an exact value, which may lie outside int64.
struct Interval {
  static constexpr Wide infinity = Wide{1} << 100;

  Wide lowest = -infinity;
  Wide highest = infinity;

  bool contains(Wide value) const { return lowest <= value && value <= highest; }
  bool within(Interval other) const { return other.lowest <= lowest && highest <= other.highest; }
  /// The overlap. If there is none, the facts contradict each other or the value overflows, and this gives `*this`.
  Interval meet(Interval other) const {
    const Interval overlap{std::max(lowest, other.lowest), std::min(highest, other.highest)};
    return overlap.lowest <= overlap.highest ? overlap : *this;
  }
};

inline constexpr Interval all_int64{INT64_MIN, INT64_MAX};

Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);

enum class DimKind : std::uint8_t {
  sum,      // constant + the terms, coefficients[i] * args[i]; no arg is a sum
  product,  // of two or more atoms

  // The rest are atoms: a polynomial does not look inside them.
  symbol,    // number `constant`
  overflow,  // never has a value
  group,     // args[0], kept whole because expanding it would give too much
  floor_div,
  ceil_div,
  trunc_div,
  floor_mod,
  min,
  max,
  select,
  broadcast,

  // These are 0 or 1. The first four compare the exact total of their terms with `constant`.
  equal,
  not_equal,
  at_least,
  below,
  both,
  either,
  broadcastable,
  computable,
};

constexpr bool is_comparison(DimKind kind) { return kind >= DimKind::equal && kind <= DimKind::below; }

/// A link in the list of the nodes that depend on one node.
struct DimUse {
  const DimNode* user;
  const DimUse* next;
};

struct DimNode {
  DimKind kind = DimKind::overflow;
  Dims args;  ///< Those of sums, products and comparisons are nodes, by ascending id.
  std::vector<std::int64_t> coefficients;
  std::int64_t constant = 0;

  DimPool::State* pool = nullptr;   ///< Null for the one `overflow` node.
  std::uint32_t id = 0;             ///< Above those of its args.
  std::int64_t newest_symbol = -1;  ///< The highest number of any symbol in it.

  mutable Interval bounds;
  /// An expression with the same value, which takes this one's place from now on.
  mutable std::optional<Dim> replacement;
  mutable const DimUse* uses = nullptr;
  mutable bool can_fail = true;
  /// Something below has changed since this was last simplified. The users of a stale node are stale.
  mutable bool is_stale = false;
  mutable bool is_being_rewritten = false;
  mutable std::uint8_t narrowings = 0;

  mutable bool is_sampled = false;
  mutable std::optional<std::int64_t> sample;
  mutable std::optional<double> estimate_guess;
  mutable double estimate = 0;
};

struct DimPool::State {
  struct Entry {
    std::uint64_t hash = 0;
    const DimNode* node = nullptr;
  };

  /// The node with this structure, or null.
  const DimNode* find(const DimNode& structure) const;
  const DimNode* intern(DimNode structure);
  /// Records that `dim` lies within `bounds`.
  void narrow(Dim dim, Interval bounds, int depth = 0);
  /// Records that `node` equals `value`, which does not contain it.
  void replace(const DimNode* node, Dim value);

  std::deque<DimNode> nodes;
  std::deque<DimUse> uses;
  /// Open addressing. Its size is a power of two, and it is at most half full.
  std::vector<Entry> table = std::vector<Entry>(64);
  std::vector<std::string> symbol_names;
  bool is_rewriting = false;
};

/// The result of arithmetic that overflows for every input.
Dim overflowed();

inline bool is_kind(Dim dim, DimKind kind) { return !dim.is_constant() && dim.node()->kind == kind; }

/// `dim` rewritten with all that its pool has learned.
Dim current(Dim dim);
/// The simplest known form of the node with this structure. At least one of its args is a node.
Dim make_dim(DimNode structure);
/// The operation of `node`, applied to other args.
Dim with_args(const DimNode& node, const Dims& args);

/// Bounds on `dim` wherever it has a value, so within int64.
Interval bounds_of(Dim dim);
/// Tightens `bounds` and `can_fail` from what is known of the args.
void refresh_bounds(const DimNode& node);

// How a sum is evaluated, which samples and shape programs must agree on. Each term is checked for overflow by itself.

/// The term is computed with its coefficient negated, and then subtracted.
constexpr bool is_subtracted(std::int64_t coefficient) { return coefficient < 0 && coefficient != INT64_MIN; }
/// The terms and then the constant are added one by one, with a check each time. Otherwise only the total is checked.
inline bool adds_in_order(const DimNode& sum) {
  return sum.constant >= 0 && std::none_of(sum.coefficients.begin(), sum.coefficients.end(), is_subtracted);
}

/// An atom's operation on numbers, or nothing if it overflows. Not for symbols and comparisons.
std::optional<std::int64_t> evaluate(DimKind kind, std::int64_t a, std::int64_t b = 0, std::int64_t c = 0);
bool holds(DimKind comparison, Wide total, Wide constant);

/// Calls `finish` on each node of `root` that is not `is_done`, args first. `finish` must make it so.
template <typename IsDone, typename Finish>
void visit_upwards(Dim root, IsDone is_done, Finish finish) {
  if (root.is_constant() || is_done(*root.node())) return;
  std::vector<std::pair<const DimNode*, std::size_t>> path{{root.node(), 0}};
  while (!path.empty()) {
    auto& [node, next] = path.back();
    if (next == node->args.size()) {
      finish(*node);
      path.pop_back();
    } else if (const Dim arg = node->args[next++]; !arg.is_constant() && !is_done(*arg.node())) {
      path.emplace_back(arg.node(), 0);
    }
  }
}

}  // namespace shapevm
