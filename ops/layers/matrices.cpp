// Operators on stacks of matrices: grouped_matmul and det.
#include "ops/kernels/layers/matrices.hpp"

#include "ops/definition/family.hpp"

namespace shapevm::ops {
namespace {

Values define_grouped_matmul(Builder& builder, const Call& call) {
  const Value x = call.args[0], groups = call.args[2];
  const DType dtype = computing_dtype(x->dtype);
  const bool reads_halves = dtype == DType::float32 && call.args[1]->dtype == DType::float16;
  Value weights = reads_halves ? call.args[1] : as_dtype(builder, call.args[1], dtype);
  builder.require(rank_of(x) == 2 && rank_of(weights) == 3 && rank_of(groups) == 2 ? 1 : 0,
                  "the rows, weights and groups must have ranks 2, 3 and 2, not {}, {} and {}",
                  {rank_of(x), rank_of(weights), rank_of(groups)});
  if (call.attrs["transpose_b"].flag()) weights = builder.transpose(weights, {0, 2, 1});
  builder.require(equal(x->shape[1], weights->shape[1]), "the inner sizes of a matrix product differ: {} against {}",
                  {x->shape[1], weights->shape[1]});
  builder.require(equal(x->shape[0], groups->shape[0]), "there are {} rows, but groups for {}",
                  {x->shape[0], groups->shape[0]}, 0);
  const Values inputs{builder.dense(as_dtype(builder, x, dtype)), weights,
                      builder.dense(as_dtype(builder, groups, DType::int64))};
  const TensorType result{dtype, {x->shape[0], groups->shape[1], weights->shape[2]}};
  return {as_dtype(builder, run_kernel(builder, inputs, result, plan_grouped_matmul, true), x->dtype)};
}

Values define_det(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const int rank = rank_of(x);
  builder.require(less(1, rank), "a determinant needs a rank of at least 2, not {}", {rank});
  builder.require(equal(x->shape[rank - 2], x->shape.back()), "a determinant needs square matrices, not {} by {}",
                  {x->shape[rank - 2], x->shape.back()}, rank - 1);
  const TensorType result{DType::float64, {x->shape.begin(), x->shape.end() - 2}};
  const Value wide = builder.dense(as_dtype(builder, x, DType::float64));
  return {as_dtype(builder, run_kernel(builder, {wide}, result, plan_determinant), x->dtype)};
}

}  // namespace

void add_matrix_operators(std::vector<Operator>& table) {
  table.push_back({"grouped_matmul",
                   {{"x", floats}, {"weights", floats, OperandSpec::independent}, index_operand("groups")},
                   {flag_attribute("transpose_b")},
                   define_grouped_matmul});
  table.push_back({"det", {{"x", floats}}, {}, define_det});
}

}  // namespace shapevm::ops
