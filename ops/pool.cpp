// The pooling operators.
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

Values pool(Builder& builder, const Call& call, Pooling pooling) {
  const Value x = call.args[0];
  const WindowAxes axes = slide_window(builder, call.attrs, x, nullptr);
  Values results;
  if (call.output_count == 1 && x->dtype != DType::float64 && has_vector_pixels(builder, x)) {
    const StorageOrder order = StorageOrder::channels_last(builder, rank_of(x));
    const Dims shape = order.stored(windowed_shape(x->shape[0], x->shape[1], axes));
    results = {order.logical(pool_channels(builder, axes, pooling, order.stored(x), shape))};
  } else {
    results = slide_over_planes(builder, {window_operand(builder, x)}, axes, pooling);
  }
  results[0] = as_dtype(builder, results[0], x->dtype);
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
