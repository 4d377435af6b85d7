// Operators that combine the elements along axes: reductions, argmin and argmax, cumsum and softmax.
#include <algorithm>

#include "ops/definition/family.hpp"
#include "ops/definition/sketch.hpp"
#include "ops/definition/storage_order.hpp"
#include "ops/kernels/index/columns.hpp"
#include "ops/kernels/index/extremes.hpp"

namespace shapevm::ops {
namespace {

/// Reduces the neighbouring axes [first, last), which stay with size 1.
Value reduce_neighbours(Builder& builder, Primitive primitive, Value x, int first, int last) {
  const int rank = rank_of(x);
  if (first == rank - 1) return builder.reduce_rows(primitive, x);
  if (product_of(x->shape, first, last) == 1) return x;
  Dims reduced = x->shape;
  std::fill(reduced.begin() + first, reduced.begin() + last, 1);
  if (product_of(x->shape, last, rank) == 1) {
    Dims rows(x->shape.begin(), x->shape.begin() + first);
    rows.push_back(product_of(x->shape, first, last));
    return builder.reshape(builder.reduce_rows(primitive, builder.reshape(x, rows)), reduced);
  }

  const DType dtype = kernel_dtype(x->dtype);
  return builder.kernel({.inputs = {builder.dense(as_dtype(builder, x, dtype))},
                         .outputs = {{dtype, reduced}},
                         .descriptor = std::make_shared<ColumnReduction>(primitive, first, last, x->dtype)})[0];
}

std::vector<int> reduced_axes(Builder& builder, const Call& call) {
  const int rank = rank_of(call.args[0]);
  if (call.args[1] == nullptr) return first_axes(rank);
  const Dims given = vector_values(builder, call.args[1]);
  return given.empty() && call.attrs["all_if_empty"].flag() ? first_axes(rank) : distinct_axes(builder, given, rank);
}

Value finish(Builder& builder, const Call& call, Value reduced, const std::vector<int>& axes, DType dtype) {
  const Value result = as_dtype(builder, reduced, dtype);
  return call.attrs["keepdims"].flag() ? result : drop_axes(builder, result, axes);
}

Operator reduction(const char* name, DTypes dtypes, decltype(Operator::define) define) {
  const auto sketch = [](const SketchCall& call) {
    return Sketch::of_rank(call.args[0]->rank(call.attrs["keepdims"].flag() ? 0 : call.count_of(1, -1)));
  };
  return {.name = name,
          .operands = {{"x", dtypes}, index_operand("axes", OperandSpec::optional)},
          .attributes = {flag_attribute("keepdims"), flag_attribute("all_if_empty")},
          .define = std::move(define),
          .sketch = sketch};
}

Operator reduction(const char* name, DTypes dtypes, Primitive primitive) {
  return reduction(name, dtypes, [primitive](Builder& builder, const Call& call) {
    const Value x = call.args[0];
    const std::vector<int> axes = reduced_axes(builder, call);
    if (axes.empty()) return Values{x};
    return Values{finish(builder, call, reduce_axes(builder, primitive, x, axes), axes, x->dtype)};
  });
}

Values define_reduce_mean(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const std::vector<int> axes = reduced_axes(builder, call);
  if (axes.empty()) return {x};
  Dim count = 1;
  for (const int axis : axes) count = count * x->shape[axis];
  const DType dtype = is_float(x->dtype) || x->dtype == DType::uint64 ? computing_dtype(x->dtype) : DType::int64;
  const Value sum = reduce_axes(builder, Primitive::row_sum, as_dtype(builder, x, dtype), axes);
  return {finish(builder, call, builder.map(Primitive::div, {sum, dim_scalar(builder, count, dtype)}), axes, x->dtype)};
}

Value position_of_extreme(Builder& builder, const Call& call, bool is_largest) {
  const Value x = call.args[0];
  const int axis = builder.axis(call.attrs["axis"].integer, rank_of(x));
  builder.require(less(0, x->shape[axis]), "axis {} has size {}, so it has no extreme", {axis, x->shape[axis]}, axis);
  Dims shape = x->shape;
  shape[axis] = 1;
  const Extreme which{axis, is_largest, call.attrs["select_last"].flag()};
  const Value best =
      run_kernel(builder, {builder.dense(x)}, {DType::int64, shape},
                 [which](const KernelRequest& request) { return plan_extreme_position(request, which); });
  return finish(builder, call, best, {axis}, DType::int64);
}

Operator arg_extreme(const char* name, bool is_largest) {
  return {name,
          {{"x"}},
          {integer_attribute("axis", -1), flag_attribute("keepdims"), flag_attribute("select_last")},
          [=](Builder& builder, const Call& call) { return Values{position_of_extreme(builder, call, is_largest)}; },
          gives(DType::int64)};
}

Operator running_total(const char* name, Primitive primitive) {
  const auto define = [primitive](Builder& builder, const Call& call) {
    const Value x = call.args[0];
    const int axis = distinct_axes(builder, {scalar_value(builder, call.args[1])}, rank_of(x))[0];
    const bool exclusive = call.attrs["exclusive"].flag();
    const bool reverse = call.attrs["reverse"].flag();
    const Value wide = builder.dense(as_dtype(builder, x, kernel_dtype(x->dtype)));
    const Value totals = run_kernel(builder, {wide}, *wide, [=](const KernelRequest& request) {
      return plan_running_totals(request, primitive, axis, exclusive, reverse);
    });
    return Values{as_dtype(builder, totals, x->dtype)};
  };
  return {
      name, {{"x", numbers}, index_operand("axis")}, {flag_attribute("exclusive"), flag_attribute("reverse")}, define};
}

Values define_log_cumsum_exp(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const int axis = distinct_axes(builder, {scalar_value(builder, call.args[1])}, rank_of(x))[0];
  // In float32, a long row's total would stop growing.
  const Value wide = builder.dense(as_dtype(builder, x, DType::float64));
  const auto plan = [axis](const KernelRequest& request) { return plan_log_cumsum_exp(request, axis); };
  return {as_dtype(builder, run_kernel(builder, {wide}, *wide, plan), x->dtype)};
}

/// The log of the sum of `powers`, which are the exponentials of `shifted`, whose largest is 0. The 1 that it adds is
/// kept out of the sum, where it would round the small terms away and make a likely class look certain.
Value log_of_sum(Builder& builder, Value shifted, Value powers, int axis) {
  using enum Primitive;
  const Value zero = builder.scalar(0, shifted->dtype);
  const Value one = builder.scalar(1, shifted->dtype);
  const Value is_largest = builder.map(equal, {shifted, zero});
  const Value largest = reduce_axes(builder, row_sum, builder.map(select, {is_largest, one, zero}), {axis});
  const Value others = reduce_axes(builder, row_sum, builder.map(select, {is_largest, zero, powers}), {axis});
  return builder.map(log1p, {builder.map(add, {builder.map(sub, {largest, one}), others})});
}

Operator softmax(const char* name, bool takes_log) {
  const auto define = [takes_log](Builder& builder, const Call& call) {
    using enum Primitive;
    const DType dtype = call.args[0]->dtype;
    const int axis = builder.axis(call.attrs["axis"].integer, rank_of(call.args[0]));
    const Value x = as_dtype(builder, call.args[0], computing_dtype(dtype));
    const Value shifted = builder.map(sub, {x, reduce_axes(builder, row_max, x, {axis})});
    const Value powers = builder.map(exp, {shifted});
    if (takes_log) {
      return Values{as_dtype(builder, builder.map(sub, {shifted, log_of_sum(builder, shifted, powers, axis)}), dtype)};
    }
    const Value sum = reduce_axes(builder, row_sum, powers, {axis});
    const Value result = builder.map(mul, {powers, builder.map(div, {builder.scalar(1, x->dtype), sum})});
    return Values{as_dtype(builder, result, dtype)};
  };
  return {name, {{"x", floats}}, {integer_attribute("axis", -1)}, define};
}

}  // namespace

Value reduce_axes(Builder& builder, Primitive primitive, Value x, const std::vector<int>& axes) {
  const StorageOrder order(builder, x);
  const auto is_reduced = [&](int axis) { return std::count(axes.begin(), axes.end(), order.logical_axis(axis)) != 0; };
  x = as_dtype(builder, order.stored(x), x->dtype == DType::boolean ? DType::uint8 : computing_dtype(x->dtype));
  const DType dtype = x->dtype;
  for (int last = rank_of(x); last > 0; --last) {
    if (!is_reduced(last - 1)) continue;
    int first = last - 1;
    while (first > 0 && is_reduced(first - 1)) --first;
    x = as_dtype(builder, reduce_neighbours(builder, primitive, x, first, last), dtype);
    last = first + 1;
  }
  return order.logical(x);
}

void add_reduction_operators(std::vector<Operator>& table) {
  table.push_back(reduction("reduce_sum", numbers, Primitive::row_sum));
  table.push_back(reduction("reduce_prod", numbers, Primitive::row_product));
  table.push_back(reduction("reduce_min", any_dtype, Primitive::row_min));
  table.push_back(reduction("reduce_max", any_dtype, Primitive::row_max));
  table.push_back(reduction("reduce_mean", numbers, define_reduce_mean));
  table.push_back(arg_extreme("argmin", false));
  table.push_back(arg_extreme("argmax", true));
  table.push_back(running_total("cumsum", Primitive::row_sum));
  table.back().sketch = same_shape;
  table.push_back(running_total("cumprod", Primitive::row_product));
  table.back().sketch = same_shape;
  table.push_back({"log_cumsum_exp", {{"x", floats}, index_operand("axis")}, {}, define_log_cumsum_exp});
  table.back().sketch = same_shape;
  table.push_back(softmax("softmax", false));
  table.push_back(softmax("log_softmax", true));
}

}  // namespace shapevm::ops
