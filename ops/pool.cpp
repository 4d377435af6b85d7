// The pooling operators.
#include "ops/window.hpp"

namespace shapevm::ops {
namespace {

Values pool(Builder& builder, const Call& call, Pooling pooling) {
  const Value x = call.args[0];
  const WindowAxes axes = slide_window(builder, call.attrs, x, nullptr);
  const Value input = window_operand(builder, x);
  const Dims shape = windowed_shape(x->shape[0], x->shape[1], axes);
  KernelCall kernel{.inputs = {input}, .outputs = {{input->dtype, shape}}, .plan = [=](const KernelRequest& request) {
                      return plan_pool(request, axes, pooling);
                    }};
  if (call.output_count == 2) {
    kernel.outputs.push_back({DType::int64, shape});
  } else if (input->dtype == DType::float32) {
    kernel.role = KernelCall::Role::takes_epilogue;
  }
  Values results = builder.kernel(std::move(kernel));
  if (input->dtype != x->dtype) results[0] = builder.cast(results[0], x->dtype);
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
