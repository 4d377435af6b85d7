// The convolution operators.
#include "ops/kernels/product/matmul.hpp"
#include "ops/window.hpp"

namespace shapevm::ops {
namespace {

std::int64_t read_groups(Builder& builder, const Call& call) {
  const std::int64_t groups = call.attrs["group"].integer;
  builder.require(groups > 0 ? 1 : 0, "group must be positive, not {}", {groups});
  const Dim count = call.args[1]->shape[0];
  builder.require(equal(floor_mod(count, groups), 0), "axis 0 of the weights is {}, which {} groups do not divide",
                  {count, groups});
  return groups;
}

void append_bias(Builder& builder, Value bias, Dim channels, Values& inputs) {
  if (bias == nullptr) return;
  builder.require(rank_of(bias) == 1 ? 1 : 0, "the bias must be a vector, but has rank {}", {rank_of(bias)});
  builder.require(equal(bias->shape[0], channels), "the bias has {} elements for {} output channels",
                  {bias->shape[0], channels});
  inputs.push_back(window_operand(builder, bias));
}

Values as_dtype(Builder& builder, Value result, DType dtype) {
  return {result->dtype == dtype ? result : builder.cast(result, dtype)};
}

Values define_conv(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const Value weights = call.args[1];
  const WindowAxes axes = slide_window(builder, call.attrs, x, weights);
  const std::int64_t groups = read_groups(builder, call);
  const Dim channels = weights->shape[0];
  builder.require(equal(x->shape[1], weights->shape[1] * groups),
                  "the input has {} channels, but the weights take {} in each of {} groups",
                  {x->shape[1], weights->shape[1], groups}, 1);
  Values inputs = {window_operand(builder, weights), window_operand(builder, x)};
  append_bias(builder, call.args[2], channels, inputs);
  const bool depthwise = groups > 1 && builder.decide(both(equal(weights->shape[1], 1), equal(channels, groups)), true);
  const DType working = inputs[0]->dtype;
  const Values results = builder.kernel({
      .inputs = inputs,
      .outputs = {{working, windowed_shape(x->shape[0], channels, axes)}},
      .plan =
          [=](const KernelRequest& request) {
            return depthwise ? plan_pool(request, axes, Pooling::weighted) : plan_conv(request, axes, groups);
          },
      .role = working == DType::float32 ? KernelCall::Role::takes_epilogue : KernelCall::Role::plain,
  });
  return as_dtype(builder, results[0], x->dtype);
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
  const WindowAxes axes = transposed_window(builder, call.attrs, x, weights);
  const std::int64_t groups = read_groups(builder, call);
  builder.require(equal(x->shape[1], weights->shape[0]), "the input has {} channels, but the weights take {}",
                  {x->shape[1], weights->shape[0]}, 1);
  const Dim batch = x->shape[0];
  const Dim depth = exact_div(weights->shape[0], groups);
  const Dim rows = product(std::span(weights->shape).subspan(1));
  const Dim positions = product(std::span(x->shape).subspan(2));
  const Value matrices = builder.reshape(window_operand(builder, weights), {groups, depth, rows});
  const DType working = matrices->dtype;
  Values inputs = builder.kernel({
      .inputs = {builder.view(matrices, {{batch}, {groups, 0}, {rows, 2}, {depth, 1}}),
                 builder.reshape(window_operand(builder, x), {batch, groups, depth, positions})},
      .outputs = {{working, {batch, groups, rows, positions}}},
      .descriptor = std::make_shared<MatrixProduct>(),
  });
  inputs[0] = builder.dense(inputs[0]);
  Dims shape = {batch, weights->shape[1] * groups};
  append_bias(builder, call.args[2], shape[1], inputs);
  for (const WindowAxis& axis : axes) shape.push_back(axis.size);
  const Values results = builder.kernel({
      .inputs = inputs,
      .outputs = {{working, shape}},
      .plan = [axes](const KernelRequest& request) { return plan_overlap_add(request, axes); },
  });
  return as_dtype(builder, results[0], x->dtype);
}

}  // namespace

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
}

}  // namespace shapevm::ops
