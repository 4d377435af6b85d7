// Operators that open and make quantized tensors. A product takes in whatever of them computes its constant factor.
#include "ops/quantization.hpp"

#include "ops/definition/family.hpp"
#include "ops/definition/storage_order.hpp"
#include "ops/kernels/product/quantize.hpp"

namespace shapevm::ops {
namespace {

Values define_unpack_bits(Builder& builder, const Call& call) {
  const std::int64_t bits = call.attrs["bits"].integer;
  builder.require(bits == 2 || bits == 4 ? 1 : 0, "'bits' must be 2 or 4, not {}", {bits});
  builder.require(rank_of(call.args[0]) > 0 ? 1 : 0, "unpack_bits needs a rank of at least 1");
  return {unpack_bits(builder, call.args[0], static_cast<int>(bits),
                      call.attrs["signed"].flag() ? DType::int8 : DType::uint8)};
}

RegisterType unpacked_type(Operator::OperandTypes /*types*/, const Attributes& attrs, std::size_t /*output*/) {
  return {attrs["signed"].flag() ? DType::int8 : DType::uint8};
}

/// `shape` with a new axis of `size` after `axis`.
Dims with_inner_axis(Dims shape, int axis, Dim size) {
  shape.insert(shape.begin() + axis + 1, size);
  return shape;
}

/// A scale or a zero point as float32, shaped to broadcast against `x`, or against its whole blocks with `by_blocks`.
Value spread(Builder& builder, const Call& call, Value parameter, bool by_blocks) {
  const Value x = call.args[0];
  const std::int64_t block = call.attrs["block_size"].integer;
  parameter = builder.cast(parameter, DType::float32);
  if (rank_of(parameter) == 0) return parameter;
  const std::int64_t given = call.attrs["axis"].integer;
  if (rank_of(parameter) == 1 && (parameter->shape[0] == 1 || given >= rank_of(x) || given < -rank_of(x))) {
    builder.require(equal(parameter->shape[0], 1), "axis {} is out of range for rank {}", {given, rank_of(x)});
    return builder.reshape(parameter, {});
  }
  const int axis = builder.axis(given, rank_of(x));
  if (block == 0) {
    builder.require(equal(rank_of(parameter), 1), "without 'block_size', a scale or zero point has rank 0 or 1, not {}",
                    {rank_of(parameter)});
    return builder.broadcast_to(along_axis(builder, parameter, axis, rank_of(x)), x->shape);
  }
  Dims blocks = x->shape;
  blocks[axis] = ceil_div(blocks[axis], block);
  builder.require(equal(rank_of(parameter), rank_of(x)), "with 'block_size', a scale or zero point has rank {}, not {}",
                  {rank_of(x), rank_of(parameter)});
  builder.require(equal(parameter->shape[axis], blocks[axis]), "{} values in blocks of {} need {} scales, not {}",
                  {x->shape[axis], block, blocks[axis], parameter->shape[axis]}, axis);
  parameter = builder.reshape(builder.broadcast_to(parameter, blocks), with_inner_axis(blocks, axis, 1));
  if (by_blocks) return parameter;
  const Dim length = min(block, x->shape[axis]);
  parameter = builder.broadcast_to(parameter, with_inner_axis(blocks, axis, length));
  blocks[axis] = blocks[axis] * length;
  return builder.slice(builder.reshape(parameter, blocks), axis, 0, x->shape[axis]);
}

Values define_dequantize(Builder& builder, const Call& call) {
  const std::int64_t block = call.attrs["block_size"].integer;
  builder.require(block >= 0 ? 1 : 0, "'block_size' cannot be negative");
  Value y = call.args[0];
  bool by_blocks = false;
  if (block > 0) {
    const int axis = builder.axis(call.attrs["axis"].integer, rank_of(y));
    by_blocks = floor_mod(y->shape[axis], block) == 0;
    Dims shape = with_inner_axis(y->shape, axis, block);
    shape[axis] = floor_div(shape[axis], block);
    if (by_blocks) y = builder.reshape(y, shape);
  }
  y = builder.cast(y, DType::float32);
  if (call.args[2] != nullptr) y = builder.map(Primitive::sub, {y, spread(builder, call, call.args[2], by_blocks)});
  y = builder.map(Primitive::mul, {y, spread(builder, call, call.args[1], by_blocks)});
  return {builder.reshape(y, call.args[0]->shape)};
}

Values define_dynamic_quantize(Builder& builder, const Call& call) {
  const StorageOrder order(builder, call.args[0]);
  const Value x = builder.dense(order.stored(call.args[0]));
  const Dim pieces = max(1, min(ceil_div(product(x->shape), quantized_piece), most_pieces));
  const Value ranges = run_kernel(builder, {x}, {DType::float32, {pieces, 2}}, plan_piece_ranges);
  Values results = builder.kernel({.inputs = {x, ranges},
                                   .outputs = {{DType::uint8, x->shape}, {DType::float32, {}}, {DType::uint8, {}}},
                                   .plan = plan_dynamic_quantize});
  results[0] = order.logical(results[0]);
  return results;
}

}  // namespace

Value unpack_bits(Builder& builder, Value bytes, int bits, DType dtype) {
  TensorType result{dtype, bytes->shape};
  result.shape.back() = result.shape.back() * (8 / bits);
  return builder.kernel(
      {.inputs = {builder.dense(bytes)}, .outputs = {result}, .descriptor = std::make_shared<UnpackBits>(bits)})[0];
}

void add_quantization_operators(std::vector<Operator>& table) {
  constexpr DTypes quantized = stored_dtypes & ~(only(DType::string) | bools);
  table.push_back({.name = "unpack_bits",
                   .operands = {{"x", only(DType::uint8)}},
                   .attributes = {integer_attribute("bits", 4), flag_attribute("signed")},
                   .define = define_unpack_bits,
                   .result_type = unpacked_type});
  table.push_back({.name = "dequantize",
                   .operands = {{"x", quantized},
                                {"scale", quantized, OperandSpec::independent},
                                {"zero", quantized, OperandSpec::independent | OperandSpec::optional}},
                   .attributes = {integer_attribute("axis", -1), integer_attribute("block_size", 0)},
                   .define = define_dequantize,
                   .result_type = gives(DType::float32)});
  table.push_back(
      {.name = "dynamic_quantize",
       .operands = {{"x", only(DType::float32)}},
       .define = define_dynamic_quantize,
       .result_type = [](Operator::OperandTypes, const Attributes&,
                         std::size_t output) { return RegisterType{output == 1 ? DType::float32 : DType::uint8}; },
       .output_count = 3});
}

}  // namespace shapevm::ops
