// Generated loops against the interpreter, and both against the C library or a plain loop.
#include "jit/loop/code.hpp"
#include "ops/kernels/run_context.hpp"
#include "tests/catch.hpp"
#include "tests/ops/kernels/loop_harness.hpp"

using namespace shapevm;
using namespace shapevm::testing;
using P = Primitive;
using std::int64_t;

namespace {

constexpr DType f32 = DType::float32;

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

/// Those whose result is exact, so that every instruction set must give the same.
std::vector<P> exact_primitives(DType dtype) {
  std::vector<P> list = {P::min, P::max, P::equal, P::less, P::less_equal};
  if (dtype != DType::boolean) list.insert(list.end(), {P::add, P::sub, P::mul, P::neg, P::abs, P::sign});
  if (!is_float(dtype)) list.insert(list.end(), {P::bit_and, P::bit_or, P::bit_xor, P::bit_not});
  if (is_float(dtype)) list.insert(list.end(), {P::div, P::is_nan, P::floor, P::ceil, P::round, P::sqrt});
  if (is_integer(dtype)) list.insert(list.end(), {P::shift_left, P::shift_right});
  if (is_integer(dtype) && size_of(dtype) < 8 && dtype != DType::uint32) {
    list.insert(list.end(), {P::div, P::mod, P::remainder});
  }
  return list;
}

bool is_binary(P primitive) { return primitive != P::bit_not && primitive < P::is_nan; }

bool is_narrowing_double(DType from, DType to) { return from == DType::float64 && is_float(to) && size_of(to) == 2; }

/// Over the whole buffers, so that a write between the elements shows too. Any NaN matches any other.
void require_same(const Operand& actual, const Operand& expected) {
  int64_t index = 0;
  for (; index < expected.count(); ++index) {
    if (actual.bits(index) == expected.bits(index)) continue;
    if (!is_float(expected.dtype)) break;
    const double a = real_of(actual.dtype, actual.bits(index));
    const double b = real_of(expected.dtype, expected.bits(index));
    if (a != b && !(std::isnan(a) && std::isnan(b))) break;
  }
  if (index == expected.count()) return;
  CAPTURE(index);
  REQUIRE(actual.bits(index) == expected.bits(index));
}

/// One runner per instruction set, so that a formula is compiled once for all its sizes.
class Comparison {
 public:
  Comparison() {
    for (const Isa isa : isas_from(Isa::portable)) runners_.push_back(std::make_unique<LoopRunner>(isa));
  }

  void check(const Formula& formula, const Sizes& shape, const std::vector<Operand>& inputs, const Sizes& strides,
             Guard guard, int parts = 1) {
    const DType dtype = formula.terms.back().dtype;
    const Operand expected(dtype, shape, strides, guard);
    runners_[0]->run(formula, shape, inputs, expected);
    for (std::size_t isa = parts > 1 ? 0 : 1; isa < runners_.size(); ++isa) {
      CAPTURE(to_string(formula), dtype, formula.terms[0].dtype, shape, isa);
      const Operand actual(dtype, shape, strides, guard);
      REQUIRE(runners_[isa]->run(formula, shape, inputs, actual, parts) == (isa > 0 && !is_copy(formula)));
      require_same(actual, expected);
    }
  }

  void check_dense(const FormulaBuilder& formula, int64_t length, Guard guard, Random& random) {
    check(formula, {length}, dense_inputs(formula, {length}, guard, random), {1}, guard);
  }

