// Random shape rules, held both as Dims and as plain steps that a few lines of 128-bit arithmetic evaluate.
#pragma once

#include <array>
#include <optional>
#include <random>
#include <vector>

#include "shape/program.hpp"

namespace shapevm::testing {

/// Its symbols are the three sizes of input 0 and the three int64 elements of input 1.
class RandomRule {
 public:
  static constexpr std::size_t symbol_count = 6;
  using Point = std::array<std::int64_t, symbol_count>;
  /// Nothing for a step that overflows, or that depends on one that does.
  using Values = std::vector<std::optional<std::int64_t>>;

  /// With `is_extreme`, numbers near the ends of int64 occur too. Every check holds on `samples`.
  RandomRule(unsigned seed, bool is_extreme, std::size_t step_count) : random_(seed), is_extreme_(is_extreme) {
    for (std::uint32_t i = 0; i < symbol_count; ++i) {
      samples[i] = number(i < 3);
      sources.push_back({i / 3, i % 3, i >= 3});
      dims.push_back(pool.symbol(std::string(1, static_cast<char>('a' + i)), i < 3 ? Range{0} : Range{}, samples[i]));
    }
    while (dims.size() < step_count) add_step();
  }

  /// The samples with a few changed, so that the checks often still hold.
  Point nearby_point() {
    Point point = samples;
    for (std::size_t changes = random_() % 4; changes > 0; --changes) {
      const std::size_t i = random_() % symbol_count;
      point[i] = number(i < 3);
    }
    return point;
  }

  Values plain_values(const Point& point) const {
    Values values(point.begin(), point.end());
    for (const Step& step : steps_) {
      const auto& [a, b, c] = step.args;
      const bool has_args = step.kind == constant || (values[a] && values[b] && values[c]);
      const __int128 exact = step.kind == constant ? step.number
                             : has_args            ? plain(step.kind, *values[a], *values[b], *values[c])
                                                   : 0;
      const auto narrow = static_cast<std::int64_t>(exact);
      values.push_back(has_args && narrow == exact ? std::optional(narrow) : std::nullopt);
    }
    return values;
  }

  DimPool pool;
  Point samples{};
  std::vector<SymbolSource> sources;
  Dims dims;                               ///< By step, the symbols first.
  Dims checks;                             ///< Each was learned when it was made.
  std::vector<std::size_t> checked_steps;  ///< By check.

 private:
  enum Kind {
    constant,
    add,
    sub,
    mul,
    floor,
    ceil,
    trunc,
    mod,
    low,
    high,
    pick,
    stretch,
    eq,
    ne,
    lt,
    le,
    all,
    any,
    no,
    fit
  };
  struct Step {
    Kind kind;
    std::array<std::size_t, 3> args;
    std::int64_t number;
  };

  std::int64_t number(bool is_size) {
    constexpr std::int64_t edges[] = {INT64_MAX, INT64_MAX - 1, INT64_MAX / 2 + 1, 1LL << 32, 1LL << 31, 3037000500};
    const std::int64_t magnitude =
        is_extreme_ && random_() % 3 == 0 ? edges[random_() % 6] : random_() % 9 / (1 + random_() % 2);
    if (is_size || random_() % 3 != 0) return magnitude;
    return -magnitude - static_cast<std::int64_t>(random_() % 2);
  }

  static __int128 plain(Kind kind, __int128 a, __int128 b, __int128 c) {
    const auto down = [](__int128 x, __int128 y) { return y == 0 ? 0 : (x - (x % y + y) % y) / y; };
    const __int128 results[] = {0,
                                a + b,
                                a - b,
                                a * b,
                                down(a, b),
                                -down(-a, b),
                                b == 0 ? 0 : a / b,
                                b == 0 ? 0 : (a % b + b) % b,
                                a < b ? a : b,
                                a < b ? b : a,
                                a != 0 ? b : c,
                                a == 1 ? b : a,
                                a == b,
                                a != b,
                                a < b,
                                a <= b,
                                a != 0 && b != 0,
                                a != 0 || b != 0,
                                a == 0,
                                a == b || a == 1 || b == 1};
    return results[kind];
  }

  Dim symbolic(const Step& step) const {
    using Binary = Dim (*)(Dim, Dim);
    constexpr Binary binary[] = {nullptr,   operator+,  operator-, operator*, floor_div, ceil_div,     trunc_div,
                                 floor_mod, min,        max,       nullptr,   broadcast, equal,        not_equal,
                                 less,      less_equal, both,      either,    nullptr,   broadcastable};
    const auto& [a, b, c] = step.args;
    if (step.kind == constant) return step.number;
    if (step.kind == pick) return select(dims[a], dims[b], dims[c]);
    return step.kind == no ? negate(dims[a]) : binary[step.kind](dims[a], dims[b]);
  }

  // Returns the value on the samples.
  std::optional<std::int64_t> append(const Step& step) {
    steps_.push_back(step);
    dims.push_back(symbolic(step));
    return plain_values(samples).back();
  }

  void check_last_step() {
    checks.push_back(dims.back());
    checked_steps.push_back(dims.size() - 1);
    pool.learn(dims.back());
  }

  void add_step() {
    const auto earlier = [&] { return random_() % (random_() % 3 == 0 ? symbol_count : dims.size()); };
    // Arithmetic is the likeliest, so that polynomials grow.
    Step step{static_cast<Kind>(random_() % (random_() % 2 == 0 ? 4 : fit + 1)),
              {earlier(), earlier(), earlier()},
              number(false)};
    if (step.kind != pick) step.args[2] = step.args[0];
    if (step.kind == stretch) {
      if (append({fit, step.args, 0}) != 1) return;
      check_last_step();
    }
    if (append(step) == 1 && step.kind >= eq && random_() % 2 == 0) check_last_step();
  }

  std::mt19937 random_;
  bool is_extreme_;
  std::vector<Step> steps_;
};

/// The two inputs of a RandomRule's shape function.
struct RuleInputs {
  explicit RuleInputs(const RandomRule::Point& values) : point(values) {
    std::copy_n(point.begin(), 3, sized.shape);
    listed.data = &point[3];
  }

  RandomRule::Point point;
  Object sized;
  Object listed;
  const Object* objects[2] = {&sized, &listed};
};

}  // namespace shapevm::testing
