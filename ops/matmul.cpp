// The matmul operator.
#include "ops/kernels/product/matmul.hpp"

#include <numeric>

#include "ops/definition/operator.hpp"

namespace shapevm::ops {
namespace {

/// The dtype that the kernel works in. Integers wrap, so a wider sum has the same low bits.
DType working_dtype(DType dtype) {
  if (size_of(dtype) >= 4) return dtype;
  return is_float(dtype) ? DType::float32 : DType::int32;
}

Value swap_last_axes(Builder& builder, Value x) {
  std::vector<int> order(x->shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[order.size() - 2], order.back());
  return builder.transpose(x, order);
}

Dims with_axes(Dims shape, Dim rows, Dim columns) {
  shape.insert(shape.end(), {rows, columns});
  return shape;
}

Values define_matmul(Builder& builder, const Call& call) {
  Value a = call.args[0];
  Value b = call.args[1];
  builder.require(rank_of(a) > 0 && rank_of(b) > 0 ? 1 : 0, "matmul needs ranks of at least 1, not {} and {}",
                  {rank_of(a), rank_of(b)});
  const DType dtype = a->dtype;
  const DType working = working_dtype(dtype);
  if (working != dtype) {
    a = builder.cast(a, working);
    b = builder.cast(b, working);
  }
  const bool a_is_vector = rank_of(a) == 1;
  const bool b_is_vector = rank_of(b) == 1;
  if (a_is_vector) {
    a = builder.view(a, {{1}, {a->shape[0], 0}});
  } else if (call.attrs["transpose_a"].flag()) {
    a = swap_last_axes(builder, a);
  }
  if (b_is_vector) {
    b = builder.view(b, {{b->shape[0], 0}, {1}});
  } else if (call.attrs["transpose_b"].flag()) {
    b = swap_last_axes(builder, b);
  }

  const Dim rows = a->shape[rank_of(a) - 2];
  const Dim a_depth = a->shape.back();
  const Dim b_depth = b->shape[rank_of(b) - 2];
  const Dim columns = b->shape.back();
  builder.require(equal(a_depth, b_depth), "the inner sizes of a matrix product differ: {} against {}",
                  {a_depth, b_depth});
  // With the matrix axes as ones, a clash in the batch is reported at the axis that the user sees.
  Dims batch = builder.broadcast_shapes(with_axes({a->shape.begin(), a->shape.end() - 2}, 1, 1),
                                        with_axes({b->shape.begin(), b->shape.end() - 2}, 1, 1));
  batch.resize(batch.size() - 2);
  Value result = multiply(builder, builder.broadcast_to(a, with_axes(batch, rows, a_depth)),
                          builder.broadcast_to(b, with_axes(batch, b_depth, columns)), call.attrs["quantize_a"].flag());
  if (working != dtype) result = builder.cast(result, dtype);
  if (!a_is_vector && !b_is_vector) return {result};
  if (!a_is_vector) batch.push_back(rows);
  if (!b_is_vector) batch.push_back(columns);
  return {builder.reshape(result, batch)};
}

}  // namespace

Value multiply(Builder& builder, Value a, Value b, bool may_quantize) {
  TensorType result{a->dtype, a->shape};
  result.shape.back() = b->shape.back();
  return builder.kernel({.inputs = {a, b},
                         .outputs = {result},
                         .role = size_of(a->dtype) == 4 ? KernelCall::Role::converts : KernelCall::Role::plain,
                         .descriptor = std::make_shared<MatrixProduct>(may_quantize)})[0];
}

Value multiply(Builder& builder, const Values& inputs, const Weight& weight, LeftFormat left) {
  TensorType result{left == LeftFormat::bytes ? DType::int32 : DType::float32, inputs[0]->shape};
  result.shape.back() = weight.columns;
  return builder.kernel({.inputs = inputs,
                         .outputs = {result},
                         .role = KernelCall::Role::converts,
                         .descriptor = std::make_shared<WeightProduct>(weight, left)})[0];
}

void add_matmul_operators(std::vector<Operator>& operators) {
  operators.push_back({.name = "matmul",
                       .operands = {{"a", numbers}, {"b", numbers}},
                       .attributes = {{"transpose_a", Attribute::Kind::boolean, false},
                                      {"transpose_b", Attribute::Kind::boolean, false},
                                      {"quantize_a", Attribute::Kind::boolean, false}},
                       .define = define_matmul});
}

}  // namespace shapevm::ops