 private:
  std::vector<std::unique_ptr<LoopRunner>> runners_;
};

/// Each new term tends to use the one before, and the end uses many, which makes registers run out.
FormulaBuilder random_formula(Random& random, bool reduces) {
  FormulaBuilder formula;
  const std::vector<DType> dtypes = {random.among(all_dtypes()), random.among(all_dtypes()), f32, DType::boolean};
  for (int i = random.below(Formula::max_loads); i >= 0; --i) formula.load(random.among(dtypes));
  const auto dtype_of = [&](int term) { return formula.terms[term].dtype; };
  const auto as = [&](int term, DType dtype) {
    if (is_narrowing_double(dtype_of(term), dtype)) term = formula.cast(term, f32);
    return dtype_of(term) == dtype ? term : formula.cast(term, dtype);
  };
  const auto any = [&](DType dtype) {
    return random.below(6) == 0 ? formula.constant(dtype, random.awkward(dtype))
                                : as(random.below(formula.terms.size()), dtype);
  };
  const std::size_t length = 2 + random.below(36);
  while (formula.terms.size() < length) {
    const int a =
        random.below(2) == 0 ? static_cast<int>(formula.terms.size()) - 1 : random.below(formula.terms.size());
    const DType dtype = dtype_of(a);
    const P primitive = random.among(exact_primitives(dtype));
    // The sign of a zero from `min` or `max` is not defined, and a division would show it.
    if (primitive == P::div && is_float(dtype)) continue;
    if (reduces && random.below(5) == 0) {
      const bool any_order = !is_float(dtype) && random.below(2) == 0;
      formula.apply(
          any_order ? random.among<P>({P::row_sum, P::row_product}) : random.among<P>({P::row_min, P::row_max}), a);
    } else if (random.below(8) == 0) {
      const int condition = any(DType::boolean);
      formula.apply(P::select, condition, a, any(dtype));
    } else {
      formula.apply(primitive, a, is_binary(primitive) ? any(dtype) : -1);
    }
  }
  const DType result = random.among(dtypes);
  int total = static_cast<int>(formula.terms.size()) - 1;
  for (int term = total; term-- > 0 && formula.terms.size() + 5 <= Formula::max_terms;) {
    const int part = as(term, result);
    total = formula.apply(result == DType::boolean ? P::bit_xor : P::add, as(total, result), part);
  }
  return formula;
}

}  // namespace

TEST_CASE("generated code agrees with the interpreter on every exact primitive and cast", "[loop]") {
  Random random(1);
  Comparison comparison;
  for (const DType dtype : all_dtypes()) {
    for (const P primitive : exact_primitives(dtype)) {
      FormulaBuilder formula;
      const int a = formula.load(dtype);
      formula.apply(primitive, a, is_binary(primitive) ? formula.load(dtype) : -1);
      comparison.check_dense(formula, 1021, Guard::after, random);
    }
    for (const DType to : all_dtypes()) {
      if (is_narrowing_double(dtype, to)) continue;
      FormulaBuilder formula;
      formula.cast(formula.load(dtype), to);
      comparison.check_dense(formula, 1021, Guard::after, random);
    }
  }
}

TEST_CASE("no tail touches memory past either end of a buffer, and a selection keeps every bit", "[loop]") {
  Random random(2);
  for (const Isa isa : isas_from(Isa::portable)) {
    LoopRunner runner(isa);
    for (const DType dtype : {DType::int8, DType::float16, DType::bfloat16, f32, DType::float64}) {
      FormulaBuilder formula;
      const int condition = formula.load(DType::boolean);
      const int then = formula.load(dtype);
      formula.apply(P::select, condition, then, formula.load(dtype));
      for (int64_t length = 0; length <= 81; ++length) {
        for (const Guard guard : {Guard::before, Guard::after}) {
          const std::vector<Operand> inputs = dense_inputs(formula, {length}, guard, random);
          const Operand output(dtype, {length}, {1}, guard);
          runner.run(formula, {length}, inputs, output);
          int wrong = 0;
          for (int64_t i = 0; i < length; ++i)
            wrong += output.bits(i) != inputs[inputs[0].bits(i) != 0 ? 1 : 2].bits(i);
          CAPTURE(isa, dtype, length);
          REQUIRE(wrong == 0);
        }
      }
    }
    REQUIRE(runner.code().compilations() == (isa == Isa::portable ? 0 : 5));
  }
}

TEST_CASE("row reductions agree with the interpreter at every length, empty rows included", "[loop]") {
  Random random(3);
  Comparison comparison;
  for (const DType dtype : all_dtypes()) {
    for (const P primitive : {P::row_sum, P::row_product, P::row_min, P::row_max}) {
      FormulaBuilder formula;
      formula.apply(primitive, formula.load(dtype));
      for (int64_t length = 0; length < 2600; length += length < 18 ? 1 : length + random.below(8)) {
        const Sizes shape = {length < 300 ? 3 + length % 7 : 3, length};
        const Guard guard = random.guard();
        std::vector<Operand> inputs = dense_inputs(formula, shape, guard, random);
        // Floats that give the same in any order, but for one awkward value in the third row.
        for (int64_t i = 0; is_float(dtype) && i < inputs[0].count(); ++i) {
          inputs[0].set(i,
                        bits_of(dtype, primitive == P::row_product ? 2 * random.below(2) - 1 : random.below(41) - 20));
        }
        if (is_float(dtype) && length > 0) {
          inputs[0].set(2 * length + random.below(length), bits_of(dtype, random.among<double>({NAN, INFINITY, -64})));
        }
        comparison.check(formula, shape, inputs, {1, 0}, guard);
      }
    }
  }
}

