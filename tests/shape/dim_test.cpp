#include <algorithm>
#include <map>

#include "shape/text.hpp"
#include "shapevm/error.hpp"
#include "tests/catch.hpp"
#include "tests/shape/random_rule.hpp"

namespace shapevm {
namespace {

using testing::RandomRule;
using testing::RuleInputs;

/// x, y and z are any int64. Other names are sizes.
struct Algebra {
  Dim operator()(std::string_view text) {
    return parse_dim(text, [&](std::string_view name) {
      const auto [entry, is_new] = symbols.try_emplace(std::string(name));
      if (is_new) entry->second = pool.symbol(entry->first, name >= "x" && name <= "z" ? Range{} : Range{0});
      return entry->second;
    });
  }

  DimPool pool;
  std::map<std::string, Dim> symbols;
};

void require_same(Algebra& algebra, std::initializer_list<std::pair<const char*, const char*>> pairs) {
  for (const auto& [text, simplest] : pairs) {
    const Dim dim = algebra(text);
    INFO(text << " gave " << to_string(dim));
    CHECK((dim == algebra(simplest)));
  }
}

std::string refusal(std::string_view text) {
  try {
    Algebra()(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

TEST_CASE("expressions take their simplest form") {
  Algebra algebra;
  require_same(algebra, {{"(a + b) - b", "a"},
                         {"(a + b) * (a - b)", "a * a - b * b"},
                         {"4 * a // 4", "a"},
                         {"(8 * a + 3) // 4", "2 * a"},
                         {"ceil_div(128 * a * b, 64) * 64", "128 * a * b"},
                         {"(6 * a + 1) % 3", "1"},
                         {"max(s, 0)", "s"},
                         {"max(128 * s, 256 * s)", "256 * s"},
                         {"max(a + b, a)", "a + b"},
                         {"max(max(a, b), a)", "max(b, a)"},
                         {"min(s, 1024) <= s", "1"},
                         {"min(x, 9223372036854775807)", "x"},
                         {"x >= -9223372036854775808", "1"},
                         {"s == -1", "0"},
                         {"2 * a == 2 * b + 1", "0"},
                         {"not a < b", "b <= a"},
                         {"a != 0", "a >= 1"},
                         {"select(a < b, s, s)", "s"},
                         {"select(s >= 0, a, b)", "a"},
                         {"select(s == 0, 0, s)", "s"},
                         {"select(s == 1, 1, s)", "s"},
                         {"select(s != 0, s * b, 0)", "s * b"},
                         {"select(x < y, x, y)", "min(x, y)"},
                         {"broadcast(a, a)", "a"},
                         {"broadcast(2, 2, 1)", "2"},
                         {"broadcast(0, 1)", "0"},
                         {"broadcastable(s, min(s, 64))", "s == min(s, 64)"},
                         {"2 * (s // 2) <= s and s >= 2 * ceil_div(s, 2) - 1", "1"},
                         {"broadcastable(a + 2, 3)", "a == 1"}});
  const Dim joined = broadcast(algebra("a"), algebra("b"));
  CHECK((broadcast(joined, algebra("b")) == joined));
  CHECK((broadcast(algebra("s"), algebra("min(s, 64)")) == algebra("s")));
  CHECK((exact_div(algebra("b * s * 32"), algebra("b * s")) == 32));
  CHECK((exact_div(algebra("b * (p + s) * 32"), algebra("8 * (p + s)")) == algebra("4 * b")));
  CHECK((exact_div(algebra("b * s * 32"), algebra("s * 64")) == algebra("b // 2")));
}

TEST_CASE("what is learned simplifies old and new expressions") {
  Algebra algebra;
  const Dim old = algebra("max(b * s, s) + total");
  algebra.pool.learn(algebra("b * s != 0 and total == past + s and past + s <= 1024 and n % 4 == 0"));
  CHECK((algebra.pool.simplify(old) == algebra("b * s + past + s")));
  require_same(algebra, {{"b >= 1 and s >= 1", "1"},
                         {"total - past", "s"},
                         {"min(total, 1024)", "past + s"},
                         {"s <= 1024", "1"},
                         {"n // 4 * 4 == n", "1"}});
  CHECK_FALSE(algebra("past >= 1").is_constant());
}

TEST_CASE("a comparison can be negated where its opposite needs a constant beyond int64") {
  for (const std::int64_t extra : {0, 1}) {
    DimPool pool;
    const Dim total = pool.symbol("a", Range{0}, INT64_MAX) + pool.symbol("b", Range{0}, extra);
    pool.learn(less_equal(INT64_MAX, total));
    const Dim is_largest = equal(total, INT64_MAX);
    REQUIRE_FALSE(is_largest.is_constant());
    CHECK((pool.sample(negate(is_largest)) == extra));
  }
}

TEST_CASE("equalities that come to contradict each other end in some expression") {
  Algebra algebra;
  const Dim watched = algebra("2 * (a // 2) + (b // 2) * c + min(a // 2, c)");
  for (const char* fact : {"a // 2 == b // 2 + 1", "a == b", "c == c * c + a"}) algebra.pool.learn(algebra(fact));
  CHECK_FALSE(to_string(algebra.pool.simplify(watched)).empty());
}

TEST_CASE("a comparison never overflows, and constant arithmetic that does has no value") {
  for (const std::int64_t first : {INT64_MIN, std::int64_t{-1}, INT64_MAX}) {
    for (const std::int64_t second : {INT64_MIN + 1, std::int64_t{2}, INT64_MAX}) {
      DimPool pool;
      const Dim x = pool.symbol("x", {}, first);
      const Dim y = pool.symbol("y", {}, second);
      CHECK(pool.sample(less_equal(x, y)) == (first <= second ? 1 : 0));
      CHECK(pool.sample(less(x, -y)) == (first < -second ? 1 : 0));
      CHECK(pool.sample(equal(x, INT64_MIN)) == (first == INT64_MIN ? 1 : 0));
      CHECK(pool.sample(less(x, INT64_MAX)) == (first < INT64_MAX ? 1 : 0));
    }
  }
  DimPool pool;
  for (const Dim dim : {Dim(INT64_MAX) + 1, -Dim(INT64_MIN), Dim(INT64_MAX) * 2, floor_div(INT64_MIN, -1)}) {
    CHECK_FALSE(pool.sample(min(dim, 0)));
    CHECK_FALSE(pool.sample(computable(dim)));
  }
}

TEST_CASE("a chain of 100,000 nodes and a product of 100 sums need little stack and memory") {
  DimPool pool;
  const Dim first = pool.symbol("first", {0}, 5);
  const Dim second = pool.symbol("second", {0}, 5);
  Dim chain = second;
  std::int64_t expected = 5;
  for (int i = 0; i < 100'000; ++i) {
    chain = floor_mod(chain, first) + 3;
    expected = expected % 5 + 3;
    if (i % 10 == 0) pool.learn(less_equal(chain, 100 + i));
  }
  pool.learn(equal(first, second));
  chain = pool.simplify(chain);
  CHECK(pool.sample(chain) == expected);
  CHECK(symbols_of(chain) == std::vector<std::uint32_t>{0});
  CHECK(to_string(chain).ends_with("..."));

  Dim power = 1;
  for (int i = 0; i < 100; ++i) power = power * (pool.symbol("n", {0}, i % 10 == 0 ? 1 : 0) + 1);
  CHECK(pool.sample(power) == 1024);
}

TEST_CASE("simplified rules agree with plain arithmetic") {
  int compared = 0;
  for (unsigned seed = 0; seed < 1200; ++seed) {
    const bool is_extreme = seed % 2 == 1;
    RandomRule rule(seed, is_extreme, 30);
    for (int trial = 0; trial < 12; ++trial) {
      const RuleInputs inputs(trial == 0 ? rule.samples : rule.nearby_point());
      const RandomRule::Values plain = rule.plain_values(inputs.point);
      const auto is_small = [](auto value) { return value && *value > -1000 && *value < 1000; };
      const bool must_have_value = std::all_of(plain.begin(), plain.end(), is_small) && !is_extreme;
      const auto unmet = std::find_if(rule.checked_steps.begin(), rule.checked_steps.end(),
                                      [&](std::size_t step) { return plain[step] != 1; });
      if (unmet != rule.checked_steps.end() && !must_have_value) continue;

      const std::size_t step = rule.dims.size() - 1 - (seed + 5 * trial) % 20;
      const Dim result = rule.pool.simplify(rule.dims[step]);
      const ShapeProgram program = make_shape_program(rule.sources, rule.checks, {&result, 1});
      std::vector<std::int64_t> slots(program.slot_count);
      const int status = interpret(program, inputs.objects, slots.data());

      bool is_right = status != 0 || !plain[step] || slots[0] == *plain[step];
      if (must_have_value) {
        is_right =
            is_right && status == (unmet == rule.checked_steps.end() ? 0 : 1 + unmet - rule.checked_steps.begin());
      }
      if (status == 0) {
        is_right = is_right && range_of(result).lowest <= slots[0] && slots[0] <= range_of(result).highest;
        ++compared;
      }
      if (trial == 0) {
        const auto holds = [&](Dim check) { return rule.pool.sample(check) == 1; };
        const bool passes = std::all_of(rule.checks.begin(), rule.checks.end(), holds) && rule.pool.sample(result);
        is_right = is_right && passes == (status == 0) && (!passes || rule.pool.sample(result) == slots[0]);
      }
      if (!is_right) {
        FAIL("seed " << seed << " trial " << trial << " status " << status << ": " << to_string(rule.dims[step])
                     << " as " << to_string(result) << " gave " << slots[0] << " after " << to_string(rule.checks));
      }
    }
  }
  CHECK(compared > 7000);
}

TEST_CASE("printed expressions read back as themselves") {
  Algebra algebra;
  for (const char* text :
       {"past + seq", "2 * past * seq - 1", "5 - seq", "(past + 1) // 2", "3 * (seq % 4)", "past <= seq", "seq <= 1024",
        "x / y", "(x == 1 or y == 2) and past > seq", "select(x == 3, past, 7)", "min(长度, größe)"}) {
    CHECK(to_string(algebra(text)) == text);
  }
  require_same(algebra,
               {{"1 <= seq <= 8", "seq >= 1 and seq < 9"}, {"-7 // 2", "-4"}, {"-7 / 2", "-3"}, {"-7 % 2", "1"}});
}

TEST_CASE("bad expressions are refused with their column") {
  CHECK(refusal("größe +") == "expected a number, a name or '(', not the end, at column 8 of 'größe +'");
  CHECK(refusal("a = b") == "expected '==', not '=' at column 3 of 'a = b'");
  CHECK(refusal("1.5").starts_with("expected an int64"));
  CHECK(refusal("9223372036854775808").starts_with("expected an int64"));
  CHECK(refusal("selcet(a, b, c)").starts_with("unknown function 'selcet' (did you mean 'select'?)"));
  CHECK(refusal("min(a)").starts_with("'min' takes 2 or more arguments"));
  CHECK(refusal(std::string(500, '(')).starts_with("more than the limit of 100 levels"));
  CHECK(refusal(std::string(500, '-')).starts_with("more than the limit of 100 levels"));
  std::string sum = "a";
  for (int i = 0; i < 600; ++i) sum += "+a";
  CHECK(refusal(sum).starts_with("more than the limit of 1000 tokens"));
}

}  // namespace
}  // namespace shapevm
