#include "ops/definition/family.hpp"

#include <algorithm>
#include <numeric>

#include "core/limits.hpp"

namespace shapevm::ops {

OperandSpec index_operand(const char* name, unsigned flags) {
  return {name, index_dtypes, flags | OperandSpec::independent};
}

AttributeSpec flag_attribute(const char* name, bool fallback) { return {name, Attribute::Kind::boolean, fallback}; }

AttributeSpec integer_attribute(const char* name, std::int64_t fallback) {
  return {name, Attribute::Kind::integer, fallback};
}

AttributeSpec choice_attribute(const char* name, std::vector<std::string> choices) {
  return {name, Attribute::Kind::text, choices.front(), false, std::move(choices)};
}

AttributeSpec dtype_attribute(Attribute fallback) {
  AttributeSpec spec{"dtype", Attribute::Kind::text, fallback, !fallback.present()};
  for (int i = 0; i < dtype_count; ++i) spec.choices.emplace_back(name_of(static_cast<DType>(i)));
  return spec;
}

decltype(Operator::result_type) gives(DType dtype) {
  return [dtype](Operator::OperandTypes, const Attributes&, std::size_t) { return RegisterType{dtype}; };
}

Dims vector_values(Builder& builder, Value x) {
  builder.require(rank_of(x) <= 1 ? 1 : 0, "sizes and axes must be given as a vector, not at rank {}", {rank_of(x)});
  // The longest such vector holds two amounts of padding for each axis.
  const Dim length = product(x->shape);
  builder.require(less_equal(length, 2 * limits::rank), "{} sizes or axes are too many for the rank limit of {}",
                  {length, limits::rank});
  return builder.values(x);
}

Dims shape_values(Builder& builder, Value x) {
  Dims shape = vector_values(builder, x);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    builder.require(less_equal(0, shape[i]), "size {} is negative", {shape[i]}, i);
  }
  return shape;
}

Value as_scalar(Builder& builder, Value x) {
  for (const Dim size : x->shape) {
    builder.require(equal(size, 1), "a scalar operand must have 1 element, not {}", {product(x->shape)});
  }
  return rank_of(x) == 0 ? x : builder.view(x, {});
}

Dim scalar_value(Builder& builder, Value x) { return builder.values(as_scalar(builder, x))[0]; }

std::vector<int> distinct_axes(Builder& builder, const Dims& axes, int rank) {
  std::vector<int> result;
  for (const Dim given : axes) {
    builder.require(both(less_equal(-rank, given), less(given, rank)), "axis {} is out of range for rank {}",
                    {given, rank});
    const int axis = builder.axis(builder.fixed(given), rank);
    builder.require(std::count(result.begin(), result.end(), axis) == 0 ? 1 : 0, "axis {} is repeated", {given}, axis);
    result.push_back(axis);
  }
  return result;
}

std::vector<int> first_axes(int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Dim measured_count(Builder& builder, const Call& call) {
  const Dim count = scalar_value(builder, call.args.back());
  builder.require(less_equal(0, count), "size {} is negative", {count});
  return count;
}

bool assumed(Builder& builder, Dim condition) { return builder.choose(condition, true, 1, 0) == 1; }

Dim product_of(const Dims& shape, int first, int last) {
  return product(std::span(shape).subspan(first, last - first));
}

Value dim_scalar(Builder& builder, Dim value, DType dtype) {
  if (value.is_constant() && is_float(dtype)) return builder.scalar(static_cast<double>(value.value()), dtype);
  return as_dtype(builder, builder.from_dims({value}, {}), dtype);
}

Value as_dtype(Builder& builder, Value x, DType dtype) { return x->dtype == dtype ? x : builder.cast(x, dtype); }

DType computing_dtype(DType dtype) { return is_float(dtype) && size_of(dtype) == 2 ? DType::float32 : dtype; }

DType kernel_dtype(DType dtype) {
  if (is_float(dtype)) return computing_dtype(dtype);
  if (dtype == DType::uint32) return DType::int64;
  return size_of(dtype) < 4 ? DType::int32 : dtype;
}

Value along_axis(Builder& builder, Value vector, int axis, int rank) {
  std::vector<ViewAxis> axes(rank, {1});
  axes[axis] = {vector->shape[0], 0};
  return builder.view(vector, axes);
}

Value drop_axes(Builder& builder, Value x, const std::vector<int>& axes) {
  std::vector<ViewAxis> kept;
  for (int i = 0; i < rank_of(x); ++i) {
    if (std::count(axes.begin(), axes.end(), i) == 0) kept.push_back({x->shape[i], i});
  }
  return builder.view(x, kept);
}

Value run_kernel(Builder& builder, Values inputs, TensorType output,
                 std::function<KernelPlan(const KernelRequest&)> plan, bool can_fail) {
  return builder.kernel({std::move(inputs), {std::move(output)}, std::move(plan), can_fail})[0];
}

}  // namespace shapevm::ops
