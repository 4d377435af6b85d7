// `cast` and `bit_cast`.
#include "ops/types/conversion.hpp"

#include "core/text.hpp"
#include "ops/definition/family.hpp"
#include "ops/kernels/table/elements.hpp"

namespace shapevm::ops {
namespace {

using Direction = TinyRounding::Direction;

Value with_same_bits(Builder& builder, Value x, DType dtype) {
  return x->dtype == dtype ? x : run_kernel(builder, {builder.dense(x)}, {dtype, x->shape}, plan_byte_copy);
}

/// The table is cast in place of the elements, so every target dtype takes one pass.
Value from_tiny_numbers(Builder& builder, Value x, DType dtype) {
  float values[256];
  for (int bits = 0; bits < 256; ++bits) values[bits] = from_tiny(x->dtype, static_cast<std::uint8_t>(bits));
  Value table = builder.constant(Tensor::copy_of(DType::float32, {std::size(values)}, values));
  if (is_tiny_integer(x->dtype)) table = builder.cast(table, DType::int32);  // So that narrowing wraps.
  return run_kernel(builder, {builder.dense(x), builder.cast(table, dtype)}, {dtype, x->shape}, plan_byte_table);
}

Value from_strings(Builder& builder, Value x, DType dtype) {
  const DType parsed = dtype == DType::uint64 || dtype == DType::float32 ? dtype
                       : is_integer(dtype) || is_tiny_integer(dtype)     ? DType::int64
                                                                         : DType::float64;
  return builder.cast(run_kernel(builder, {builder.dense(x)}, {parsed, x->shape}, plan_number_parsing, true), dtype);
}

Value to_tiny_integers(Builder& builder, Value x, DType dtype) {
  const int count = 1 << traits_of(dtype).bits;
  if (is_float(x->dtype)) {
    // A float out of range gives 0, as in ml_dtypes and so in ONNX's reference.
    const auto number = [&](int value) { return builder.scalar(value, DType::int32); };
    const int lowest = family_of(dtype) == DTypeFamily::tiny_signed ? -count / 2 : 0;
    x = builder.cast(x, DType::int32);
    const Value nearest =
        builder.map(Primitive::min, {builder.map(Primitive::max, {x, number(lowest)}), number(lowest + count - 1)});
    x = builder.map(Primitive::select, {builder.map(Primitive::equal, {x, nearest}), x, number(0)});
  }
  const Value mask = builder.scalar(count - 1, DType::uint8);
  return with_same_bits(builder, builder.map(Primitive::bit_and, {builder.cast(x, DType::uint8), mask}), dtype);
}

Value to_tiny_floats(Builder& builder, Value x, DType dtype, bool saturate, Direction direction) {
  const bool fits_float32 = size_of(x->dtype) <= 2 || x->dtype == DType::float32;
  const Value wide = builder.dense(builder.cast(x, fits_float32 ? DType::float32 : DType::float64));
  const TinyRounding rounding(dtype, saturate, direction);
  return run_kernel(builder, {wide}, {dtype, x->shape},
                    [rounding](const KernelRequest& request) { return plan_tiny_rounding(request, rounding); });
}

DType target_of(const Attributes& attrs) { return *dtype_named(attrs["dtype"].text); }

Values define_cast(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const DType dtype = target_of(call.attrs);
  if (!is_tiny_float(dtype) || x->dtype == dtype) return {as_dtype(builder, x, dtype)};
  const std::string& mode = call.attrs["round_mode"].text;
  const Direction direction = mode == "up" ? Direction::up : mode == "down" ? Direction::down : Direction::nearest;
  return {to_tiny_floats(builder, x, dtype, call.attrs["saturate"].flag(), direction)};
}

RegisterType cast_type(Operator::OperandTypes types, const Attributes& attrs, std::size_t) {
  if (target_of(attrs) == DType::string && types[0]->dtype != DType::string) {
    throw Error(ErrorCode::invalid_program, "'cast' makes no strings: use 'to_string'");
  }
  return {target_of(attrs)};
}

Values define_bit_cast(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const DType dtype = target_of(call.attrs);
  return {is_integer(x->dtype) && is_integer(dtype) ? builder.cast(x, dtype) : with_same_bits(builder, x, dtype)};
}

RegisterType bit_cast_type(Operator::OperandTypes types, const Attributes& attrs, std::size_t) {
  const DType dtype = target_of(attrs);
  if (dtype == DType::string || size_of(dtype) != size_of(types[0]->dtype)) {
    throw Error(ErrorCode::invalid_program,
                cat({"'bit_cast' needs numbers of one size, not ", types[0]->dtype, " and ", dtype}));
  }
  return {dtype};
}

}  // namespace

Value convert_stored(Builder& builder, Value x, DType dtype) {
  if (x->dtype == DType::string) return from_strings(builder, x, dtype);
  if (is_tiny(x->dtype)) return from_tiny_numbers(builder, x, dtype);
  if (is_tiny_integer(dtype)) return to_tiny_integers(builder, x, dtype);
  return to_tiny_floats(builder, x, dtype, true, Direction::up);
}

Value equal_strings(Builder& builder, Value a, Value b) {
  const Dims shape = builder.broadcast_shapes(a->shape, b->shape);
  const Values operands{builder.dense(builder.broadcast_to(a, shape)), builder.dense(builder.broadcast_to(b, shape))};
  return run_kernel(builder, operands, {DType::boolean, shape}, plan_string_equality);
}

void add_conversion_operators(std::vector<Operator>& table) {
  table.push_back(
      {"cast",
       {{"x", stored_dtypes}},
       {dtype_attribute(), flag_attribute("saturate", true), choice_attribute("round_mode", {"up", "down", "nearest"})},
       define_cast,
       cast_type});
  table.push_back({"bit_cast", {{"x", any_dtype | tiny_dtypes}}, {dtype_attribute()}, define_bit_cast, bit_cast_type});
}

}  // namespace shapevm::ops
