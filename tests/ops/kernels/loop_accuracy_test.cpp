// The rounding errors of transcendentals, softmax and long sums, on every instruction set.
#include <limits>

#include "tests/catch.hpp"
#include "tests/ops/kernels/loop_harness.hpp"

using namespace shapevm;
using namespace shapevm::testing;
using P = Primitive;
using std::int64_t;

namespace {

constexpr DType f32 = DType::float32;

/// The error in units of the last place. A wrong sign, or a wrong special value, is infinitely wrong.
template <typename Float>
double ulps(Float actual, long double exact) {
  using Limits = std::numeric_limits<Float>;
  const auto rounded = static_cast<Float>(exact);
  if (std::isnan(exact)) return std::isnan(actual) ? 0 : INFINITY;
  if (std::isnan(actual) || std::signbit(actual) != std::signbit(exact)) return INFINITY;
  if (std::isinf(rounded) || exact == 0) return actual == rounded ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent));
}

/// Against the C library at the next higher precision: special values, then bits spread evenly, then small numbers.
template <typename Float, typename Exact>
void check_accuracy(DType dtype, int64_t count) {
  const std::pair<P, Exact (*)(Exact)> functions[] = {{P::exp, std::exp},
                                                      {P::log, std::log},
                                                      {P::log1p, std::log1p},
                                                      {P::tanh, std::tanh},
                                                      {P::erf, std::erf},
                                                      {P::sin, std::sin},
                                                      {P::cos, std::cos},
                                                      {P::tan, std::tan},
                                                      {P::asin, std::asin},
                                                      {P::acos, std::acos},
                                                      {P::atan, std::atan},
                                                      {P::sinh, std::sinh},
                                                      {P::cosh, std::cosh},
                                                      {P::asinh, std::asinh},
                                                      {P::acosh, std::acosh},
                                                      {P::atanh, std::atanh},
                                                      {P::sigmoid, [](Exact x) { return 1 / (1 + std::exp(-x)); }}};
  const P float32_only[] = {P::erf, P::sin, P::cos, P::tan, P::asin, P::acos, P::atan, P::sinh};
  using Limits = std::numeric_limits<Float>;
  const Float overflow = std::log(Limits::max());
  const Float underflow = -std::log(Limits::denorm_min());
  const std::vector<Float> special = {0,
                                      1,
                                      INFINITY,
                                      NAN,
                                      Limits::denorm_min(),
                                      Limits::min(),
                                      Limits::max(),
                                      overflow,
                                      overflow + Float{0.5},
                                      overflow + 1,
                                      Float{0.5},
                                      std::nextafter(overflow, Float{0}),
                                      underflow - 9,
                                      underflow,
                                      underflow + 1,
                                      Float{M_PI},
                                      Float{M_PI_2},
                                      0x1p17};
  std::vector<Operand> inputs;
  Operand& input = inputs.emplace_back(dtype, Sizes{count}, Sizes{1}, Guard::after);
  Random random(6);
  for (int64_t i = 0; i < count; ++i) {
    std::uint64_t bits = (UINT64_MAX / count * i) >> (64 - 8 * sizeof(Float));
    if (i % 2 == 1)
      bits =
          bits_of(dtype, std::ldexp(static_cast<double>(static_cast<int64_t>(random.bits())), random.below(14) - 66));
    if (i < 2 * std::ssize(special)) bits = bits_of(dtype, i % 2 == 0 ? special[i / 2] : -special[i / 2]);
    input.set(i, bits);
  }
  const Operand output(dtype, {count}, {1}, Guard::after);
  const auto* x = reinterpret_cast<const Float*>(input.buffer.data());
  const auto* y = reinterpret_cast<const Float*>(output.buffer.data());
  for (const Isa isa : isas_from(Isa::portable)) {
    for (const auto& [primitive, exact] : functions) {
      FormulaBuilder formula;
      formula.apply(primitive, formula.load(dtype));
      const bool is_vectorized =
          isa != Isa::portable && (dtype == f32 || std::ranges::count(float32_only, primitive) == 0);
      REQUIRE(LoopRunner(isa).run(formula, {count}, inputs, output) == is_vectorized);
      double worst = 0;
      Float worst_at = 0;
      for (int64_t i = 0; i < count; ++i) {
        const double error = ulps(y[i], exact(x[i]));
        if (error > worst) std::tie(worst, worst_at) = std::pair(error, x[i]);
      }
      CAPTURE(isa, dtype, name_of(primitive), worst_at);
      CHECK(worst <= 4);
    }
  }
}

