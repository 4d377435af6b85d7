// The pooling operators.
#include <algorithm>

#include "ops/definition/family.hpp"
#include "ops/definition/storage_order.hpp"
#include "ops/kernels/window/convolution.hpp"

namespace shapevm::ops {
namespace {

/// Whether the channels of `x` lie side by side, and may be enough to fill a vector.
bool has_vector_pixels(Builder& builder, Value x) {
  if (range_of(x->shape[1]).highest < vector_channel_bytes / 4) return false;
  builder.keep_order(x);
  const std::vector<int> order = builder.kept_order(x);
  return !order.empty() && order.back() == 1;
}

Values slide(Builder& builder, Value x, const WindowAxes& axes, Pooling pooling) {
  const bool has_indices = pooling == Pooling::max_with_indices || pooling == Pooling::max_with_column_major_indices;
  if (has_indices || x->dtype == DType::float64 || !has_vector_pixels(builder, x)) {
    return slide_over_planes(builder, {window_operand(builder, x)}, axes, pooling);
  }
  const StorageOrder order = StorageOrder::channels_last(builder, rank_of(x));
  const Dims shape = order.stored(windowed_shape(x->shape[0], x->shape[1], axes));
  return {order.logical(pool_channels(builder, axes, pooling, order.stored(x), shape))};
}

/// Whether windows overlap so far that a maximum along one axis after another reads much less.
bool gains_by_separation(const WindowAxes& axes) {
  constexpr std::int64_t least_overlap = 4;
  return axes.size() > 1 && std::ranges::all_of(axes, [](const WindowAxis& axis) {
           return less_equal(axis.stride, floor_div(axis.taps, least_overlap)) == 1;
         });
}

Values pool(Builder& builder, const Call& call, Pooling pooling) {
  Value x = call.args[0];
  WindowAxes axes = slide_window(builder, call.attrs, x, nullptr);
  if (pooling == Pooling::max && gains_by_separation(axes)) {
    const auto whole = [](Dim size) { return WindowAxis{size, 1, 1, 1, 0, 0, size}; };
    WindowAxes first = axes;
    for (std::size_t i = 1; i < axes.size(); ++i) first[i] = whole(axes[i].size);
    x = slide(builder, x, first, pooling)[0];
    axes[0] = whole(axes[0].positions);
  }
  Values results = slide(builder, x, axes, pooling);
  results[0] = as_dtype(builder, results[0], call.args[0]->dtype);
  return results;
}

Values define_max_pool(Builder& builder, const Call& call) {
  if (call.output_count == 1) return pool(builder, call, Pooling::max);
  const bool column_major = call.attrs["storage_order"].flag();
  return pool(builder, call, column_major ? Pooling::max_with_column_major_indices : Pooling::max_with_indices);
}

RegisterType max_pool_type(Operator::OperandTypes types, const Attributes& /*attrs*/, std::size_t output) {
  if (output > 1) throw Error(ErrorCode::invalid_program, "max_pool has one or two outputs");
  return {output == 0 ? types[0]->dtype : DType::int64};
}

Values define_average_pool(Builder& builder, const Call& call) {
  return pool(builder, call, call.attrs["count_include_pad"].flag() ? Pooling::average_with_padding : Pooling::average);
}

}  // namespace

Value pool_channels(Builder& builder, const WindowAxes& axes, Pooling pooling, Value x, const Dims& shape) {
  const auto pool = std::make_shared<ChannelPool>();
  pool->axes = axes;
  pool->pooling = pooling;
  if (size_of(x->dtype) > 1 || range_of(shape.back()).lowest < vector_channel_bytes) x = window_operand(builder, x);
  return builder.kernel({.inputs = {builder.dense(x)},
                         .outputs = {{x->dtype, shape}},
                         .role = KernelCall::Role::converts,
                         .descriptor = pool})[0];
}

void add_pool_operators(std::vector<Operator>& operators) {
  const auto attributes = [](const char* own) {
    return window_attributes(true, {{"ceil_mode", Attribute::Kind::integer, 0}, {own, Attribute::Kind::integer, 0}});
  };
  // float32 holds each of these integers exactly.
  constexpr DTypes short_integers = only(DType::int8) | only(DType::uint8) | only(DType::int16) | only(DType::uint16);
  operators.push_back({"max_pool",
                       {{"x", floats | short_integers}},
                       attributes("storage_order"),
                       define_max_pool,
                       max_pool_type,
                       Operator::any_count});
  operators.push_back({"average_pool", {{"x", floats}}, attributes("count_include_pad"), define_average_pool});
}

}  // namespace shapevm::ops