TEST_CASE("random formulas over random layouts agree with the interpreter, whole or in ranges", "[loop]") {
  Comparison comparison;
  for (int seed = 0; seed < 600; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    const FormulaBuilder formula = random_formula(random, seed % 2 == 0);
    Sizes shape(random.below(4));
    for (int64_t& size : shape) size = 1 + random.below(shape.size() == 1 ? 11 : 5);
    shape.push_back(1 + random.below(seed % 20 < 2 ? 700 : 90));
    const Guard guard = random.guard();
    std::vector<Operand> inputs;
    for (const DType dtype : formula.inputs) {
      Operand& input = inputs.emplace_back(dtype, shape, random.strides(shape, true), guard);
      for (int64_t i = 0; i < input.count(); ++i) {
        input.set(i, seed % 4 < 2 ? bits_of(dtype, random.below(9) - 4) : random.awkward(dtype));
      }
    }
    comparison.check(formula, shape, inputs, random.strides(shape, false), guard, 1 + random.below(3));
  }
}

TEST_CASE("random formulas assemble for AVX-512 on any CPU", "[loop]") {
  jit::CodeCache cache({Isa::avx512});
  for (int seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const FormulaBuilder formula = random_formula(random, seed % 2 == 0);
    jit::LoopPattern pattern{formula, std::vector(formula.inputs.size() + 1, jit::Motion::unit), 2};
    if (seed % 3 == 0) pattern.steps[0] = jit::Motion::none;
    REQUIRE(jit::compile_loop(cache, pattern, ops::run_may_continue).code != nullptr);
  }
}

TEST_CASE("every float32 function assembles for AVX-512 on any CPU", "[loop]") {
  jit::CodeCache cache({Isa::avx512});
  for (const P primitive : {P::pow, P::exp, P::log, P::log1p, P::tanh, P::sigmoid, P::erf, P::sin, P::cos, P::tan,
                            P::asin, P::acos, P::atan, P::sinh, P::cosh, P::asinh, P::acosh, P::atanh}) {
    FormulaBuilder formula;
    const int x = formula.load(f32);
    formula.apply(primitive, formula.apply(P::sub, x, formula.apply(P::row_max, x)), primitive == P::pow ? x : -1);
    const jit::LoopPattern pattern{formula, {jit::Motion::unit, jit::Motion::unit}, 2};
    REQUIRE(jit::compile_loop(cache, pattern, ops::run_may_continue).code != nullptr);
  }
}

TEST_CASE("transposed operands larger than one tile agree with the interpreter", "[loop]") {
  Random random(4);
  Comparison comparison;
  FormulaBuilder plain;
  plain.apply(P::neg, plain.load(DType::int32));
  FormulaBuilder centred;
  const int x = centred.load(DType::int32);
  centred.apply(P::sub, x, centred.apply(P::row_sum, x));
  for (const Sizes& shape : {Sizes{37, 301}, Sizes{1500, 3}, Sizes{2, 66001}}) {
    std::vector<Operand> inputs = dense_inputs(plain, shape, Guard::after, random);
    inputs[0].strides = {1, shape[0]};
    comparison.check(plain, shape, inputs, row_major(shape), Guard::after, 2);
    comparison.check(centred, shape, inputs, {1, shape[0]}, Guard::after);
  }
}

TEST_CASE("a copy matches a plain loop for any layout", "[loop][copy]") {
  LoopRunner runner(Isa::portable);
  for (int seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    FormulaBuilder formula;
    formula.load(random.among<DType>({DType::uint8, DType::float16, f32, DType::float64}));
    Sizes shape;
    int64_t count = 1;
    for (int rank = 1 + random.below(6); rank > 0 && count < 1000; --rank) {
      shape.push_back(random.below(3) == 0 ? 1 + random.below(70) : 1 + random.below(5));
      count *= shape.back();
    }
    const Guard guard = random.guard();
    std::vector<Operand> inputs;
    Operand& input = inputs.emplace_back(formula.inputs[0], shape, random.strides(shape, true), guard);
    for (int64_t i = 0; i < input.count(); ++i) input.set(i, random.bits());
    const Sizes strides = random.below(4) == 0 ? random.strides(shape, false) : row_major(shape);
    const Operand actual(input.dtype, shape, strides, guard);
    runner.run(formula, shape, inputs, actual, 1 + random.below(3));

    Operand expected(input.dtype, shape, strides, guard);
    for (int64_t position = 0; position < count; ++position) {
      int64_t from = input.origin;
      int64_t to = expected.origin;
      for (int64_t axis = 0, rest = position; axis < std::ssize(shape); rest /= shape[axis++]) {
        from += rest % shape[axis] * input.strides[axis];
        to += rest % shape[axis] * strides[axis];
      }
      expected.set(to, input.bits(from));
    }
    CAPTURE(seed, shape, input.strides, strides);
    REQUIRE(std::memcmp(actual.buffer.data(), expected.buffer.data(), expected.buffer.size()) == 0);
  }
}

