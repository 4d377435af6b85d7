// Operators that read or write at positions that a tensor gives: gathers and scatters.
#include "ops/definition/family.hpp"
#include "ops/kernels/index/indexed.hpp"

namespace shapevm::ops {
namespace {

/// A gather from known values stays in the shape function up to this many elements.
constexpr std::int64_t small_gather = 64;

/// The kernels read int32 and int64.
Value kernel_indices(Builder& builder, Value indices) {
  return indices->dtype == DType::int32 ? indices : as_dtype(builder, indices, DType::int64);
}

Dim is_valid_index(Dim index, Dim size) { return both(less_equal(-size, index), less(index, size)); }

Dim from_front(Dim index, Dim size) { return select(less(index, 0), min(index, 0) + size, index); }

Dims replace_axes(const Dims& shape, int first, int last, std::span<const Dim> replacement) {
  Dims result(shape.begin(), shape.begin() + first);
  result.insert(result.end(), replacement.begin(), replacement.end());
  result.insert(result.end(), shape.begin() + last, shape.end());
  return result;
}

Value take_one(Builder& builder, Value x, Dim index, int axis, int index_rank) {
  std::vector<ViewAxis> axes;
  for (int i = 0; i < rank_of(x); ++i) {
    if (i == axis) {
      axes.insert(axes.end(), index_rank, {1});
    } else {
      axes.push_back({x->shape[i], i});
    }
  }
  Dims start(rank_of(x));
  start[axis] = from_front(index, x->shape[axis]);
  return builder.view(x, axes, start);
}

/// Null unless the elements are known and the indices are valid constants.
Value take_known(Builder& builder, Value x, const Dims& indices, int axis, const Dims& shape) {
  const Dim count = product(shape);
  const Dim size = x->shape[axis];
  if (!count.is_constant() || count.value() > small_gather || !size.is_constant()) return nullptr;
  for (const Dim index : indices) {
    if (!index.is_constant() || is_valid_index(index, size) != 1) return nullptr;
  }
  const auto elements = builder.known_values(x);
  const Dim inner = product_of(x->shape, axis + 1, rank_of(x));
  if (!elements || !inner.is_constant()) return nullptr;
  Dims picked;
  for (auto block = elements->begin(); block != elements->end(); block += size.value() * inner.value()) {
    for (const Dim index : indices) {
      const auto row = block + from_front(index, size).value() * inner.value();
      picked.insert(picked.end(), row, row + inner.value());
    }
  }
  return builder.from_dims(picked, shape, x->dtype);
}

Values define_gather(Builder& builder, const Call& call) {
  return {take(builder, call.args[0], call.args[1], builder.axis(call.attrs["axis"].integer, rank_of(call.args[0])))};
}

/// Checks what gather_elements and scatter_elements ask of their indices, and gives the axis.
int elements_axis(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const Value indices = call.args[1];
  const int axis = builder.axis(call.attrs["axis"].integer, rank_of(x));
  builder.require(equal(rank_of(indices), rank_of(x)), "the indices have rank {}, but the data has rank {}",
                  {rank_of(indices), rank_of(x)});
  for (int i = 0; i < rank_of(x); ++i) {
    if (i == axis) continue;
    builder.require(less_equal(indices->shape[i], x->shape[i]), "axis {} of the indices is {}, more than the data's {}",
                    {i, indices->shape[i], x->shape[i]}, i);
  }
  return axis;
}

Values define_gather_elements(Builder& builder, const Call& call) {
  const int axis = elements_axis(builder, call);
  const Value indices = kernel_indices(builder, call.args[1]);
  const auto plan = [axis](const KernelRequest& request) { return plan_gather_elements(request, axis); };
  return {run_kernel(builder, {call.args[0], indices}, {call.args[0]->dtype, indices->shape}, plan, true)};
}

/// The number of coordinates in each index of gather_nd or scatter_nd.
int coordinate_count(Builder& builder, Value x, Value indices, int batch_axes, int least) {
  const Dim depth = indices->shape.back();
  const int most = rank_of(x) - batch_axes;
  builder.require(both(less_equal(least, depth), less_equal(depth, most)),
                  "the last axis of the indices is {}, but must be between {} and {}", {depth, least, most},
                  rank_of(indices) - 1);
  return static_cast<int>(builder.fixed(depth));
}

/// The indices' shape without its last axis, then the data's shape from `first_free` on.
Dims slices_shape(Value x, Value indices, int first_free) {
  return replace_axes(x->shape, 0, first_free, std::span(indices->shape).first(indices->shape.size() - 1));
}

Values define_gather_nd(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const Value indices = kernel_indices(builder, call.args[1]);
  const std::int64_t given = call.attrs["batch_dims"].integer;
  builder.require(given >= 0 && given < rank_of(x) && given < rank_of(indices) ? 1 : 0,
                  "'batch_dims' is {}, but must be at least 0 and below both ranks, {} and {}",
                  {given, rank_of(x), rank_of(indices)});
  const int batch_axes = static_cast<int>(given);
  for (int i = 0; i < batch_axes; ++i) {
    builder.require(equal(x->shape[i], indices->shape[i]), "batch axis {} is {} in the data, but {} in the indices",
                    {i, x->shape[i], indices->shape[i]}, i);
  }
  const SliceIndexing indexing{batch_axes, coordinate_count(builder, x, indices, batch_axes, 1), true};
  const auto plan = [indexing](const KernelRequest& request) { return plan_gather_slices(request, indexing); };
  return {run_kernel(builder, {builder.dense(x), builder.dense(indices)},
                     {x->dtype, slices_shape(x, indices, batch_axes + indexing.depth)}, plan, true)};
}

void require_updates(Builder& builder, Value updates, const Dims& shape) {
  const int rank = static_cast<int>(shape.size());
  builder.require(equal(rank_of(updates), rank), "the updates have rank {}, but the indices call for rank {}",
                  {rank_of(updates), rank});
  for (int i = 0; i < rank; ++i) {
    builder.require(equal(updates->shape[i], shape[i]), "axis {} of the updates is {}, but must be {}",
                    {i, updates->shape[i], shape[i]}, i);
  }
}

/// Applies the call's reduction. `apply` runs the kernel, which joins old and new values by a primitive or by none.
Value scatter(Builder& builder, const Call& call,
              const std::function<Value(Value data, Value updates, std::optional<Primitive>)>& apply) {
  const Value data = call.args[0];
  const Value updates = call.args[2];
  const std::string& reduction = call.attrs["reduction"].text;
  if (reduction == "update") return apply(data, updates, std::nullopt);
  builder.require((only(data->dtype) & any_dtype) != 0 ? 1 : 0, "a reduction needs a dtype that arithmetic takes");

  const auto combined = [&](Primitive primitive, DType dtype) {
    return apply(as_dtype(builder, data, dtype), as_dtype(builder, updates, dtype), primitive);
  };
  DType dtype = kernel_dtype(data->dtype);
  if (reduction != "mean") {
    const Primitive primitive = reduction == "add"   ? Primitive::add
                                : reduction == "mul" ? Primitive::mul
                                : reduction == "min" ? Primitive::min
                                                     : Primitive::max;
    return as_dtype(builder, combined(primitive, dtype), data->dtype);
  }
  if (dtype == DType::int32) dtype = DType::int64;
  const Value sums = combined(Primitive::add, dtype);
  const Value one = builder.scalar(1, DType::int64);
  const Value counts =
      apply(builder.broadcast_to(one, data->shape), builder.broadcast_to(one, updates->shape), Primitive::add);
  return as_dtype(builder, builder.map(Primitive::div, {sums, as_dtype(builder, counts, dtype)}), data->dtype);
}

Values define_scatter_elements(Builder& builder, const Call& call) {
  const int axis = elements_axis(builder, call);
  const Value indices = kernel_indices(builder, call.args[1]);
  require_updates(builder, call.args[2], indices->shape);
  return {scatter(builder, call, [&](Value data, Value updates, std::optional<Primitive> primitive) {
    const auto plan = [=](const KernelRequest& request) { return plan_scatter_elements(request, axis, primitive); };
    return builder.kernel({.inputs = {builder.dense(data), indices, updates},
                           .outputs = {*data},
                           .plan = plan,
                           .can_fail = true,
                           .updates = true})[0];
  })};
}

Values define_scatter_nd(Builder& builder, const Call& call) {
  builder.require(rank_of(call.args[1]) > 0 ? 1 : 0, "the indices must have at least one axis");
  const Value indices = builder.dense(kernel_indices(builder, call.args[1]));
  const int depth = coordinate_count(builder, call.args[0], indices, 0, 0);
  require_updates(builder, call.args[2], slices_shape(call.args[0], indices, depth));
  return {scatter(builder, call, [&](Value data, Value updates, std::optional<Primitive> primitive) {
    const auto plan = [=](const KernelRequest& request) { return plan_scatter_slices(request, depth, primitive); };
    return builder.kernel({.inputs = {builder.dense(data), indices, builder.dense(updates)},
                           .outputs = {*data},
                           .plan = plan,
                           .can_fail = true,
                           .updates = true})[0];
  })};
}

}  // namespace

Value take(Builder& builder, Value x, Value indices, int axis) {
  const Dims shape = replace_axes(x->shape, axis, axis + 1, indices->shape);
  // An index out of range is left to the kernel, which reports it with its position.
  if (const auto known = builder.known_values(indices)) {
    if (known->size() == 1 && assumed(builder, is_valid_index(known->front(), x->shape[axis]))) {
      return take_one(builder, x, known->front(), axis, rank_of(indices));
    }
    if (const Value picked = take_known(builder, x, *known, axis, shape)) return picked;
  }
  return builder.kernel({.inputs = {builder.dense(x), builder.dense(kernel_indices(builder, indices))},
                         .outputs = {{x->dtype, shape}},
                         .can_fail = true,
                         .descriptor = std::make_shared<Take>(axis)})[0];
}

void add_indexing_operators(std::vector<Operator>& table) {
  const std::vector<OperandSpec> gathering{{"x", stored_dtypes}, index_operand("indices")};
  const std::vector<OperandSpec> scattering{
      {"data", stored_dtypes}, index_operand("indices"), {"updates", stored_dtypes}};
  const AttributeSpec axis = integer_attribute("axis", 0);
  const AttributeSpec reduction = choice_attribute("reduction", {"update", "add", "mul", "min", "max", "mean"});
  table.push_back({"gather", gathering, {axis}, define_gather});
  table.push_back({"gather_elements", gathering, {axis}, define_gather_elements});
  table.push_back({"gather_nd", gathering, {integer_attribute("batch_dims", 0)}, define_gather_nd});
  table.push_back({"scatter_elements", scattering, {axis, reduction}, define_scatter_elements});
  table.push_back({"scatter_nd", scattering, {reduction}, define_scatter_nd});
}

}  // namespace shapevm::ops
