// Products and lookups with weights of a few bits, in blocks that each have a scale.
#include "core/text.hpp"
#include "onnx/converter.hpp"

namespace shapevm::onnx::microsoft {
namespace {

constexpr std::int64_t largest_size = std::int64_t{1} << 40;

std::int64_t bits_of(const Use& use) {
  const std::int64_t bits = use.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) refuse(cat({"attribute 'bits' must be 2, 4 or 8, not ", bits}));
  return bits;
}

std::int64_t size_attribute(const Use& use, std::string_view name) {
  const std::int64_t size = use.integer(name);
  if (size < 1 || size > largest_size) refuse(cat({"attribute ", quote(name), " cannot be ", size}));
  return size;
}

Value unpacked(Value bytes, std::int64_t bits) {
  return bits == 8 ? bytes : emit("unpack_bits", {bytes}, {{"bits", bits}});
}

/// Packed zero points fill their last byte up. Without any, the middle of the range is zero.
Value unpacked_zeros(const Use& use, Value bytes, Value scales, std::int64_t bits) {
  if (!bytes) return use.code.scalar(1 << (bits - 1), DType::uint8);
  return slice(unpacked(bytes, bits), -1, 0, extent_of(scales, -1));
}

Value dequantized(Value x, Value scales, Value zeros, std::int64_t axis, std::int64_t block) {
  return emit_as_held("dequantize", {x, scales, zeros}, {{"axis", axis}, {"block_size", block}});
}

/// [columns, depth] in float32.
Value weight_of(const Use& use, std::int64_t depth, std::int64_t columns) {
  const std::int64_t bits = bits_of(use), block = size_attribute(use, "block_size");
  if (block * bits % 8 != 0) refuse(cat({"a block of ", block, " values does not fill whole bytes"}));
  const std::int64_t blocks = (depth + block - 1) / block;
  const Value values = unpacked(reshape(use.input(1), Integers{columns, blocks * block * bits / 8}), bits);
  const Value scales = reshape(use.input(2), Integers{columns, blocks});
  Value zeros = use.optional_input(3);
  if (zeros) zeros = reshape(zeros, Integers{columns, -1});
  if (!zeros || zeros.dtype() == DType::uint8) zeros = unpacked_zeros(use, zeros, scales, bits);
  if (const Value groups = use.optional_input(4)) {  // Each depth names its block.
    const Value used = slice(groups, 0, 0, depth);
    if (use.optional_input(3)) zeros = take(zeros, used, 1);
    return dequantized(slice(values, 1, 0, depth), take(scales, used, 1), zeros, 1, 1);
  }
  const Value weight = dequantized(values, scales, zeros, 1, block);
  return depth % block == 0 ? weight : slice(weight, 1, 0, depth);
}

Results matmul_bits(const Use& use) {
  if (use.flag("weight_prepacked")) refuse("its weight is packed for a GPU: export the model for a CPU");
  const Value a = use.input(0);
  const std::int64_t depth = size_attribute(use, "K"), columns = size_attribute(use, "N");
  Value y;
  if (const Tensor bytes = use.input(1).constant(); bytes && bytes.size() == 0) {  // A projection that is left out.
    y = emit("broadcast_to",
             {use.code.scalar(0, a.dtype()), concat({slice(shape_of(a), 0, 0, -1), Integers{columns}})});
  } else {
    y = emit("matmul", {a, cast(weight_of(use, depth, columns), a.dtype())},
             {{"transpose_b", true}, {"quantize_a", use.integer("accuracy_level", 0) == 4}});
  }
  return use.optional_input(5) ? y + use.optional_input(5) : y;
}

Results gather_blocks(const Use& use) {
  Value data = use.input(0), scales = use.input(2), zeros = use.optional_input(3);
  const std::int64_t axis = use.axis("gather_axis", 0), blocked_axis = use.axis("quantize_axis", 1);
  const std::int64_t block = use.integer("block_size", 128) == 0 ? largest_size : use.integer("block_size", 128);
  const bool is_packed = data.dtype() == DType::uint8;
  if (is_packed && axis != 0) refuse("attribute 'gather_axis' must be 0 for uint8 data");

  // An index that is out of range gives zeros.
  const Value size = size_of(data, axis), shape = shape_of(data);
  const Value given = cast(reshape(use.input(1), Integers{-1}), DType::int64);
  const Value indices = clamp(given, 0 - size, size - 1);
  const Tensor table = scales.constant();
  const bool takes_first =
      is_packed || (axis == 0 && blocked_axis > 0 && table && !table.shape().empty() && table.shape()[0] > 1);
  if (takes_first) {
    for (Value* part : {&data, &scales, &zeros}) *part = *part ? take(*part, indices) : *part;
  }
  if (is_packed) {
    data = unpacked(data, bits_of(use));
    zeros = unpacked_zeros(use, zeros, scales, bits_of(use));
  }
  Value y = dequantized(data, scales, zeros, blocked_axis, block);
  if (!takes_first) y = take(y, indices, axis);
  y = where(along(equal(given, indices), y, axis), y, 0);
  const Value after = slice(shape_of(y), 0, axis == -1 ? to_end : axis + 1, to_end);
  return cast(reshape(y, concat({slice(shape, 0, 0, axis), shape_of(use.input(1)), after})), scales.dtype());
}

constexpr Converter converters[] = {
    {"GatherBlockQuantized", gather_blocks},
    {"MatMulNBits", matmul_bits},
};

}  // namespace

std::span<const Converter> block_quantized_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