TEST_CASE("more costly values than the scratch has rows for are still right in later passes", "[loop]") {
  FormulaBuilder f;
  const int x = f.load(f32);
  const int roots[] = {f.apply(P::sqrt, x), f.apply(P::div, x, f.constant(3.0F)), f.apply(P::div, f.constant(5.0F), x)};
  int value = f.apply(P::add, f.apply(P::add, roots[0], roots[1]), roots[2]);
  for (const int root : roots) {
    value = f.apply(P::div, f.apply(P::add, root, f.apply(P::row_max, value)), f.apply(P::add, roots[2], value));
  }
  Random random(8);
  Comparison comparison;
  for (const int64_t length : {5, 77, 255, 256, 301}) {
    const Sizes shape = {6, length};
    std::vector<Operand> inputs = dense_inputs(f, shape, Guard::after, random);
    for (int64_t i = 0; i < inputs[0].count(); ++i) inputs[0].floats()[i] = static_cast<float>(1 + random.below(9999));
    comparison.check(f, shape, inputs, row_major(shape), Guard::after);
  }
}

TEST_CASE("many short rows against a repeated one match a plain loop", "[loop]") {
  Random random(9);
  FormulaBuilder formula;
  const int x = formula.load(DType::int32);
  const int shifted = formula.apply(P::sub, x, formula.cast(formula.load(DType::int8), DType::int32));
  formula.apply(P::mul, shifted, formula.load(DType::int32));
  for (int64_t length = 2; length < 40; ++length) {
    const Sizes shape = {2, 30 + random.below(300), length};
    const Guard guard = random.guard();
    std::vector<Operand> inputs;
    inputs.emplace_back(DType::int32, shape, row_major(shape), guard);
    inputs.emplace_back(DType::int8, shape, Sizes{length, 0, 1}, guard);
    inputs.emplace_back(DType::int32, shape, Sizes{1, 0, 0}, guard);
    for (Operand& input : inputs) {
      for (int64_t i = 0; i < input.count(); ++i) input.set(i, random.bits());
    }
    const Operand actual(DType::int32, shape, row_major(shape), guard);
    LoopRunner(jit::host_cpu().best_isa).run(formula, shape, inputs, actual, 1 + random.below(2));
    int wrong = 0;
    for (int64_t i = 0; i < actual.count(); ++i) {
      const int64_t plane = i / (shape[1] * length);
      const auto offset = static_cast<std::int8_t>(inputs[1].bits(plane * length + i % length));
      wrong += actual.bits(i) != static_cast<std::uint32_t>((inputs[0].bits(i) - offset) * inputs[2].bits(plane));
    }
    CAPTURE(shape);
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("axes merge where their symbolic strides allow it, and one long axis is many units", "[loop]") {
  DimPool pool;
  const Dim batch = pool.symbol("batch", {0, 1 << 20}, 2);
  const Dim seq = pool.symbol("seq", {0, 1 << 20}, 100);
  const Dims shape = {batch, 12, 1, seq, seq};
  FormulaBuilder formula;
  const int a = formula.load(f32);
  formula.apply(P::add, a, formula.load(f32));
  LoopRunner runner(Isa::portable);
  const ops::Strided dense{f32, shape, ops::dense_strides(shape)};
  const ops::KernelPlan plan =
      ops::plan_loop({runner, Isa::portable, {dense, {f32, shape, {0, 0, 0, seq, 1}}}, {dense}}, formula);
  REQUIRE(plan.slots.size() == 1 + 2 + 2 * 3);
  CHECK(plan.slots[1] == batch * 12);
  CHECK(plan.slots[2] == seq * seq);
  CHECK(pool.sample(ops::plan_loop({runner, Isa::portable, {dense, dense}, {dense}}, formula).work).value() > 100);
}
