// The numbers of 8 bits and fewer: their values, rounding to them, and their packed form in files.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "shapevm/tensor.hpp"

namespace shapevm {

/// The value of an element of any tiny dtype. float32 holds them all exactly.
float from_tiny(DType dtype, std::uint8_t element);

/// Rounds to an odd significand, so that narrowing the result again rounds as one step would.
float round_to_odd(long double value);

/// Rounds floats to one of the tiny float dtypes.
class TinyRounding {
 public:
  /// For float8_e8m0fnu, which holds powers of two. The other dtypes round to nearest, with ties to even.
  enum class Direction : std::uint8_t { up, down, nearest };

  /// With `saturate`, what is too large becomes the largest number. Otherwise it becomes infinity, or else NaN, if the
  /// dtype has one.
  TinyRounding(DType dtype, bool saturate, Direction direction = Direction::nearest);

  bool gives_powers() const { return gives_powers_; }
  std::uint8_t operator()(float value) const { return gives_powers_ ? to_power(value) : to_float(value); }

  // Neither has a branch, so that loops over them become vector code.

  [[gnu::always_inline]] std::uint8_t to_float(float value) const {
    const auto bits = std::bit_cast<std::int32_t>(value);
    const std::int32_t magnitude = std::min(bits & INT32_MAX, infinity_bits);
    const std::int32_t normal = ((magnitude + below_half_ + ((magnitude >> shift_) & 1)) >> shift_) - rebias_;
    // Floats near `spacer_` are spaced like the subnormals, so the addition does the rounding.
    const std::int32_t subnormal =
        std::bit_cast<std::int32_t>(std::bit_cast<float>(magnitude) + spacer_) - std::bit_cast<std::int32_t>(spacer_);
    std::int32_t code = pick(magnitude < least_normal_, subnormal, normal);
    code = pick(code > largest_, overflow_, code);
    code = pick((bits & INT32_MAX) > infinity_bits, nan_, code);
    return static_cast<std::uint8_t>(code | ((bits >> 31) & pick(code == 0, sign_of_zero_, sign_)));
  }

  [[gnu::always_inline]] std::uint8_t to_power(float value) const {
    constexpr std::int32_t least = 1 << 22;  // 2^-127, which is subnormal in float32.
    const std::int32_t bits = std::bit_cast<std::int32_t>(value) & INT32_MAX;
    const std::int32_t magnitude = std::min(bits, infinity_bits);
    std::int32_t code =
        pick(magnitude < 2 * least, (magnitude + below_half_ / 2) >> 23, (magnitude + below_half_) >> 23);
    code = pick(code > largest_, overflow_, code);
    code = pick(magnitude < least, overflow_ == nan_ ? nan_ : 0, code);
    return static_cast<std::uint8_t>(pick(bits > infinity_bits, nan_, code));
  }

 private:
  static constexpr std::int32_t infinity_bits = 0x7f800000;

  static std::int32_t pick(bool condition, std::int32_t then, std::int32_t otherwise) {
    return otherwise ^ ((then ^ otherwise) & -static_cast<std::int32_t>(condition));
  }

  bool gives_powers_;
  std::int32_t shift_ = 0;       ///< The bits of float32's significand that go.
  std::int32_t below_half_ = 0;  ///< Added before they do.
  std::int32_t rebias_ = 0;
  std::int32_t least_normal_ = 0;  ///< As the bits of a float32.
  float spacer_ = 0;
  std::int32_t largest_ = 0, overflow_ = 0, nan_ = 0, sign_ = 0, sign_of_zero_ = 0;  ///< As bits of the result.
};

// Files hold elements of fewer than 8 bits back to back, from the low bits of the first byte on.

constexpr bool is_packed_in_files(DType dtype) { return traits_of(dtype).bits < 8; }
/// The bytes that a file needs for such a tensor. Throws as `checked_bytes` does.
std::size_t packed_bytes(DType dtype, Tensor::Shape shape);
Tensor unpack(DType dtype, Tensor::Shape shape, const void* packed);
/// A uint8 vector.
Tensor pack(const Tensor& tensor);

}  // namespace shapevm
