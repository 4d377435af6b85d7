// Operators that read shapes, or see the same elements at another shape.
#include <algorithm>
#include <limits>

#include "ops/definition/family.hpp"
#include "ops/definition/sketch.hpp"

namespace shapevm::ops {
namespace {

constexpr std::int64_t highest_int64 = std::numeric_limits<std::int64_t>::max();

Dim length_of(const Dims& dims) { return static_cast<std::int64_t>(dims.size()); }

Value shape_vector(Builder& builder, const Dims& shape) { return builder.from_dims(shape, {length_of(shape)}); }

Values define_shape(Builder& builder, const Call& call) { return {shape_vector(builder, call.args[0]->shape)}; }

Values define_size(Builder& builder, const Call& call) { return {dim_scalar(builder, product(call.args[0]->shape))}; }

Values define_broadcast_shapes(Builder& builder, const Call& call) {
  Dims shape;
  for (const Value arg : call.args) shape = builder.broadcast_shapes(shape, shape_values(builder, arg));
  return {shape_vector(builder, shape)};
}

Value repeated_to(Builder& builder, Value x, const Dims& shape) {
  builder.require(less_equal(rank_of(x), length_of(shape)), "cannot broadcast rank {} to rank {}",
                  {rank_of(x), length_of(shape)});
  return builder.broadcast_to(x, shape);
}

Values define_broadcast_to(Builder& builder, const Call& call) {
  return {repeated_to(builder, call.args[0], shape_values(builder, call.args[1]))};
}

Values define_broadcast_like(Builder& builder, const Call& call) {
  return {repeated_to(builder, call.args[0], call.args[1]->shape)};
}

Values define_broadcast_tensors(Builder& builder, const Call& call) {
  Dims shape;
  for (const Value arg : call.args) shape = builder.broadcast_shapes(shape, arg->shape);
  Values results;
  for (const Value arg : call.args) results.push_back(builder.broadcast_to(arg, shape));
  return results;
}

RegisterType own_type(Operator::OperandTypes types, const Attributes&, std::size_t output) { return *types[output]; }

Values define_reshape(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  Dims shape = vector_values(builder, call.args[1]);
  Dims is_inferred;
  Dim inferred_count = 0;
  for (int i = 0; i < static_cast<int>(shape.size()); ++i) {
    const Dim given = shape[i];
    builder.require(less_equal(-1, given), "size {} is negative, and only -1 is inferred", {given}, i);
    is_inferred.push_back(builder.choose(equal(given, -1), false, 1, 0));
    inferred_count = inferred_count + is_inferred[i];
    if (call.attrs["copy_zeros"].flag()) {
      if (i >= rank_of(x)) {
        builder.require(not_equal(given, 0), "size {} cannot copy axis {} of a tensor of rank {}",
                        {given, i, rank_of(x)}, i);
      } else if (given != x->shape[i]) {
        shape[i] = builder.choose(equal(given, 0), false, x->shape[i], given);
      }
    }
    shape[i] = select(is_inferred[i], 1, shape[i]);
  }
  builder.require(less_equal(inferred_count, 1), "only one size can be -1, not {}", {inferred_count});

  const Dim total = product(x->shape);
  const Dim stated = product(shape);
  const Dim is_complete = equal(inferred_count, 0);
  builder.require(either(negate(is_complete), equal(total, stated)),
                  "cannot reshape {} elements into a shape that holds {}", {total, stated});
  if (is_complete != 1) {
    builder.require(either(is_complete, not_equal(stated, 0)),
                    "cannot infer a size of -1 when the other sizes multiply to {}", {stated});
    builder.require(either(is_complete, equal(floor_mod(total, stated), 0)),
                    "cannot reshape {} elements: the sizes other than -1 multiply to {}, which does not divide them",
                    {total, stated});
    const Dim inferred = exact_div(total, stated);
    for (std::size_t i = 0; i < shape.size(); ++i) shape[i] = select(is_inferred[i], inferred, shape[i]);
  }
  return {builder.reshape(x, shape)};
}

Sketch sketch_listed_shape(const SketchCall& call) {
  if (!call.args[1]->values) return Sketch::of_rank(call.count_of(1));
  Dims shape = *call.args[1]->values;
  // Smaller numbers may stand for other sizes.
  const std::int64_t least = call.attrs["copy_zeros"].flag() ? 1 : 0;
  for (Dim& size : shape) size = range_of(size).lowest >= least ? size : any_size;
  return {shape};
}

Values define_flatten(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const int rank = rank_of(x);
  const std::int64_t given = call.attrs["axis"].integer;
  const int axis = given == rank ? rank : builder.axis(given, rank);
  return {builder.reshape(x, {product_of(x->shape, 0, axis), product_of(x->shape, axis, rank)})};
}

Values define_expand_dims(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const Dims given = vector_values(builder, call.args[1]);
  const int rank = rank_of(x) + static_cast<int>(given.size());
  const std::vector<int> added = distinct_axes(builder, given, rank);
  std::vector<ViewAxis> axes(rank, {1});
  for (int i = 0, source = 0; i < rank; ++i) {
    if (std::count(added.begin(), added.end(), i) != 0) continue;
    axes[i] = {x->shape[source], source};
    ++source;
  }
  return {builder.view(x, axes)};
}

Values define_squeeze(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  std::vector<int> axes;
  if (call.args[1] != nullptr) {
    axes = distinct_axes(builder, vector_values(builder, call.args[1]), rank_of(x));
    for (const int axis : axes) {
      builder.require(equal(x->shape[axis], 1), "cannot squeeze axis {}: its size is {}, not 1", {axis, x->shape[axis]},
                      axis);
    }
  } else {
    for (int axis = 0; axis < rank_of(x); ++axis) {
      if (builder.decide(equal(x->shape[axis], 1), false)) axes.push_back(axis);
    }
  }
  return {drop_axes(builder, x, axes)};
}

Values define_transpose(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const Attribute& perm = call.attrs["perm"];
  if (!perm.present()) {
    const std::vector<int> order = first_axes(rank_of(x));
    return {builder.transpose(x, {order.rbegin(), order.rend()})};
  }
  const Dims given(perm.integers.begin(), perm.integers.end());
  builder.require(equal(length_of(given), rank_of(x)), "'perm' has {} axes, but the rank is {}",
                  {length_of(given), rank_of(x)});
  return {builder.transpose(x, distinct_axes(builder, given, rank_of(x)))};
}

Values define_move_axis(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const int source = builder.axis(call.attrs["source"].integer, rank_of(x));
  const int destination = builder.axis(call.attrs["destination"].integer, rank_of(x));
  std::vector<int> order = first_axes(rank_of(x));
  order.erase(order.begin() + source);
  order.insert(order.begin() + destination, source);
  return {builder.transpose(x, order)};
}

/// A slice's bound, counted from the front of an axis of `size` and kept from falling below `lowest` or, unless it
/// is counted from the end, rising above `highest`. No step overflows, whatever the bound.
Dim clamped_bound(Dim bound, Dim size, Dim lowest, Dim highest) {
  if (bound.is_constant() && bound.value() == highest_int64) return highest;
  if (bound.is_constant() && bound.value() <= -highest_int64) return lowest;
  return select(less(bound, 0), max(min(bound, 0) + size, lowest), min(bound, highest));
}

struct Stretch {
  Dim first;
  Dim count;
  Dim step;
};

/// The positive `step`, cut down to where it means the same for an axis of `size` but cannot overflow a stride.
Dim bounded_step(Dim step, Dim size) {
  constexpr std::int64_t harmless = 256;
  return step.is_constant() && step.value() <= harmless ? step : min(step, max(size, 1));
}

Stretch forward_stretch(Dim size, Dim begin, Dim end, Dim step) {
  const Dim first = clamped_bound(begin, size, 0, size);
  const Dim stride = bounded_step(max(step, 1), size);
  return {first, ceil_div(max(clamped_bound(end, size, 0, size) - first, 0), stride), stride};
}

Stretch backward_stretch(Dim size, Dim begin, Dim end, Dim step, bool keeps_first_element) {
  Dim first = clamped_bound(begin, size, -1, size - 1);
  if (keeps_first_element) first = max(first, min(size - 1, 0));
  const Dim stride = bounded_step(-min(max(step, -highest_int64), -1), size);
  return {max(first, 0), ceil_div(max(first - clamped_bound(end, size, -1, size - 1), 0), stride), -stride};
}

Values define_strided_slice(Builder& builder, const Call& call) {
  Value x = call.args[0];
  const Dims begins = vector_values(builder, call.args[1]);
  const Dim length = length_of(begins);
  const auto matching = [&](Value operand, std::string_view message) {
    Dims values = vector_values(builder, operand);
    builder.require(equal(length_of(values), length), message, {length, length_of(values)});
    return values;
  };
  const Dims ends = matching(call.args[2], "'begin' has {} elements, but 'end' has {}");
  builder.require(less_equal(length, rank_of(x)), "cannot slice {} axes of a tensor of rank {}", {length, rank_of(x)});
  const std::vector<int> axes =
      call.args[3] != nullptr
          ? distinct_axes(builder, matching(call.args[3], "'begin' has {} elements, but 'axes' has {}"), rank_of(x))
          : first_axes(static_cast<int>(begins.size()));
  const Dims steps = call.args[4] != nullptr ? matching(call.args[4], "'begin' has {} elements, but 'steps' has {}")
                                             : Dims(begins.size(), 1);

  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Dim size = x->shape[axes[i]];
    builder.require(not_equal(steps[i], 0), "the step of a slice cannot be {}", {steps[i]}, axes[i]);
    const Dim is_forward = builder.choose(less(0, steps[i]), true, 1, 0);
    const Stretch forward = forward_stretch(size, begins[i], ends[i], steps[i]);
    const Stretch backward =
        is_forward == 1 ? forward
                        : backward_stretch(size, begins[i], ends[i], steps[i], call.attrs["clamp"].text == "onnx");
    x = builder.slice(x, axes[i], select(is_forward, forward.first, backward.first),
                      select(is_forward, forward.count, backward.count),
                      select(is_forward, forward.step, backward.step));
  }
  return {x};
}

Values define_split(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const int axis = builder.axis(call.attrs["axis"].integer, rank_of(x));
  const Dim whole = x->shape[axis];
  const Dim count = static_cast<std::int64_t>(call.output_count);
  Dims sizes;
  if (const Value given = call.args[1]) {
    builder.require(rank_of(given) <= 1 ? 1 : 0, "'sizes' must be a vector, not of rank {}", {rank_of(given)});
    builder.require(equal(product(given->shape), count), "there are {} sizes for {} outputs",
                    {product(given->shape), count});
    sizes = builder.values(given);
    Dim sum = 0;
    for (const Dim size : sizes) {
      builder.require(both(less_equal(0, size), less_equal(size, whole)),
                      "a part of size {} does not fit in an axis of size {}", {size, whole}, axis);
      sum = sum + size;
    }
    builder.require(equal(sum, whole), "the sizes add up to {}, but the axis has {}", {sum, whole}, axis);
  } else {
    sizes.assign(call.output_count, ceil_div(whole, count));
    sizes.back() = whole - sizes[0] * (count - 1);
    builder.require(less_equal(0, sizes.back()), "cannot split a size of {} into {} parts", {whole, count}, axis);
  }

  Values parts;
  Dim first = 0;
  for (const Dim size : sizes) {
    parts.push_back(builder.slice(x, axis, first, size));
    first = first + size;
  }
  return parts;
}

}  // namespace

