// The convolution operators.
#include <algorithm>
#include <numeric>

#include "ops/definition/family.hpp"
#include "ops/definition/storage_order.hpp"
#include "ops/kernels/window/convolution.hpp"

namespace shapevm::ops {
namespace {

/// Up to this many taps, float32 holds every sum of products of two differences of bytes.
constexpr std::int64_t exact_float_taps = 256;
/// A result with fewer channels leaves its epilogue to a loop, which can join such short rows.
constexpr std::int64_t vector_channels = vector_channel_bytes / 4;
constexpr std::int64_t least_dot_taps = 4;

std::int64_t read_groups(Builder& builder, const Call& call) {
  const std::int64_t groups = call.attrs["group"].integer;
  builder.require(groups > 0 ? 1 : 0, "group must be positive, not {}", {groups});
  const Dim count = call.args[1]->shape[0];
  builder.require(equal(floor_mod(count, groups), 0), "axis 0 of the weights is {}, which {} groups do not divide",
                  {count, groups});
  return groups;
}

/// Checks the first two operands, and gives the result's shape in the program's order.
Dims read_conv(Builder& builder, const Call& call, Convolution& convolution) {
  const Value x = call.args[0];
  const Value weights = call.args[1];
  convolution.axes = slide_window(builder, call.attrs, x, weights);
  const std::int64_t groups = convolution.groups = read_groups(builder, call);
  builder.require(equal(x->shape[1], weights->shape[1] * groups),
                  "the input has {} channels, but the weights take {} in each of {} groups",
                  {x->shape[1], weights->shape[1], groups}, 1);
  return windowed_shape(x->shape[0], weights->shape[0], convolution.axes);
}

/// Planes are the faster way to filter each of a few channels, and to filter float64. But with a single channel, a line
/// of several taps is a dot product.
bool filters_planes(const Convolution& convolution, Value weights) {
  if (convolution.is_transposed || weights->shape[0] != convolution.groups || weights->shape[1] != 1) return false;
  if (weights->dtype == DType::float64) return true;
  const WindowAxis& line = convolution.axes.back();
  const bool has_dots = convolution.groups == 1 && line.dilation == 1 && range_of(line.taps).lowest >= least_dot_taps;
  return convolution.groups < vector_channels && !has_dots;
}

Values convolve_floats(Builder& builder, const Call& call, const Convolution& convolution, Dims shape) {
  const Value x = window_operand(builder, call.args[0]);
  Value weights = window_operand(builder, call.args[1]);
  // Where the weights' shape is known only at run time, groups usually mean a depthwise convolution.
  Dims depthwise = weights->shape;
  depthwise[0] = convolution.groups;
  depthwise[1] = 1;
  if (convolution.groups > 1 &&
      assumed(builder, both(equal(weights->shape[0], depthwise[0]), equal(weights->shape[1], depthwise[1])))) {
    weights = builder.reshape(weights, depthwise);
    shape[1] = convolution.groups;
  }
  Value result = nullptr;
  if (filters_planes(convolution, weights)) {
    result = slide_over_planes(builder, {weights, x}, convolution.axes, Pooling::weighted)[0];
  } else {
    const StorageOrder order = StorageOrder::channels_last(builder, rank_of(x));
    result = order.logical(convolve(builder, convolution, order.stored(x), weights, order.stored(shape)));
  }
  if (const Value bias = call.args[2]) {
    builder.require(rank_of(bias) == 1 ? 1 : 0, "the bias must be a vector, but has rank {}", {rank_of(bias)});
    builder.require(equal(bias->shape[0], shape[1]), "the bias has {} elements for {} output channels",
                    {bias->shape[0], shape[1]});
    std::vector<ViewAxis> axes;
    for (const Dim size : result->shape) axes.push_back({size, axes.size() == 1 ? 0 : -1});
    result = builder.map(Primitive::add, {result, builder.view(window_operand(builder, bias), axes)});
  }
  return {as_dtype(builder, result, call.args[0]->dtype)};
}

Values define_conv(Builder& builder, const Call& call) {
  Convolution convolution;
  const Dims shape = read_conv(builder, call, convolution);
  return convolve_floats(builder, call, convolution, shape);
}

Value shifted(Builder& builder, Value values, Value zero, DType dtype) {
  const Value wide = builder.cast(values, dtype);
  return zero != nullptr ? builder.map(Primitive::sub, {wide, builder.cast(zero, dtype)}) : wide;
}

Value float_weights(Builder& builder, ShiftedBytes weights) {
  Value zero = weights.zero;
  if (zero != nullptr && rank_of(zero) == 1) zero = along_axis(builder, zero, 0, rank_of(weights.values));
  return shifted(builder, weights.values, zero, DType::float32);
}

/// Whether groups have too few channels to fill a step of the integer tiles, and float32 holds their sums.
bool sums_in_floats(const Convolution& convolution, Value weights) {
  return !convolution.is_transposed && range_of(weights->shape[1]).highest <= 2 &&
         range_of(product(std::span(weights->shape).subspan(1))).highest <= exact_float_taps;
}

Values define_conv_integer(Builder& builder, const Call& call) {
  Convolution convolution;
  const Dims shape = read_conv(builder, call, convolution);
  const Value x_zero = call.args[2] != nullptr ? as_scalar(builder, call.args[2]) : nullptr;
  Value zeros = call.args[3];
  if (zeros != nullptr) {
    const Dim count = product(zeros->shape);
    builder.require(either(equal(count, 1), equal(count, shape[1])), "the weights have {} zero points for {} filters",
                    {count, shape[1]});
    zeros = builder.reshape(zeros, {count});
  }
  if (filters_planes(convolution, call.args[1]) && sums_in_floats(convolution, call.args[1])) {
    const Values factors = {float_weights(builder, {call.args[1], zeros}),
                            shifted(builder, call.args[0], x_zero, DType::float32)};
    return {builder.cast(slide_over_planes(builder, factors, convolution.axes, Pooling::weighted)[0], DType::int32)};
  }
  const StorageOrder order = StorageOrder::channels_last(builder, static_cast<int>(shape.size()));
  return {order.logical(convolve_integers(builder, convolution, {order.stored(call.args[0]), x_zero},
                                          {call.args[1], zeros}, order.stored(shape)))};
}

RegisterType conv_integer_type(Operator::OperandTypes types, const Attributes& /*attrs*/, std::size_t /*output*/) {
  for (std::size_t i = 2; i < types.size(); ++i) {
    if (types[i] && types[i]->dtype != types[i - 2]->dtype) {
      throw Error(ErrorCode::invalid_program, "a zero point must have the dtype of its tensor");
    }
  }
  return {DType::int32};
}

/// The window of the convolution that maps the result back to `x`.
WindowAxes transposed_window(Builder& builder, const Attributes& attrs, Value x, Value weights) {
  WindowAxes axes = read_window(builder, attrs, x, weights);
  const std::int64_t rank = std::ssize(axes);
  const std::vector<std::int64_t>& extra = attrs["output_padding"].integers;
  const std::vector<std::int64_t>& wanted = attrs["output_shape"].integers;
  builder.require(extra.empty() || std::ssize(extra) == rank ? 1 : 0,
                  "output_padding has {} entries for {} spatial axes", {std::ssize(extra), rank});
  builder.require(wanted.empty() || std::ssize(wanted) == rank || std::ssize(wanted) == rank + 2 ? 1 : 0,
                  "output_shape has {} entries for {} spatial axes", {std::ssize(wanted), rank});
  const std::string& auto_pad = attrs["auto_pad"].text;
  for (std::int64_t i = 0; i < rank; ++i) {
    WindowAxis& axis = axes[i];
    axis.positions = x->shape[i + 2];
    const Dim added = extra.empty() ? 0 : extra[i];
    builder.require(less_equal(0, added), "an output_padding of {} is negative", {added}, i + 2);
    const Dim full = (axis.positions - 1) * axis.stride + axis.span() + added;
    if (wanted.empty() && !auto_pad.starts_with("SAME")) {
      axis.size = full - axis.pad_before - axis.pad_after;
    } else {
      axis.size = wanted.empty() ? axis.positions * axis.stride : wanted[std::ssize(wanted) - rank + i];
      const Dim padding = max(full - axis.size, 0);
      axis.pad_before = auto_pad == "SAME_UPPER" ? floor_div(padding, 2) : ceil_div(padding, 2);
      axis.pad_after = padding - axis.pad_before;
    }
    builder.require(less_equal(0, axis.size), "an input size of {} gives an output size of {}",
                    {axis.positions, axis.size}, i + 2);
  }
  return axes;
}

Values define_conv_transpose(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const Value weights = call.args[1];
  Convolution convolution;
  convolution.axes = transposed_window(builder, call.attrs, x, weights);
  convolution.groups = read_groups(builder, call);
  convolution.is_transposed = true;
  builder.require(equal(x->shape[1], weights->shape[0]), "the input has {} channels, but the weights take {}",
                  {x->shape[1], weights->shape[0]}, 1);
  Dims shape = {x->shape[0], weights->shape[1] * convolution.groups};
  for (const WindowAxis& axis : convolution.axes) shape.push_back(axis.size);
  return convolve_floats(builder, call, convolution, shape);
}

Value call_kernel(Builder& builder, const Convolution& convolution, Values inputs, DType dtype, const Dims& shape) {
  for (Value& input : inputs) input = builder.dense(input);
  const bool has_short_rows = range_of(shape.back()).highest < vector_channels;
  return builder.kernel({.inputs = inputs,
                         .outputs = {{dtype, shape}},
                         .role = has_short_rows ? KernelCall::Role::plain : KernelCall::Role::converts,
                         .descriptor = std::make_shared<Convolution>(convolution)})[0];
}

/// Whether each of many groups has one input channel, and few filters.
bool spreads_channels(const Convolution& convolution, Value x, const Dims& shape) {
  const Dim filters = floor_div(shape.back(), convolution.groups);
  return x->shape.back() == convolution.groups && range_of(shape.back()).lowest >= vector_channels &&
         range_of(filters).highest < vector_channels;
}

/// `x` with its last axis split into these two.
Value split_channels(Builder& builder, Value x, Dim outer, Dim inner) {
  Dims shape = x->shape;
  shape.back() = outer;
  shape.push_back(inner);
  return builder.reshape(x, shape);
}

Value join_channels(Builder& builder, Value x) {
  Dims shape(x->shape.begin(), x->shape.end() - 1);
  shape.back() = shape.back() * x->shape.back();
  return builder.reshape(x, shape);
}

/// The tiles multiply `step` channels at a time, so each group is filled up with the zero point.
Value with_whole_steps(Builder& builder, ShiftedBytes x, std::int64_t groups, std::int64_t step) {
  const Dim depth = exact_div(x.values->shape.back(), groups);
  if (round_up(depth, step) == depth) return x.values;
  const Value split = split_channels(builder, x.values, groups, depth);
  builder.keep_order(split);  // Planes are filled up as planes, and only then interleaved.
  Dims shape = split->shape;
  shape.back() = floor_mod(-depth, step);
  const Value zeros = builder.broadcast_to(x.zero != nullptr ? x.zero : builder.scalar(0, split->dtype), shape);
  shape.back() = shape.back() + depth;
  Dims end(shape.size());
  end.back() = depth;
  return join_channels(builder, builder.assemble(shape, {{split, Dims(shape.size())}, {zeros, end}}));
}

/// The same differences from uint8, with a zero point that is not null.
ShiftedBytes without_signs(Builder& builder, ShiftedBytes x) {
  if (x.zero == nullptr) x.zero = builder.scalar(0, x.values->dtype);
  if (x.values->dtype == DType::uint8) return x;
  const auto flip = [&](Value bytes) {
    return builder.map(Primitive::bit_xor, {builder.cast(bytes, DType::uint8), builder.scalar(128, DType::uint8)});
  };
  return {flip(x.values), flip(x.zero)};
}

/// Stores the padding of a long line of taps. Otherwise each output near its ends reads all the weights on its own.
Value with_stored_padding(Builder& builder, Convolution& convolution, Value x, Value zero) {
  constexpr std::int64_t least_ends = 16;
  WindowAxis& line = convolution.axes.back();
  const Dim padding = line.pad_before + line.pad_after;
  if (convolution.is_transposed || convolution.is_depthwise || line.dilation != 1 ||
      less_equal(line.stride * least_ends, padding) != 1 || less_equal(padding, line.taps) != 1) {
    return x;
  }
  const int axis = rank_of(x) - 2;
  Dims shape = x->shape;
  Dims start(shape.size());
  std::vector<Block> blocks;
  for (const Dim size : {line.pad_before, line.size, line.pad_after}) {
    shape[axis] = size;
    const Value fill = zero != nullptr ? zero : builder.scalar(0, x->dtype);
    blocks.push_back({blocks.size() == 1 ? x : builder.broadcast_to(fill, shape), start});
    start[axis] = start[axis] + size;
  }
  shape[axis] = line.size = start[axis];
  line.pad_before = line.pad_after = 0;
  return builder.assemble(shape, blocks);
}

/// Whether a transposed convolution with few filters fills vectors once each phase of its last stride has its own.
bool has_wide_phases(const Convolution& convolution, Value weights) {
  const WindowAxis& line = convolution.axes.back();
  const Dim filters = weights->shape[1];
  return convolution.is_transposed && convolution.groups == 1 && line.dilation == 1 && line.taps.is_constant() &&
         range_of(filters).highest < vector_channels && range_of(filters * line.stride).lowest >= vector_channels &&
         floor_mod(line.taps, line.stride) == 0 && less_equal(0, line.pad_before) == 1 &&
         less_equal(line.pad_before + line.size, (line.positions - 1) * line.stride + line.taps) == 1;
}

Value convolve_phases(Builder& builder, Convolution convolution, Value x, Value weights, const Dims& shape) {
  const WindowAxis line = convolution.axes.back();
  const Dim taps = exact_div(line.taps, line.stride);
  const Dim size = line.positions - 1 + taps;
  convolution.axes.back() = {size, taps, 1, 1, 0, 0, line.positions};
  // [channels, phase, filter, taps...]
  std::vector<int> order(rank_of(weights) + 1);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  Dims merged = weights->shape;
  merged[1] = merged[1] * line.stride;
  merged.back() = taps;
  weights = builder.reshape(builder.transpose(split_channels(builder, weights, taps, line.stride), order), merged);
  const int axis = rank_of(x) - 2;
  Dims wide = shape;
  wide[axis] = size;
  wide.back() = merged[1];
  Dims whole = shape;
  whole[axis] = size * line.stride;
  const Value y = builder.reshape(call_kernel(builder, convolution, {x, weights}, x->dtype, wide), whole);
  return builder.slice(y, axis, line.pad_before, line.size);
}

}  // namespace

Value convolve(Builder& builder, Convolution convolution, Value x, Value weights, const Dims& shape) {
  convolution.is_depthwise = x->dtype == DType::float32 && spreads_channels(convolution, x, shape);
  if (convolution.is_depthwise && shape.back() != convolution.groups) {
    // With a copy of its channel for each filter, the convolution is depthwise.
    x = split_channels(builder, x, convolution.groups, 1);
    Dims copies = x->shape;
    copies.back() = floor_div(shape.back(), convolution.groups);
    x = join_channels(builder, builder.broadcast_to(x, copies));
  }
  if (has_wide_phases(convolution, weights)) return convolve_phases(builder, convolution, x, weights, shape);
  x = with_stored_padding(builder, convolution, x, nullptr);
  return call_kernel(builder, convolution, {x, weights}, x->dtype, shape);
}

Value filter_bytes(Builder& builder, const Convolution& convolution, ShiftedBytes x, Value weights, const Dims& shape) {
  x = without_signs(builder, x);
  return call_kernel(builder, convolution, {x.values, weights, x.zero}, DType::float32, shape);
}

Value convolve_integers(Builder& builder, Convolution convolution, ShiftedBytes x, ShiftedBytes weights,
                        const Dims& shape, bool keeps_bytes) {
  if (sums_in_floats(convolution, weights.values)) {
    const Value sums = convolve(builder, convolution, shifted(builder, x.values, x.zero, DType::float32),
                                float_weights(builder, weights), shape);
    return builder.cast(sums, DType::int32);
  }
  x.values = with_stored_padding(builder, convolution, x.values, x.zero);
  const Value zero = weights.zero != nullptr ? weights.zero : builder.scalar(0, weights.values->dtype);
  const Value zeros = builder.broadcast_to(zero, {shape.back()});
  if (keeps_bytes) {
    x = without_signs(builder, x);
    const Value image = with_whole_steps(builder, x, convolution.groups, 4);
    return call_kernel(builder, convolution, {image, weights.values, zeros, x.zero}, DType::int32, shape);
  }
  const Value image = shifted(builder, with_whole_steps(builder, x, convolution.groups, 2), x.zero, DType::int16);
  return call_kernel(builder, convolution, {image, weights.values, zeros}, DType::int32, shape);
}

void add_conv_operators(std::vector<Operator>& operators) {
  using Kind = Attribute::Kind;
  const std::vector<OperandSpec> operands = {
      {"x", floats}, {"weights", floats}, {"bias", floats, OperandSpec::optional}};
  const AttributeSpec group = {"group", Kind::integer, 1};
  operators.push_back({"conv", operands, window_attributes(false, {group}), define_conv});
  operators.push_back(
      {"conv_transpose", operands,
       window_attributes(false, {group, {"output_padding", Kind::integers}, {"output_shape", Kind::integers}}),
       define_conv_transpose});
  constexpr DTypes bytes = only(DType::int8) | only(DType::uint8);
  constexpr unsigned own = OperandSpec::independent;
  operators.push_back({"conv_integer",
                       {{"x", bytes},
                        {"weights", bytes, own},
                        {"x_zero", bytes, OperandSpec::optional},
                        {"weights_zero", bytes, own | OperandSpec::optional}},
                       window_attributes(false, {group}),
                       define_conv_integer,
                       conv_integer_type});
}

}  // namespace shapevm::ops
