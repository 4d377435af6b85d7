// DequantizePacked: the block formats of GGUF files. Every value here is a matrix with one row for each block.
#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "onnx/converter.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

Value real(Value x) { return cast(x, DType::float32); }
Value masked(Value x, int mask) { return emit("bitwise_and", {x, mask}); }
Value shifted(Value x, Argument count) { return emit("shift_right", {x, count}); }
Value beside(Value left, Value right) { return concat({left, right}, 1); }

/// [blocks, runs * length] as [blocks, runs, length].
Value in_runs(Value x, std::int64_t length) {
  return reshape(x, concat({extent_of(x, 0), extent_of(x, 1) / length, Integers{length}}));
}

Value joined(Value runs) { return emit("flatten", {runs}); }

/// Entries of a table of 256 numbers, one for each value of a byte.
Value look_up(Value indices, float (*entry)(int)) {
  float table[256];
  for (int i = 0; i < 256; ++i) table[i] = entry(i);
  return take(indices.code->add_constant(Tensor::copy_of(DType::float32, {256}, table)), indices);
}

struct Blocks {
  Value all;

  Value bytes(int first, int count) const { return slice(all, 1, first, first + count); }
  Value signed_bytes(int first, int count) const { return real(cast(bytes(first, count), DType::int8)); }

  /// Each run of `run` bytes gives the lowest field of each byte, then the next field of each, and so on.
  Value fields(int first, int count, int bits, int run) const {
    Integers shifts;
    for (int shift = 0; shift < 8; shift += bits) shifts.push_back(shift);
    const Value counts = all.code->add_constant(Tensor::copy_of(DType::int64, {std::ssize(shifts), 1}, shifts.data()));
    const Value runs = expand_dims(in_runs(bytes(first, count), run), 2);
    return joined(masked(shifted(runs, cast(counts, DType::uint8)), (1 << bits) - 1));
  }

  Value number(int first, DType word, DType dtype) const {
    Value bits = cast(bytes(first, 1), word);
    for (int i = 1; i < static_cast<int>(size_of(word)); ++i)
      bits = bits + cast(bytes(first + i, 1), word) * (1 << 8 * i);
    return real(emit_as_held("bit_cast", {bits}, {{"dtype", std::string(name_of(dtype))}}));
  }
  Value half(int first) const { return number(first, DType::uint16, DType::float16); }
  Value nibbles(int first, int count, int run) const { return fields(first, count, 4, run); }
  Value five_bits(int first) const { return nibbles(first + 4, 16, 16) + fields(first, 4, 1, 1) * 16; }
};

/// Each run of `length` codes times its own scale, less its own minimum if there is one.
Value scaled(Value codes, int length, Value scales, Value minima = {}) {
  const Value products = in_runs(real(codes), length) * expand_dims(scales, 2);
  return joined(minima ? products - expand_dims(minima, 2) : products);
}

/// Eight runs of 32, whose scales and minima have six bits each.
Value with_six_bit_scales(const Blocks& b, Value codes) {
  const auto six_bits = [&](int first, Value low_nibbles) {
    return real(beside(masked(b.bytes(first, 4), 63), low_nibbles + shifted(b.bytes(first, 4), 6) * 16));
  };
  return scaled(codes, 32, b.half(0) * six_bits(4, masked(b.bytes(12, 4), 15)),
                b.half(2) * six_bits(8, shifted(b.bytes(12, 4), 4)));
}

float nonlinear_level(int code) {
  constexpr float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  return levels[code % 16];
}

/// Twice the 4-bit float. The scales that go with it are halved.
float doubled_float4(int code) {
  constexpr int sizes[] = {0, 1, 2, 3, 4, 6, 8, 12};
  return static_cast<float>(code % 16 < 8 ? sizes[code % 8] : -sizes[code % 8]);
}

float halved_power_of_two(int code) { return std::ldexp(1.0F, code - 128); }

float halved_float8(int code) {
  const int exponent = code / 8 % 16, mantissa = code % 8;
  if (code == 127) return 0;
  return std::ldexp(static_cast<float>(exponent == 0 ? mantissa : 8 + mantissa), std::max(exponent, 1) - 11);
}

/// A byte is a fraction whose leading base-3 digits are the codes.
Value ternary(const Blocks& b, int first, int count, int digits) {
  Value all;
  for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
    const Value codes = shifted(cast(b.bytes(first, count) * power, DType::int32) * 3, 8);
    all = all ? beside(all, codes) : codes;
  }
  return all;
}

struct Format {
  std::string_view name;
  int elements, bytes;
  Value (*decode)(const Blocks&);
};