void add_view_operators(std::vector<Operator>& table) {
  constexpr unsigned optional = OperandSpec::optional;
  const OperandSpec x{"x", stored_dtypes};
  table.push_back({"shape", {x}, {}, define_shape, gives(DType::int64)});
  table.back().sketch = [](const SketchCall&) { return Sketch::of_rank(1); };
  table.push_back({"size", {x}, {}, define_size, gives(DType::int64)});
  table.back().sketch = [](const SketchCall&) { return Sketch::of_rank(0); };
  table.push_back({"broadcast_shapes",
                   {index_operand("shape", OperandSpec::variadic)},
                   {},
                   define_broadcast_shapes,
                   gives(DType::int64)});
  table.push_back({"broadcast_to", {x, index_operand("shape")}, {}, define_broadcast_to});
  table.back().sketch = sketch_listed_shape;
  table.push_back(
      {"broadcast_like", {x, {"other", stored_dtypes, OperandSpec::independent}}, {}, define_broadcast_like});
  table.push_back({"broadcast_tensors",
                   {{"x", stored_dtypes, OperandSpec::independent | OperandSpec::variadic}},
                   {},
                   define_broadcast_tensors,
                   own_type,
                   Operator::one_per_operand});
  table.push_back({"reshape", {x, index_operand("shape")}, {flag_attribute("copy_zeros")}, define_reshape});
  table.back().sketch = sketch_listed_shape;
  table.push_back({"flatten", {x}, {integer_attribute("axis", 1)}, define_flatten});
  table.push_back({"expand_dims", {x, index_operand("axes")}, {}, define_expand_dims});
  table.back().sketch = [](const SketchCall& call) { return Sketch::of_rank(call.args[0]->rank(call.count_of(1))); };
  table.push_back({"squeeze", {x, index_operand("axes", optional)}, {}, define_squeeze});
  table.back().sketch = [](const SketchCall& call) {
    return Sketch::of_rank(call.args[0]->rank(call.count_of(1, -1)));
  };
  table.push_back({"transpose", {x}, {{"perm", Attribute::Kind::integers}}, define_transpose});
  table.push_back(
      {"move_axis",
       {x},
       {{"source", Attribute::Kind::integer, {}, true}, {"destination", Attribute::Kind::integer, {}, true}},
       define_move_axis});
  table.push_back({"strided_slice",
                   {x, index_operand("begin"), index_operand("end"), index_operand("axes", optional),
                    index_operand("steps", optional)},
                   {choice_attribute("clamp", {"python", "onnx"})},
                   define_strided_slice});
  table.back().sketch = same_rank;
  table.push_back({"split",
                   {x, index_operand("sizes", optional)},
                   {integer_attribute("axis", 0)},
                   define_split,
                   {},
                   Operator::any_count});
}

}  // namespace shapevm::ops
