// Operators for signals: Fourier transforms, and noise.
#include <numbers>

#include "ops/definition/family.hpp"
#include "ops/kernels/signal/fourier.hpp"
#include "ops/kernels/signal/uniform.hpp"

namespace shapevm::ops {
namespace {

/// `x` with the size of its last axis as a constant: 1 for real numbers and 2 for complex ones.
Value with_known_parts(Builder& builder, Value x) {
  const int last = rank_of(x) - 1;
  const Dim parts = x->shape[last];
  builder.require(either(equal(parts, 1), equal(parts, 2)),
                  "the last axis must have size 1 for real numbers or 2 for complex ones, not {}", {parts}, last);
  return builder.slice(x, last, 0, builder.fixed(parts));
}

Value transform(Builder& builder, Value x, int axis, Dim length, bool is_inverse, bool is_onesided) {
  builder.require(less(0, length), "the length of a transform must be positive, not {}", {length});
  builder.require(is_onesided && !is_inverse ? equal(x->shape.back(), 1) : 1,
                  "a one-sided transform needs a real signal, whose last axis has size 1, not {}", {x->shape.back()});
  const Fourier how{axis, is_inverse, is_inverse && is_onesided};
  Dims shape = x->shape;
  shape[axis] = is_onesided && !is_inverse ? floor_div(length, 2) + 1 : length;
  shape.back() = how.is_half_given ? 1 : 2;
  const Value wide = builder.dense(as_dtype(builder, x, computing_dtype(x->dtype)));
  return run_kernel(builder, {wide}, {wide->dtype, shape},
                    [=](const KernelRequest& request) { return plan_fourier(request, how, length); });
}

Values define_dft(Builder& builder, const Call& call) {
  const int rank = rank_of(call.args[0]);
  builder.require(rank >= 2 ? 1 : 0, "a signal needs rank 2 or more, not {}", {rank});
  const Value x = with_known_parts(builder, call.args[0]);
  const Dim given_axis = call.args[2] != nullptr ? scalar_value(builder, call.args[2]) : -2;
  const int axis = distinct_axes(builder, {given_axis}, rank)[0];
  builder.require(axis < rank - 1 ? 1 : 0, "axis {} holds the parts of the numbers, and cannot be transformed",
                  {given_axis});
  const bool is_inverse = call.attrs["inverse"].flag(), is_onesided = call.attrs["onesided"].flag();
  const Dim length = call.args[1] != nullptr     ? scalar_value(builder, call.args[1])
                     : is_inverse && is_onesided ? x->shape[axis] * 2 - 2
                                                 : x->shape[axis];
  return {as_dtype(builder, transform(builder, x, axis, length, is_inverse, is_onesided), x->dtype)};
}

Values define_stft(Builder& builder, const Call& call) {
  Value x = call.args[0];
  const Value window = call.args[2];
  builder.require(rank_of(x) == 2 || rank_of(x) == 3 ? 1 : 0, "the signal must have rank 2 or 3, not {}", {rank_of(x)});
  if (rank_of(x) == 2) x = builder.view(x, {{x->shape[0], 0}, {x->shape[1], 1}, {1}});
  x = with_known_parts(builder, x);
  const Dim samples = x->shape[1];
  const Dim step = scalar_value(builder, call.args[1]);
  builder.require(less(0, step), "the step between frames must be positive, not {}", {step});
  Dim length = call.args[3] != nullptr ? scalar_value(builder, call.args[3]) : samples;
  if (window != nullptr) {
    builder.require(rank_of(window) == 1 ? 1 : 0, "the window must have rank 1, not {}", {rank_of(window)});
    if (call.args[3] == nullptr) length = window->shape[0];
    builder.require(equal(window->shape[0], length), "the window has {} elements, but a frame has {}",
                    {window->shape[0], length});
  }
  builder.require(both(less(0, length), less_equal(length, samples)),
                  "a frame has {} samples, but must have from 1 to the signal's {}", {length, samples}, 1);

  const Dim count = floor_div(samples - length, step) + 1;
  // A window leaves the far bins of a steady signal tiny. In float32 some cancel to exactly 0, and models that take a
  // phase as atan(imaginary / real) then get NaN.
  const DType dtype = window != nullptr ? DType::float64 : computing_dtype(x->dtype);
  // Any step past the end gives the one frame, and would only overflow as a stride.
  const Dim stride = assumed(builder, less_equal(step, samples)) ? step : min(step, samples);
  Value frames =
      builder.view(as_dtype(builder, x, dtype), {{x->shape[0], 0}, {count, 1, stride}, {length, 1}, {x->shape[2], 2}});
  if (window != nullptr) {
    frames = builder.map(Primitive::mul, {frames, along_axis(builder, as_dtype(builder, window, dtype), 2, 4)});
  }
  return {as_dtype(builder, transform(builder, frames, 2, length, false, call.attrs["onesided"].flag()), x->dtype)};
}

DType wanted_dtype(const Attributes& attrs) { return *dtype_named(attrs["dtype"].text); }

/// The bits of a significand, so that no random number rounds up to 1.
int precision_of(DType dtype) {
  return dtype == DType::bfloat16 ? 8 : dtype == DType::float16 ? 11 : dtype == DType::float32 ? 24 : 53;
}

/// Exact in `dtype`, and held in the dtype that computes it.
Value uniform(Builder& builder, const Call& call, const Dims& shape, DType dtype) {
  const Attribute& given = call.attrs["seed"];
  const auto seed = given.present() ? std::optional<std::uint64_t>(given.integer) : std::nullopt;
  // The key is drawn even if nothing uses it, so that optimizing changes no later number.
  const Value key = run_kernel(
      builder, {}, {DType::uint64, {}}, [seed](const KernelRequest&) { return plan_random_key(seed); }, true);
  return run_kernel(builder, {key}, {computing_dtype(dtype), shape},
                    [dtype](const KernelRequest& request) { return plan_uniform(request, precision_of(dtype)); });
}

Values define_random_uniform(Builder& builder, const Call& call) {
  const DType dtype = wanted_dtype(call.attrs);
  return {as_dtype(builder, uniform(builder, call, shape_values(builder, call.args[0]), dtype), dtype)};
}

/// Box and Muller's point on a circle of random radius.
Values define_random_normal(Builder& builder, const Call& call) {
  using enum Primitive;
  const DType dtype = computing_dtype(wanted_dtype(call.attrs));
  const Dims shape = shape_values(builder, call.args[0]);
  const Value chance = builder.map(sub, {builder.scalar(1, dtype), uniform(builder, call, shape, dtype)});
  const Value radius = builder.map(sqrt, {builder.map(mul, {builder.map(log, {chance}), builder.scalar(-2, dtype)})});
  const Value turn = uniform(builder, call, shape, dtype);
  const Value angle = builder.map(mul, {turn, builder.scalar(2 * std::numbers::pi, dtype)});
  return {as_dtype(builder, builder.map(mul, {radius, builder.map(cos, {angle})}), wanted_dtype(call.attrs))};
}

Operator random_operator(const char* name, decltype(Operator::define) define) {
  return {.name = name,
          .operands = {index_operand("shape")},
          .attributes = {choice_attribute("dtype", {"float32", "float64", "float16", "bfloat16"}),
                         {"seed", Attribute::Kind::integer}},
          .define = std::move(define),
          .result_type = [](Operator::OperandTypes, const Attributes& attrs,
                            std::size_t) { return RegisterType{wanted_dtype(attrs)}; },
          .is_random = true};
}

}  // namespace

void add_signal_operators(std::vector<Operator>& table) {
  constexpr unsigned optional = OperandSpec::optional;
  table.push_back({"dft",
                   {{"x", floats}, index_operand("length", optional), index_operand("axis", optional)},
                   {flag_attribute("inverse"), flag_attribute("onesided")},
                   define_dft});
  table.push_back(
      {"stft",
       {{"signal", floats}, index_operand("step"), {"window", floats, optional}, index_operand("length", optional)},
       {flag_attribute("onesided", true)},
       define_stft});
  table.push_back(random_operator("random_uniform", define_random_uniform));
  table.push_back(random_operator("random_normal", define_random_normal));
}

}  // namespace shapevm::ops
