// Gathers, scatters, searches, and the operators that select by position.
#include <algorithm>

#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

Results gather(const Use& use) { return emit_on_inputs(use, {{"axis", use.integer("axis", 0)}}); }

Results gather_nd(const Use& use) { return emit_on_inputs(use, {{"batch_dims", use.integer("batch_dims", 0)}}); }

/// The mean of integers, rounded down. Their high and low halves are summed apart, so that no sum overflows.
Value floored_mean(const Use& use) {
  const Value data = use.input(0), updates = use.input(2);
  const auto total = [&](auto part) {
    return emit(use.op, {part(data), use.input(1), part(updates)},
                {{"axis", use.forward("axis")}, {"reduction", "add"}});
  };
  constexpr std::int64_t unit = std::int64_t{1} << 32;
  const auto wide = [](Value x) { return x.dtype() == DType::uint64 ? x : cast(x, DType::int64); };
  const Value high = total([&](Value x) { return cast(emit("shift_right", {wide(x), 32}), DType::int64); });
  const Value low = total([&](Value x) { return cast(emit("bitwise_and", {wide(x), unit - 1}), DType::int64); });
  const Value count = total([&](Value x) { return emit("broadcast_like", {use.code.scalar(1, DType::int64), x}); });
  const Value carry = emit("mod", {high, count});
  return cast((high - carry) / count * unit + (carry * unit + low) / count, data.dtype());
}

Results scatter(const Use& use) {
  const std::string_view reduction = use.opset < 18 ? use.choice("reduction", {"none", "add", "mul"})
                                     : use.opset < 29
                                         ? use.choice("reduction", {"none", "add", "mul", "min", "max"})
                                         : use.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (reduction == "mean" && is_integer(use.input(0).dtype())) return floored_mean(use);
  return emit_on_inputs(
      use, {{"axis", use.forward("axis")}, {"reduction", std::string(reduction == "none" ? "update" : reduction)}});
}

Results tensor_scatter(const Use& use) {
  // A cache of 16-bit floats stays one, so that it can be written in place.
  return emit_as_held(
      "tensor_scatter", {rounded(use.input(0)), rounded(use.input(1)), use.optional_input(2)},
      {{"axis", use.axis("axis", -2)}, {"mode", std::string(use.choice("mode", {"linear", "circular"}))}});
}

Results compress(const Use& use) {
  const Value kept = reshape(emit("nonzero", {use.input(1)}), Integers{-1});
  if (use.find("axis") == nullptr) return take(reshape(use.input(0), Integers{-1}), kept);
  return take(use.input(0), kept, use.integer("axis"));
}

Results reverse_sequence(const Use& use) {
  const Value x = use.input(0);
  const std::int64_t time_axis = use.axis("time_axis", 0);
  const Value time = along(positions(x, time_axis), x, time_axis);
  const Value length = along(use.input(1), x, use.axis("batch_axis", 1));
  const Value source = where(less(time, length), length - 1 - time, time);
  return emit("gather_elements", {x, emit("broadcast_like", {source, x})}, {{"axis", time_axis}});
}

Results one_hot(const Use& use) {
  const std::int64_t axis = use.axis("axis", -1);
  const Value depth = reshape(cast(use.input(1), DType::int64), Integers{});
  const Value indices = expand_dims(cast(use.input(0), DType::int64), axis);
  const Value wrapped = where(less(indices, 0), indices + depth, indices);
  const Value is_hot = equal(wrapped, along(emit("range", {0, depth}), indices, axis));
  return where(is_hot, take(use.input(2), 1), take(use.input(2), 0));
}

/// For each place in a matrix of `x`, how far right of the main diagonal it is.
Value diagonal_numbers(Value x) {
  const Value rows = expand_dims(positions(x, -2), 1);
  return positions(x, -1) - rows;
}

Results trilu(const Use& use) {
  const Value x = use.input(0);
  const Argument k = use.optional_input(1) ? Argument(reshape(use.input(1), Integers{})) : 0;
  const Value kept = emit(use.flag("upper", true) ? "greater_equal" : "less_equal", {diagonal_numbers(x), k});
  return where(kept, x, use.code.scalar(0, x.dtype()));
}

Results eye_like(const Use& use) {
  const Value x = use.input(0);
  require(equal(rank_of(x), 2), "EyeLike needs a matrix");
  return cast(equal(diagonal_numbers(x), use.integer("k", 0)), use.dtype("dtype", x.dtype()));
}

Results top_k(const Use& use) {
  const Argument k = use.opset < 10 ? Argument(use.integer("k")) : use.input(1);
  return emit_many("top_k", {use.input(0), k}, 2,
                   {{"axis", use.integer("axis", -1)}, {"largest", use.flag("largest", true)}});
}

Results unique(const Use& use) {
  return emit_on_inputs(use, {{"axis", use.forward("axis")}, {"sorted", use.flag("sorted", true)}},
                        std::clamp<std::size_t>(use.node.outputs.size(), 1, 4));
}

Results non_max_suppression(const Use& use) {
  return emit_on_inputs(use, {{"center_point_box", use.flag("center_point_box")}});
}

constexpr Converter converters[] = {
    {"Compress", compress},
    {"EyeLike", eye_like},
    {"Gather", gather, "gather"},
    {"GatherElements", gather, "gather_elements"},
    {"GatherND", gather_nd, "gather_nd"},
    {"NonMaxSuppression", non_max_suppression, "non_max_suppression"},
    {"NonZero", same_operands, "nonzero"},
    {"OneHot", one_hot},
    {"ReverseSequence", reverse_sequence},
    {"Scatter", scatter, "scatter_elements"},
    {"ScatterElements", scatter, "scatter_elements"},
    {"ScatterND", scatter, "scatter_nd"},
    {"TensorScatter", tensor_scatter},
    {"TopK", top_k},
    {"Trilu", trilu},
    {"Unique", unique, "unique"},
};

}  // namespace

std::span<const Converter> indexing_converters() { return converters; }

}  // namespace shapevm::onnx
