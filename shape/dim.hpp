// The dimension algebra: int64 expressions over symbols, in which every shape rule is written.
//
// Expressions are simplified as they are built and interned in a DimPool, so `==` is a comparison of identity: equal
// Dims always have equal values. Arithmetic is exact, and a result outside int64 makes the evaluation fail. Nothing
// else fails: division by zero gives 0, and both arms of a `select` may be evaluated. Conditions are 0 or 1.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace shapevm {

struct DimNode;

/// Inclusive bounds. The extremes of int64 stand for "no bound".
struct Range {
  std::int64_t lowest = std::numeric_limits<std::int64_t>::min();
  std::int64_t highest = std::numeric_limits<std::int64_t>::max();
};

/// A constant, or a handle that is valid as long as the pool of its symbols.
class Dim {
 public:
  constexpr Dim(std::int64_t constant = 0) : constant_(constant) {}
  explicit constexpr Dim(const DimNode* node) : node_(node) {}
  constexpr Dim(int constant) : constant_(constant) {}

  constexpr bool is_constant() const { return node_ == nullptr; }
  /// Only for constants.
  constexpr std::int64_t value() const { return constant_; }
  constexpr const DimNode* node() const { return node_; }
  friend constexpr bool operator==(const Dim&, const Dim&) = default;

 private:
  const DimNode* node_ = nullptr;
  std::int64_t constant_ = 0;
};

using Dims = std::vector<Dim>;

// Sums and products are kept as polynomials, so (a * 32) / 8 is a * 4 and (a + b) - b is a.
Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator-(Dim a);
Dim operator*(Dim a, Dim b);
Dim floor_div(Dim a, Dim b);
Dim ceil_div(Dim a, Dim b);
inline Dim round_up(Dim count, Dim unit) { return ceil_div(count, unit) * unit; }
Dim trunc_div(Dim a, Dim b);
/// The remainder of `floor_div`, with the sign of `b`. It is 0 when `b` is 0.
Dim floor_mod(Dim a, Dim b);
/// `a / b` where a check has already shown that `b` is not 0 and divides `a`. Common factors cancel.
Dim exact_div(Dim a, Dim b);
Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);
Dim select(Dim condition, Dim then, Dim otherwise);
/// `b` if `a` is 1, otherwise `a`. Meaningful only where `broadcastable(a, b)` holds.
Dim broadcast(Dim a, Dim b);
Dim product(std::span<const Dim> dims);

Dim equal(Dim a, Dim b);
Dim not_equal(Dim a, Dim b);
Dim less(Dim a, Dim b);
Dim less_equal(Dim a, Dim b);
Dim both(Dim a, Dim b);
Dim either(Dim a, Dim b);
Dim negate(Dim condition);
Dim broadcastable(Dim a, Dim b);
/// Always 1, but evaluating it fails where evaluating `dim` does. Constant if the bounds of `dim` rule that out.
Dim computable(Dim dim);

Range range_of(Dim dim);
/// The numbers of the symbols in `dim`, ascending.
std::vector<std::uint32_t> symbols_of(Dim dim);
/// Such as "past + seq". Very long expressions end in "...".
std::string to_string(Dim dim);
/// Such as "[batch, 12, seq]".
std::string to_string(std::span<const Dim> dims);

/// Owns expressions and what is known of them. For one thread.
class DimPool {
 public:
  DimPool();
  DimPool(const DimPool&) = delete;
  DimPool& operator=(const DimPool&) = delete;
  ~DimPool();

  /// A new symbol. They are numbered from 0 in the order of these calls. `sample` is its value in the run at hand.
  Dim symbol(std::string name, Range range, std::optional<std::int64_t> sample = std::nullopt);

  /// The value on the symbols' samples. Nothing if it overflows or a symbol has no sample.
  std::optional<std::int64_t> sample(Dim dim);
  /// The value with `guess` for every symbol, saturating. For heuristics that must weigh sizes.
  double estimate(Dim dim, double guess);

  /// Records that `condition` holds from here on: it becomes true itself, a bound narrows a range, and an equality
  /// replaces the newer symbol or subexpression by the other side. Expressions built or simplified afterwards may rely
  /// on it, so a shape function must test its conditions in the order in which they were learned.
  void learn(Dim condition);
  /// `dim` rewritten with everything learned so far.
  Dim simplify(Dim dim);

  struct State;

 private:
  State* state_;
};

}  // namespace shapevm