constexpr Format formats[] = {
    {"gguf:q4_0", 32, 18, [](const Blocks& b) { return (real(b.nibbles(2, 16, 16)) - 8) * b.half(0); }},
    {"gguf:q4_1", 32, 20, [](const Blocks& b) { return real(b.nibbles(4, 16, 16)) * b.half(0) + b.half(2); }},
    {"gguf:q5_0", 32, 22, [](const Blocks& b) { return (real(b.five_bits(2)) - 16) * b.half(0); }},
    {"gguf:q5_1", 32, 24, [](const Blocks& b) { return real(b.five_bits(4)) * b.half(0) + b.half(2); }},
    {"gguf:q8_0", 32, 34, [](const Blocks& b) { return b.signed_bytes(2, 32) * b.half(0); }},
    {"gguf:q8_1", 32, 36, [](const Blocks& b) { return b.signed_bytes(4, 32) * b.half(0); }},
    {"gguf:q2_k", 256, 84,
     [](const Blocks& b) {
       return scaled(b.fields(16, 64, 2, 32), 16, b.half(80) * real(masked(b.bytes(0, 16), 15)),
                     b.half(82) * real(shifted(b.bytes(0, 16), 4)));
     }},
    {"gguf:q3_k", 256, 110,
     [](const Blocks& b) {
       const Value codes = real(b.fields(32, 64, 2, 32) + b.fields(0, 32, 1, 32) * 4) - 4;
       return scaled(codes, 16, b.half(108) * (real(b.nibbles(96, 8, 8) + b.fields(104, 4, 2, 4) * 16) - 32));
     }},
    {"gguf:q4_k", 256, 144, [](const Blocks& b) { return with_six_bit_scales(b, b.nibbles(16, 128, 32)); }},
    {"gguf:q5_k", 256, 176,
     [](const Blocks& b) { return with_six_bit_scales(b, b.nibbles(48, 128, 32) + b.fields(16, 32, 1, 32) * 16); }},
    {"gguf:q6_k", 256, 210,
     [](const Blocks& b) {
       const Value codes = real(b.nibbles(0, 128, 64) + b.fields(128, 64, 2, 32) * 16) - 32;
       return scaled(codes, 16, b.half(208) * b.signed_bytes(192, 16));
     }},
    {"gguf:q8_k", 256, 292,
     [](const Blocks& b) { return b.signed_bytes(4, 256) * b.number(0, DType::uint32, DType::float32); }},
    {"gguf:iq4_nl", 32, 18, [](const Blocks& b) { return look_up(b.nibbles(2, 16, 16), nonlinear_level) * b.half(0); }},
    {"gguf:iq4_xs", 256, 136,
     [](const Blocks& b) {
       const Value scales = real(b.nibbles(4, 4, 1) + b.fields(2, 2, 2, 1) * 16) - 32;
       return scaled(look_up(b.nibbles(8, 128, 16), nonlinear_level), 32, b.half(0) * scales);
     }},
    {"gguf:tq1_0", 256, 54,
     [](const Blocks& b) {
       return real(concat({ternary(b, 0, 32, 5), ternary(b, 32, 16, 5), ternary(b, 48, 4, 4)}, 1) - 1) * b.half(52);
     }},
    {"gguf:tq2_0", 256, 66, [](const Blocks& b) { return (real(b.fields(0, 64, 2, 32)) - 1) * b.half(64); }},
    {"gguf:mxfp4", 32, 17,
     [](const Blocks& b) {
       return look_up(b.nibbles(1, 16, 16), doubled_float4) * look_up(b.bytes(0, 1), halved_power_of_two);
     }},
    {"gguf:nvfp4", 64, 36,
     [](const Blocks& b) {
       return scaled(look_up(b.nibbles(4, 32, 8), doubled_float4), 16, look_up(b.bytes(0, 4), halved_float8));
     }},
    {"gguf:q1_0", 128, 18, [](const Blocks& b) { return (real(b.fields(2, 16, 1, 1)) * 2 - 1) * b.half(0); }},
    {"gguf:q2_0", 64, 18, [](const Blocks& b) { return (real(b.fields(2, 16, 2, 1)) - 1) * b.half(0); }},
};

Results dequantize_packed(const Use& use) {
  const std::string_view name = use.attribute("format").text.value_or("");
  const auto* format = std::ranges::find(formats, name, &Format::name);
  if (format == std::end(formats)) {
    throw Error(ErrorCode::unsupported, cat({"the format ", quote(name), " is unsupported: quantize to another one"}));
  }
  const Value x = use.input(0);
  const Integers& shape = use.integers("shape");
  if (x.dtype() != DType::uint8) refuse("the blocks must be uint8");
  if (shape.empty() || std::ranges::min(shape) < 0 || shape.back() % format->elements != 0) {
    refuse(cat({"the shape ", shape, " must end in a multiple of ", format->elements, " and have no negative size"}));
  }
  const DType dtype = use.dtype("output_dtype", DType::float32);
  if (!is_float(dtype)) refuse("attribute 'output_dtype' must name a float");
  require(both(equal(rank_of(x), 1), equal(emit("mod", {emit("size", {x}), format->bytes}), 0)),
          "the input must be a vector of whole blocks");
  const Blocks blocks{reshape(x, concat({extent_of(x, 0) / format->bytes, Integers{format->bytes}}))};
  return cast(reshape(format->decode(blocks), shape), dtype);
}

constexpr Converter converters[] = {{"DequantizePacked", dequantize_packed}};

}  // namespace

std::span<const Converter> block_converters() { return converters; }

}  // namespace shapevm::onnx
