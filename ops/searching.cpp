// Operators that select or order elements by their values.
#include "ops/definition/family.hpp"
#include "ops/kernels/index/scans.hpp"
#include "ops/kernels/index/sorting.hpp"
#include "ops/kernels/index/suppression.hpp"

namespace shapevm::ops {
namespace {

Value flattened(Builder& builder, Value x) { return builder.reshape(x, {product(x->shape)}); }

Value measure_nonzero(Builder& builder, const Call& call) {
  const Value mask = as_dtype(builder, flattened(builder, call.args[0]), DType::boolean);
  return builder.reduce_rows(Primitive::row_sum, builder.cast(mask, DType::int64));
}

Values define_nonzero(Builder& builder, const Call& call) {
  const Dims shape{rank_of(call.args[0]), measured_count(builder, call)};
  const Value mask = builder.dense(as_dtype(builder, call.args[0], DType::boolean));
  return {run_kernel(builder, {mask}, {DType::int64, shape}, plan_nonzero)};
}

Values define_top_k(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const int axis = builder.axis(call.attrs["axis"].integer, rank_of(x));
  const Dim k = scalar_value(builder, call.args[1]);
  builder.require(both(less_equal(0, k), less_equal(k, x->shape[axis])),
                  "k is {}, but must be between 0 and the axis's size of {}", {k, x->shape[axis]}, axis);
  Dims shape = x->shape;
  shape[axis] = k;
  const bool largest = call.attrs["largest"].flag();
  const auto plan = [=](const KernelRequest& request) { return plan_top_k(request, axis, largest); };
  return builder.kernel({{builder.dense(x)}, {{x->dtype, shape}, {DType::int64, shape}}, plan});
}

RegisterType values_then_indices(Operator::OperandTypes types, const Attributes&, std::size_t output) {
  return {output == 0 ? types[0]->dtype : DType::int64};
}

RegisterType unique_type(Operator::OperandTypes types, const Attributes& attrs, std::size_t output) {
  if (output >= 4) throw Error(ErrorCode::invalid_program, "'unique' gives at most 4 outputs");
  return values_then_indices(types, attrs, output);
}

/// What `unique` compares: the slices of `x` along `axis`.
struct Candidates {
  Value x;
  int axis = 0;

  Candidates(Builder& builder, const Call& call) : x(call.args[0]) {
    if (call.attrs["axis"].present()) {
      axis = builder.axis(call.attrs["axis"].integer, rank_of(x));
    } else {
      x = flattened(builder, x);
    }
  }

  Value as_rows(Builder& builder) const {
    std::vector<int> order = first_axes(rank_of(x));
    order.erase(order.begin() + axis);
    order.insert(order.begin(), axis);
    return builder.dense(builder.transpose(x, order));
  }
};

Value measure_unique(Builder& builder, const Call& call) {
  return run_kernel(builder, {Candidates(builder, call).as_rows(builder)}, {DType::int64, {}}, plan_unique_count);
}

Values define_unique(Builder& builder, const Call& call) {
  const Candidates candidates(builder, call);
  const Value rows = candidates.as_rows(builder);
  const TensorType per_group{DType::int64, {measured_count(builder, call)}};
  const bool sorted = call.attrs["sorted"].flag();
  const auto plan = [sorted](const KernelRequest& request) { return plan_unique(request, sorted); };
  Values results = builder.kernel({{rows}, {per_group, {DType::int64, {rows->shape[0]}}, per_group}, plan});
  results.insert(results.begin(), take(builder, candidates.x, results[0], candidates.axis));
  results.resize(call.output_count);
  return results;
}

Value suppress(Builder& builder, const Call& call, const Dims& output_shape) {
  const Value boxes = call.args[0];
  const Value scores = call.args[1];
  builder.require(rank_of(boxes) == 3 && rank_of(scores) == 3 ? 1 : 0,
                  "the boxes and the scores must have rank 3, not {} and {}", {rank_of(boxes), rank_of(scores)});
  builder.require(equal(boxes->shape[2], 4), "a box has 4 coordinates, not {}", {boxes->shape[2]}, 2);
  builder.require(equal(boxes->shape[0], scores->shape[0]), "the batch size is {} for the boxes, but {} for the scores",
                  {boxes->shape[0], scores->shape[0]}, 0);
  builder.require(equal(boxes->shape[1], scores->shape[2]), "there are {} boxes, but {} scores per class",
                  {boxes->shape[1], scores->shape[2]});
  const auto setting = [&](std::size_t position, DType dtype) {
    const Value given = call.args[position];
    return builder.dense(given != nullptr ? as_dtype(builder, as_scalar(builder, given), dtype)
                                          : builder.scalar(0, dtype));
  };
  const Suppression how{call.attrs["center_point_box"].flag(), call.args[4] != nullptr};
  return run_kernel(builder,
                    {builder.dense(boxes), builder.dense(scores), setting(2, DType::int64), setting(3, DType::float32),
                     setting(4, DType::float32)},
                    {DType::int64, output_shape},
                    [how](const KernelRequest& request) { return plan_suppression(request, how); });
}

Value measure_suppression(Builder& builder, const Call& call) { return suppress(builder, call, {}); }

Values define_suppression(Builder& builder, const Call& call) {
  return {suppress(builder, call, {measured_count(builder, call), 3})};
}

}  // namespace

void add_searching_operators(std::vector<Operator>& table) {
  constexpr unsigned optional = OperandSpec::optional;
  constexpr DTypes float32 = only(DType::float32);
  table.push_back({"nonzero", {{"x"}}, {}, define_nonzero, gives(DType::int64), 1, measure_nonzero});
  table.push_back({"top_k",
                   {{"x"}, index_operand("k")},
                   {integer_attribute("axis", -1), flag_attribute("largest", true)},
                   define_top_k,
                   values_then_indices,
                   2});
  table.push_back({"unique",
                   {{"x"}},
                   {{"axis", Attribute::Kind::integer}, flag_attribute("sorted", true)},
                   define_unique,
                   unique_type,
                   Operator::any_count,
                   measure_unique});
  table.push_back({"non_max_suppression",
                   {{"boxes", float32},
                    {"scores", float32},
                    index_operand("max_per_class", optional),
                    {"iou_threshold", float32, optional},
                    {"score_threshold", float32, optional}},
                   {flag_attribute("center_point_box")},
                   define_suppression,
                   gives(DType::int64),
                   1,
                   measure_suppression});
}

}  // namespace shapevm::ops
