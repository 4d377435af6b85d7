// The operator that writes new entries into a cache.
#include "ops/definition/family.hpp"
#include "ops/kernels/index/tensor_scatter.hpp"

namespace shapevm::ops {
namespace {

Values define_tensor_scatter(Builder& builder, const Call& call) {
  const Value data = call.args[0];
  const Value updates = call.args[1];
  const int axis = builder.axis(call.attrs["axis"].integer, rank_of(data));
  builder.require(axis > 0 ? 1 : 0, "axis 0 is the batch, and cannot be the one that is written");
  builder.require(equal(rank_of(updates), rank_of(data)), "the updates have rank {}, but the data has rank {}",
                  {rank_of(updates), rank_of(data)});
  for (int i = 0; i < rank_of(data); ++i) {
    const Dim size = updates->shape[i];
    builder.require(i == axis ? less_equal(size, data->shape[i]) : equal(size, data->shape[i]),
                    "axis {} of the updates is {}, and does not fit the data's {}", {i, size, data->shape[i]}, i);
  }
  const Value starts = call.args[2] != nullptr ? call.args[2] : builder.scalar(0, DType::int64);
  const auto plan = [axis, is_circular = call.attrs["mode"].text == "circular"](const KernelRequest& request) {
    return plan_tensor_scatter(request, axis, is_circular);
  };
  const Value per_row = builder.broadcast_to(as_dtype(builder, starts, DType::int64), {data->shape[0]});
  return builder.kernel({.inputs = {data, updates, builder.dense(per_row)},
                         .outputs = {*data},
                         .plan = plan,
                         .can_fail = true,
                         .updates = true});
}

}  // namespace

void add_caching_operators(std::vector<Operator>& table) {
  constexpr DTypes moved = any_dtype | tiny_dtypes;
  table.push_back({"tensor_scatter",
                   {{"data", moved}, {"updates", moved}, index_operand("starts", OperandSpec::optional)},
                   {integer_attribute("axis", -2), choice_attribute("mode", {"linear", "circular"})},
                   define_tensor_scatter});
}

}  // namespace shapevm::ops