FormulaBuilder masked_softmax() {
  FormulaBuilder f;
  const int scaled = f.apply(P::mul, f.load(f32), f.constant(0.125F));
  const int mask = f.load(DType::boolean);
  const int masked = f.apply(P::select, mask, scaled, f.constant(-10000.0F));
  const int e = f.apply(P::exp, f.apply(P::sub, masked, f.apply(P::row_max, masked)));
  f.apply(P::div, e, f.apply(P::row_sum, e));
  return f;
}

}  // namespace

TEST_CASE("transcendentals are within 4 ULP", "[loop][accuracy]") {
  check_accuracy<float, double>(f32, 100'003);
  check_accuracy<double, long double>(DType::float64, 20'011);
}

TEST_CASE("transcendentals are within 4 ULP on a dense sample", "[.][dense]") {
  check_accuracy<float, double>(f32, 10'000'019);
  check_accuracy<double, long double>(DType::float64, 1'000'003);
}

TEST_CASE("angles too large for vector code leave the rest of a loop's state alone", "[loop]") {
  FormulaBuilder formula;
  const int x = formula.load(f32);
  const int sine = formula.apply(P::sin, x);
  const int waves = formula.apply(P::add, sine, formula.apply(P::cos, x));
  formula.apply(P::sub, formula.apply(P::add, waves, formula.cast(formula.load(DType::int64), f32)),
                formula.apply(P::row_max, sine));
  Random random(7);
  const Sizes shape = {3, 109};
  std::vector<Operand> inputs = dense_inputs(formula, shape, Guard::after, random);
  for (int64_t i = 0; i < inputs[0].count(); ++i) {
    inputs[0].floats()[i] = std::ldexp(static_cast<float>(i), random.below(24));
    inputs[1].set(i, i % 4);
  }
  const Operand expected(f32, shape, row_major(shape), Guard::after);
  LoopRunner(Isa::portable).run(formula, shape, inputs, expected);
  for (const Isa isa : isas_from(Isa::avx2)) {
    const Operand actual(f32, shape, row_major(shape), Guard::after);
    LoopRunner(isa).run(formula, shape, inputs, actual);
    int wrong = 0;
    for (int64_t i = 0; i < actual.count(); ++i)
      wrong += !(std::abs(actual.floats()[i] - expected.floats()[i]) < 2e-6F);
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("a masked softmax is right at every length, in place", "[loop]") {
  Random random(5);
  const FormulaBuilder formula = masked_softmax();
  for (const Isa isa : isas_from(Isa::portable)) {
    LoopRunner runner(isa);
    for (int64_t length = 1; length < 3000; length += length < 70 ? 1 : length) {
      const Sizes shape = {1 + length % 9, length};
      const int64_t count = shape[0] * length;
      std::vector<Operand> inputs = dense_inputs(formula, shape, random.guard(), random);
      float* x = inputs[0].floats();
      std::vector<double> expected(count);
      for (int64_t i = 0; i < count; ++i) {
        if (i % length == 0) inputs[1].set(i, 1);
        x[i] = static_cast<float>(random.below(2000) - 1000) / 16;
        expected[i] = inputs[1].bits(i) != 0 ? std::exp(x[i] / 8.0) : 0;
      }
      runner.run(formula, shape, inputs, inputs[0]);
      double worst = 0;
      for (int64_t row = 0; row < count; row += length) {
        const double sum = std::accumulate(&expected[row], &expected[row] + length, 0.0);
        for (int64_t i = row; i < row + length; ++i) worst = std::max(worst, ulps(x[i], expected[i] / sum));
      }
      CAPTURE(isa, length);
      REQUIRE(worst <= 16);
    }
  }
}

TEST_CASE("a long float32 sum stays accurate", "[loop]") {
  FormulaBuilder formula;
  formula.apply(P::row_sum, formula.load(f32));
  const Sizes shape = {2, 5'000'003};
  std::vector<Operand> inputs;
  inputs.emplace_back(f32, shape, Sizes{0, 0}, Guard::after).floats()[0] = 0.1F;
  for (const Isa isa : isas_from(Isa::portable)) {
    const Operand output(f32, shape, {1, 0}, Guard::after);
    LoopRunner(isa).run(formula, shape, inputs, output);
    for (int row = 0; row < 2; ++row) REQUIRE(ulps(output.floats()[row], double{0.1F} * shape[1]) <= 8);
  }
}

TEST_CASE("a formula's text names the terms that it uses twice", "[loop]") {
  CHECK(to_string(masked_softmax()) ==
        "t0 = select($1, $0 * 0.125, -10000); t1 = exp(t0 - row_max(t0)); t1 / row_sum(t1)");
}
