#include "ops/window.hpp"

namespace shapevm::ops {

std::vector<AttributeSpec> window_attributes(bool needs_kernel_shape, const std::vector<AttributeSpec>& more) {
  using Kind = Attribute::Kind;
  std::vector<AttributeSpec> specs = {
      {"kernel_shape", Kind::integers, {}, needs_kernel_shape},
      {"strides", Kind::integers},
      {"pads", Kind::integers},
      {"dilations", Kind::integers},
      {"auto_pad", Kind::text, "NOTSET", false, {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}}};
  specs.insert(specs.end(), more.begin(), more.end());
  return specs;
}

WindowAxes read_window(Builder& builder, const Attributes& attrs, Value x, Value weights) {
  builder.require(rank_of(x) >= 3 ? 1 : 0, "the input needs a batch, channels and a spatial axis, but has rank {}",
                  {rank_of(x)});
  if (weights != nullptr) {
    builder.require(rank_of(weights) == rank_of(x) ? 1 : 0, "the weights have rank {}, but the input has rank {}",
                    {rank_of(weights), rank_of(x)});
  }
  const std::int64_t rank = rank_of(x) - 2;
  const auto list = [&](const char* name, std::int64_t length, std::int64_t fallback, std::string_view message) {
    const std::vector<std::int64_t>& given = attrs[name].integers;
    if (given.empty()) return std::vector<std::int64_t>(length, fallback);
    builder.require(std::ssize(given) == length ? 1 : 0, message, {std::ssize(given), rank});
    return given;
  };
  const auto taps = list("kernel_shape", rank, 0, "kernel_shape has {} entries for {} spatial axes");
  const auto strides = list("strides", rank, 1, "strides has {} entries for {} spatial axes");
  const auto dilations = list("dilations", rank, 1, "dilations has {} entries for {} spatial axes");
  const auto pads = list("pads", 2 * rank, 0, "pads has {} entries, but needs two for each of {} spatial axes");

  // Far above any real window, and low enough that no position in one overflows.
  constexpr std::int64_t largest = std::int64_t{1} << 31;
  const auto within = [](std::int64_t value, std::int64_t least) { return value >= least && value < largest ? 1 : 0; };
  WindowAxes axes(rank);
  for (std::int64_t i = 0; i < rank; ++i) {
    WindowAxis& axis = axes[i];
    axis.taps = weights != nullptr ? weights->shape[i + 2] : taps[i];
    if (!attrs["kernel_shape"].integers.empty()) {
      builder.require(equal(axis.taps, taps[i]), "kernel_shape says {}, but the weights have {}", {taps[i], axis.taps},
                      i + 2);
    }
    builder.require(both(less(0, axis.taps), less(axis.taps, largest)), "a kernel size of {} is out of range",
                    {axis.taps}, i + 2);
    builder.require(within(strides[i], 1), "a stride of {} is out of range", {strides[i]}, i + 2);
    builder.require(within(dilations[i], 1), "a dilation of {} is out of range", {dilations[i]}, i + 2);
    for (const std::int64_t pad : {pads[i], pads[i + rank]}) {
      builder.require(within(pad, 0), "a pad of {} is out of range", {pad}, i + 2);
    }
    axis.stride = strides[i];
    axis.dilation = dilations[i];
    if (attrs["auto_pad"].text == "NOTSET") {
      axis.pad_before = pads[i];
      axis.pad_after = pads[i + rank];
    }
  }
  return axes;
}

WindowAxes slide_window(Builder& builder, const Attributes& attrs, Value x, Value weights) {
  WindowAxes axes = read_window(builder, attrs, x, weights);
  const std::string& auto_pad = attrs["auto_pad"].text;
  for (std::int64_t i = 0; i < std::ssize(axes); ++i) {
    WindowAxis& axis = axes[i];
    axis.size = x->shape[i + 2];
    if (auto_pad.starts_with("SAME")) {
      axis.positions = ceil_div(axis.size, axis.stride);
      const Dim padding = max((axis.positions - 1) * axis.stride + axis.span() - axis.size, 0);
      axis.pad_before = auto_pad == "SAME_UPPER" ? floor_div(padding, 2) : ceil_div(padding, 2);
      axis.pad_after = padding - axis.pad_before;
      continue;
    }
    const Dim padded = axis.size + axis.pad_before + axis.pad_after;
    if (attrs["ceil_mode"].flag()) {
      // The last window may hang over the end, but must not start in the padding there.
      const Dim last = ceil_div(padded - axis.span(), axis.stride);
      axis.positions = last + less(last * axis.stride, axis.size + axis.pad_before);
    } else {
      axis.positions = floor_div(padded - axis.span(), axis.stride) + 1;
    }
    builder.require(less_equal(0, axis.positions),
                    "a window that spans {} does not fit in a size of {}, which is {} with padding",
                    {axis.span(), axis.size, padded}, i + 2);
  }
  return axes;
}

Dims windowed_shape(Dim batch, Dim channels, const WindowAxes& axes) {
  Dims shape = {batch, channels};
  for (const WindowAxis& axis : axes) shape.push_back(axis.positions);
  return shape;
}

Value window_operand(Builder& builder, Value x) {
  const bool is_ready = x->dtype == DType::float32 || x->dtype == DType::float64;
  return is_ready ? x : builder.cast(x, DType::float32);
}

Values slide_over_planes(Builder& builder, Values inputs, const WindowAxes& axes, Pooling pooling) {
  for (Value& input : inputs) input = builder.dense(input);
  const Value x = inputs.back();
  const Dims shape = windowed_shape(x->shape[0], x->shape[1], axes);
  KernelCall call{.inputs = inputs, .outputs = {{x->dtype, shape}}, .plan = [=](const KernelRequest& request) {
                    return plan_planar(request, axes, pooling);
                  }};
  if (pooling == Pooling::max_with_indices || pooling == Pooling::max_with_column_major_indices) {
    call.outputs.push_back({DType::int64, shape});
  } else if (x->dtype == DType::float32) {
    call.role = KernelCall::Role::takes_epilogue;
  }
  return builder.kernel(std::move(call));
}

}  // namespace shapevm::ops
