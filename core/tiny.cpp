#include "core/tiny.hpp"

#include <cmath>
#include <limits>

#include "core/object.hpp"

namespace shapevm {
namespace {

constexpr int none = -1;

/// The last three are bits without the sign. Where the sign alone stands for NaN, there is no negative zero.
struct Format {
  DType dtype;
  int fraction_bits;
  int bias;
  int largest;
  int infinity;
  int nan;
};

constexpr Format formats[] = {
    {DType::float8_e4m3fn, 3, 7, 0x7e, none, 0x7f},    {DType::float8_e4m3fnuz, 3, 8, 0x7f, none, 0x80},
    {DType::float8_e5m2, 2, 15, 0x7b, 0x7c, 0x7e},     {DType::float8_e5m2fnuz, 2, 16, 0x7f, none, 0x80},
    {DType::float8_e8m0fnu, 0, 127, 0xfe, none, 0xff}, {DType::float6_e2m3fn, 3, 1, 0x1f, none, none},
    {DType::float6_e3m2fn, 2, 3, 0x1f, none, none},    {DType::float4_e2m1fn, 1, 1, 0x07, none, none},
};

const Format& format_of(DType dtype) { return *std::ranges::find(formats, dtype, &Format::dtype); }

}  // namespace

float from_tiny(DType dtype, std::uint8_t element) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  const int sign = 1 << (traits_of(dtype).bits - 1);
  const int bits = element & (2 * sign - 1);
  if (family_of(dtype) == DTypeFamily::tiny_unsigned) return static_cast<float>(bits);
  if (family_of(dtype) == DTypeFamily::tiny_signed) return static_cast<float>((bits ^ sign) - sign);
  const Format& format = format_of(dtype);
  if (bits == format.nan) return nan;
  if (dtype == DType::float8_e8m0fnu) return std::ldexp(1.0F, bits - format.bias);
  const int magnitude = bits & (sign - 1);
  const int one = 1 << format.fraction_bits;
  const int exponent = magnitude / one;
  float value = std::ldexp(static_cast<float>(magnitude % one + (exponent > 0 ? one : 0)),
                           std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (magnitude > format.largest) value = magnitude == format.infinity ? std::numeric_limits<float>::infinity() : nan;
  return bits >= sign ? -value : value;
}

float round_to_odd(long double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(nearest)) return nearest;
  const auto toward_zero = std::bit_cast<std::uint32_t>(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0);
  return std::bit_cast<float>(toward_zero | 1U);
}

TinyRounding::TinyRounding(DType dtype, bool saturate, Direction direction)
    : gives_powers_(dtype == DType::float8_e8m0fnu) {
  const Format& format = format_of(dtype);
  largest_ = format.largest;
  nan_ = format.nan == none ? 0 : format.nan;
  overflow_ = saturate || format.nan == none ? largest_ : format.infinity == none ? nan_ : format.infinity;
  if (gives_powers_) {
    below_half_ = direction == Direction::up ? (1 << 23) - 1 : direction == Direction::nearest ? 1 << 22 : 0;
    return;
  }
  shift_ = 23 - format.fraction_bits;
  below_half_ = (1 << (shift_ - 1)) - 1;
  rebias_ = (127 - format.bias) << format.fraction_bits;
  least_normal_ = (128 - format.bias) << 23;
  spacer_ = std::ldexp(1.0F, 1 - format.bias + shift_);
  sign_ = 1 << (traits_of(dtype).bits - 1);
  sign_of_zero_ = format.nan == sign_ ? 0 : sign_;
}

std::size_t packed_bytes(DType dtype, Tensor::Shape shape) {
  const std::size_t bytes = checked_bytes(dtype, shape);
  const std::size_t bits = traits_of(dtype).bits;
  return is_packed_in_files(dtype) ? bytes / 8 * bits + (bytes % 8 * bits + 7) / 8 : bytes;
}

Tensor unpack(DType dtype, Tensor::Shape shape, const void* packed) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  const int bits = traits_of(dtype).bits;
  const auto* in = static_cast<const std::uint8_t*>(packed);
  unsigned waiting = 0;
  int waiting_bits = 0;
  for (std::uint8_t& element : std::span(static_cast<std::uint8_t*>(tensor.mutable_data()), tensor.bytes())) {
    if (waiting_bits < bits) waiting |= unsigned{*in++} << std::exchange(waiting_bits, waiting_bits + 8);
    element = static_cast<std::uint8_t>(waiting & ((1U << bits) - 1));
    waiting >>= bits;
    waiting_bits -= bits;
  }
  return tensor;
}

Tensor pack(const Tensor& tensor) {
  Tensor packed = Tensor::zeros(DType::uint8, {packed_bytes(tensor.dtype(), tensor.shape())});
  const std::size_t bits = traits_of(tensor.dtype()).bits;
  auto* out = static_cast<std::uint8_t*>(packed.mutable_data());
  std::size_t position = 0;
  for (const std::uint8_t element : tensor.values<std::uint8_t>()) {
    const unsigned shifted = (element & ((1U << bits) - 1)) << (position % 8);
    out[position / 8] |= static_cast<std::uint8_t>(shifted);
    if (shifted > 0xff) out[position / 8 + 1] = static_cast<std::uint8_t>(shifted >> 8);
    position += bits;
  }
  return packed;
}

}  // namespace shapevm
