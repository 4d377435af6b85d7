// Every dtype computes as one of three types: float, double, or an integer extended to 64 bits.
#include "ops/kernels/loop/primitives.hpp"

#include <cmath>
#include <cstring>

#include "core/half.hpp"
#include "jit/integer_range.hpp"
#include "ops/kernels/index/combine.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;
using std::uint64_t;
using std::uint8_t;

template <typename To, typename From, typename Function>
void transform(void* out, const From* in, int count, Function function) {
  for (int i = 0; i < count; ++i) static_cast<To*>(out)[i] = static_cast<To>(function(in[i]));
}

template <typename To, typename From>
const To* convert(void* out, const void* in, int count) {
  transform<To>(out, static_cast<const From*>(in), count, [](From x) { return x; });
  return static_cast<const To*>(out);
}

const uint64_t* as_integers(DType dtype, const void* in, uint64_t* room, int count) {
  switch (dtype) {
    case DType::int8:
      return convert<uint64_t, std::int8_t>(room, in, count);
    case DType::int16:
      return convert<uint64_t, std::int16_t>(room, in, count);
    case DType::int32:
      return convert<uint64_t, std::int32_t>(room, in, count);
    case DType::boolean:
    case DType::uint8:
      return convert<uint64_t, uint8_t>(room, in, count);
    case DType::uint16:
      return convert<uint64_t, std::uint16_t>(room, in, count);
    case DType::uint32:
      return convert<uint64_t, std::uint32_t>(room, in, count);
    default:
      return static_cast<const uint64_t*>(in);
  }
}

void store_integers(DType dtype, const uint64_t* in, void* out, int count) {
  if (dtype == DType::boolean) {
    transform<uint8_t>(out, in, count, [](uint64_t x) { return x != 0; });
  } else if (size_of(dtype) == 1) {
    convert<uint8_t, uint64_t>(out, in, count);
  } else if (size_of(dtype) == 2) {
    convert<std::uint16_t, uint64_t>(out, in, count);
  } else if (size_of(dtype) == 4) {
    convert<std::uint32_t, uint64_t>(out, in, count);
  } else {
    std::memcpy(out, in, count * sizeof *in);
  }
}

/// For float32 and the 16-bit floats.
const float* as_floats(DType dtype, const void* in, float* room, int count) {
  if (dtype == DType::float32) return static_cast<const float*>(in);
  transform<float>(room, static_cast<const std::uint16_t*>(in), count,
                   dtype == DType::float16 ? from_float16 : from_bfloat16);
  return room;
}

void store_floats(DType dtype, const float* in, void* out, int count) {
  if (dtype == DType::float32) {
    std::memcpy(out, in, count * sizeof *in);
  } else {
    transform<std::uint16_t>(out, in, count, dtype == DType::float16 ? to_float16 : to_bfloat16);
  }
}

const double* as_doubles(DType dtype, const void* in, double* room, int count) {
  if (dtype == DType::float64) return static_cast<const double*>(in);
  float floats[chunk_elements];
  return convert<double, float>(room, as_floats(dtype, in, floats, count), count);
}

/// An inexact result gets an odd last bit, so that rounding it again to 16 bits rounds as `x` itself would.
float round_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || std::isnan(x)) return nearest;
  const std::uint32_t toward_zero = std::bit_cast<std::uint32_t>(nearest) - (std::abs(nearest) > std::abs(x) ? 1 : 0);
  return std::bit_cast<float>(toward_zero | 1U);
}

void store_doubles(DType dtype, const double* in, void* out, int count) {
  if (dtype == DType::float64) {
    std::memcpy(out, in, count * sizeof *in);
  } else if (dtype == DType::float32) {
    convert<float, double>(out, in, count);
  } else if (is_float(dtype)) {
    float floats[chunk_elements];
    transform<float>(floats, in, count, round_to_odd);
    store_floats(dtype, floats, out, count);
  } else if (dtype == DType::boolean) {
    transform<uint8_t>(out, in, count, [](double x) { return x != 0; });
  } else {
    const uint64_t lowest = jit::lowest_integer(dtype);
    const uint64_t highest = jit::highest_integer(dtype);
    uint64_t integers[chunk_elements];
    transform<uint64_t>(integers, in, count, [=](double x) -> uint64_t {
      if (std::isnan(x)) return 0;
      if (x <= static_cast<double>(static_cast<int64_t>(lowest))) return lowest;
      if (x >= static_cast<double>(highest)) return highest;
      return x < 0 ? static_cast<uint64_t>(static_cast<int64_t>(x)) : static_cast<uint64_t>(x);
    });
    store_integers(dtype, integers, out, count);
  }
}

void cast(DType from, DType to, const void* in, void* out, int count) {
  if (from == to) {
    std::memcpy(out, in, count * size_of(to));
    return;
  }
  if (is_float(from)) {
    double room[chunk_elements];
    return store_doubles(to, as_doubles(from, in, room, count), out, count);
  }
  uint64_t room[chunk_elements];
  const uint64_t* integers = as_integers(from, in, room, count);
  if (!is_float(to)) return store_integers(to, integers, out, count);
  if (to == DType::float64) {
    (from == DType::uint64 ? convert<double, uint64_t> : convert<double, int64_t>)(out, integers, count);
    return;
  }
  float floats[chunk_elements];
  (from == DType::uint64 ? convert<float, uint64_t> : convert<float, int64_t>)(floats, integers, count);
  store_floats(to, floats, out, count);
}

template <typename Bits>
void select(const void* const args[3], void* out, int count) {
  for (int i = 0; i < count; ++i) {
    const auto mask = static_cast<Bits>(-static_cast<Bits>(static_cast<const uint8_t*>(args[0])[i]));
    Bits then;
    Bits otherwise;
    std::memcpy(&then, static_cast<const Bits*>(args[1]) + i, sizeof then);
    std::memcpy(&otherwise, static_cast<const Bits*>(args[2]) + i, sizeof otherwise);
    const auto chosen = static_cast<Bits>((then & mask) | (otherwise & ~mask));
    std::memcpy(static_cast<Bits*>(out) + i, &chosen, sizeof chosen);
  }
}

template <typename T>
void compare(Primitive primitive, const T* a, const T* b, void* result, int count) {
  auto* out = static_cast<uint8_t*>(result);
  if (primitive == Primitive::equal) {
    for (int i = 0; i < count; ++i) out[i] = a[i] == b[i];
  } else if (primitive == Primitive::less) {
    for (int i = 0; i < count; ++i) out[i] = a[i] < b[i];
  } else if (primitive == Primitive::less_equal) {
    for (int i = 0; i < count; ++i) out[i] = a[i] <= b[i];
  } else {
    for (int i = 0; i < count; ++i) out[i] = std::isnan(a[i]);
  }
}

/// The C library's takes a step for each bit of the quotient. While that fits a float, float64 gives it exactly.
float truncated_mod(float a, float b) {
  const double quotient = double{a} / b;
  if (!(std::abs(quotient) < 0x1p24) || std::isinf(b)) return std::fmod(a, b);
  return std::copysign(static_cast<float>(a - static_cast<std::int32_t>(quotient) * double{b}), a);
}

double truncated_mod(double a, double b) { return std::fmod(a, b); }

template <typename T>
T floored_mod(T a, T b) {
  const T rest = truncated_mod(a, b);
  if (rest == 0) return std::copysign(T{0}, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

template <typename T>
T sigmoid(T x) {
  const T small = std::exp(-std::abs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

template <typename T>
using UnaryFunction = T (*)(T);

/// Those that cost so much that an indirect call per element does not matter.
template <typename T>
UnaryFunction<T> library_function(Primitive primitive) {
  // clang-format off
  switch (primitive) {
    case Primitive::floor: return [](T x) { return std::floor(x); };
    case Primitive::ceil: return [](T x) { return std::ceil(x); };
    case Primitive::round: return [](T x) { return std::nearbyint(x); };
    case Primitive::sqrt: return [](T x) { return std::sqrt(x); };
    case Primitive::exp: return [](T x) { return std::exp(x); };
    case Primitive::log: return [](T x) { return std::log(x); };
    case Primitive::log1p: return [](T x) { return std::log1p(x); };
    case Primitive::tanh: return [](T x) { return std::tanh(x); };
    case Primitive::sigmoid: return sigmoid<T>;
    case Primitive::erf: return [](T x) { return std::erf(x); };
    case Primitive::sin: return [](T x) { return std::sin(x); };
    case Primitive::cos: return [](T x) { return std::cos(x); };
    case Primitive::tan: return [](T x) { return std::tan(x); };
    case Primitive::asin: return [](T x) { return std::asin(x); };
    case Primitive::acos: return [](T x) { return std::acos(x); };
    case Primitive::atan: return [](T x) { return std::atan(x); };
    case Primitive::sinh: return [](T x) { return std::sinh(x); };
    case Primitive::cosh: return [](T x) { return std::cosh(x); };
    case Primitive::asinh: return [](T x) { return std::asinh(x); };
    case Primitive::acosh: return [](T x) { return std::acosh(x); };
    case Primitive::atanh: return [](T x) { return std::atanh(x); };
    default: return [](T x) { return x; };
  }
  // clang-format on
}

template <typename T>
void apply_real(Primitive primitive, const T* a, const T* b, T* out, int count) {
  const auto each = [&](auto function) {
    for (int i = 0; i < count; ++i) out[i] = function(a[i], b[i]);
  };
  // clang-format off
  switch (primitive) {
    case Primitive::add: return each([](T x, T y) { return x + y; });
    case Primitive::sub: return each([](T x, T y) { return x - y; });
    case Primitive::mul: return each([](T x, T y) { return x * y; });
    case Primitive::div: return each([](T x, T y) { return x / y; });
    case Primitive::mod: return each([](T x, T y) { return floored_mod(x, y); });
    case Primitive::remainder: return each([](T x, T y) { return truncated_mod(x, y); });
    case Primitive::pow: return each([](T x, T y) { return std::pow(x, y); });
    case Primitive::min: return each([](T x, T y) { return combine<Primitive::min>(x, y); });
    case Primitive::max: return each([](T x, T y) { return combine<Primitive::max>(x, y); });
    case Primitive::neg: return each([](T x, T) { return -x; });
    case Primitive::abs: return each([](T x, T) { return std::abs(x); });
    case Primitive::sign: return each([](T x, T) { return std::isnan(x) ? x : static_cast<T>((x > 0) - (x < 0)); });
    default: return transform<T>(out, a, count, library_function<T>(primitive));
  }
  // clang-format on
}

uint64_t integer_power(uint64_t base, uint64_t exponent, bool has_sign) {
  // 1 / base^n truncates to 0 unless the base is 1 or -1, and for those the exponent's sign makes no difference.
  if (has_sign && static_cast<int64_t>(exponent) < 0 && base != 1 && base != ~uint64_t{0}) return 0;
  uint64_t power = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) power *= base;
  }
  return power;
}

void apply_integer(Primitive primitive, DType dtype, const uint64_t* a, const uint64_t* b, uint64_t* out, int count) {
  using U = uint64_t;
  const auto each = [&](auto function) {
    for (int i = 0; i < count; ++i) out[i] = function(a[i], b[i]);
  };
  // Flipping this bit makes the unsigned order the dtype's order.
  const U sign_bit = jit::is_signed(dtype) ? U{1} << 63 : 0;
  const auto negative = [=](U x) { return (x & sign_bit) != 0; };
  const auto magnitude = [=](U x) { return negative(x) ? -x : x; };
  const auto quotient = [=](U x, U y) {
    const U size = y == 0 ? 0 : magnitude(x) / magnitude(y);
    return negative(x ^ y) ? -size : size;
  };
  const auto remainder = [=](U x, U y) { return y == 0 ? 0 : x - quotient(x, y) * y; };
  const auto mod = [=](U x, U y) {
    const U rest = remainder(x, y);
    return rest != 0 && negative(rest ^ y) ? rest + y : rest;
  };
  const auto shift_right = [=](U x, U y) {
    const U fill = negative(x) ? ~U{0} : 0;
    return y < 64 ? ((x ^ fill) >> y) ^ fill : fill;
  };
  const U all_bits = dtype == DType::boolean ? 1 : ~U{0};
  // clang-format off
  switch (primitive) {
    case Primitive::add: return each([](U x, U y) { return x + y; });
    case Primitive::sub: return each([](U x, U y) { return x - y; });
    case Primitive::mul: return each([](U x, U y) { return x * y; });
    case Primitive::div: return each(quotient);
    case Primitive::mod: return each(mod);
    case Primitive::remainder: return each(remainder);
    case Primitive::pow: return each([=](U x, U y) { return integer_power(x, y, sign_bit != 0); });
    case Primitive::min: return each([=](U x, U y) { return (x ^ sign_bit) < (y ^ sign_bit) ? x : y; });
    case Primitive::max: return each([=](U x, U y) { return (x ^ sign_bit) > (y ^ sign_bit) ? x : y; });
    case Primitive::bit_and: return each([](U x, U y) { return x & y; });
    case Primitive::bit_or: return each([](U x, U y) { return x | y; });
    case Primitive::bit_xor: return each([](U x, U y) { return x ^ y; });
    case Primitive::bit_not: return each([=](U x, U) { return x ^ all_bits; });
    case Primitive::shift_left: return each([](U x, U y) { return y < 64 ? x << y : 0; });
    case Primitive::shift_right: return each(shift_right);
    case Primitive::neg: return each([](U x, U) { return -x; });
    case Primitive::abs: return each([=](U x, U) { return magnitude(x); });
    case Primitive::sign: return each([=](U x, U) { return negative(x) ? ~U{0} : U{x != 0}; });
    default: return each([](U x, U) { return x; });  // Rounding leaves an integer as it is.
  }
  // clang-format on
}

}  // namespace

void apply_primitive(Primitive primitive, DType operand, DType result, const void* const args[3], void* out,
                     int count) {
  if (primitive == Primitive::cast) return cast(operand, result, args[0], out, count);
  if (primitive == Primitive::select) {
    const std::size_t size = size_of(result);
    if (size == 1) return select<uint8_t>(args, out, count);
    if (size == 2) return select<std::uint16_t>(args, out, count);
    return size == 4 ? select<std::uint32_t>(args, out, count) : select<uint64_t>(args, out, count);
  }
  const bool binary = args[1] != nullptr;
  if (operand == DType::float64) {
    const auto* a = static_cast<const double*>(args[0]);
    const auto* b = binary ? static_cast<const double*>(args[1]) : a;
    if (gives_bool(primitive)) return compare(primitive, a, b, out, count);
    apply_real(primitive, a, b, static_cast<double*>(out), count);
  } else if (is_float(operand)) {
    float room[3][chunk_elements];
    const float* a = as_floats(operand, args[0], room[0], count);
    const float* b = binary ? as_floats(operand, args[1], room[1], count) : a;
    if (gives_bool(primitive)) return compare(primitive, a, b, out, count);
    if (operand == DType::float32) return apply_real(primitive, a, b, static_cast<float*>(out), count);
    apply_real(primitive, a, b, room[2], count);
    store_floats(operand, room[2], out, count);
  } else {
    uint64_t room[3][chunk_elements];
    const uint64_t* a = as_integers(operand, args[0], room[0], count);
    const uint64_t* b = binary ? as_integers(operand, args[1], room[1], count) : a;
    if (gives_bool(primitive)) {
      if (operand == DType::uint64) return compare(primitive, a, b, out, count);
      return compare(primitive, reinterpret_cast<const int64_t*>(a), reinterpret_cast<const int64_t*>(b), out, count);
    }
    apply_integer(primitive, operand, a, b, room[2], count);
    store_integers(operand, room[2], out, count);
  }
}

RowReduction::RowReduction(Primitive primitive, DType dtype)
    : primitive_(primitive),
      dtype_(dtype),
      real_(std::bit_cast<double>(identity_bits(primitive, DType::float64))),
      integer_(identity_bits(primitive, dtype)) {}

void RowReduction::add(const void* elements, int count) {
  const auto fold = [count](auto total, const auto* values, auto function) {
    for (int i = 0; i < count; ++i) total = function(total, values[i]);
    return total;
  };
  const auto sum = [](auto x, auto y) { return x + y; };
  const auto product = [](auto x, auto y) { return x * y; };
  if (is_float(dtype_)) {
    double room[chunk_elements];
    const double* values = as_doubles(dtype_, elements, room, count);
    if (primitive_ == Primitive::row_sum) real_ += fold(0.0, values, sum);
    if (primitive_ == Primitive::row_product) real_ = fold(real_, values, product);
    if (primitive_ == Primitive::row_min)
      real_ = fold(real_, values, [](double x, double y) { return combine<Primitive::min>(x, y); });
    if (primitive_ == Primitive::row_max)
      real_ = fold(real_, values, [](double x, double y) { return combine<Primitive::max>(x, y); });
    return;
  }
  uint64_t room[chunk_elements];
  const uint64_t* values = as_integers(dtype_, elements, room, count);
  if (primitive_ == Primitive::row_sum) {
    integer_ = fold(integer_, values, sum);
  } else if (primitive_ == Primitive::row_product) {
    integer_ = fold(integer_, values, product);
  } else {
    const uint64_t sign_bit = jit::is_signed(dtype_) ? uint64_t{1} << 63 : 0;
    const uint64_t flip = primitive_ == Primitive::row_min ? sign_bit : ~sign_bit;
    integer_ = fold(integer_, values, [flip](uint64_t x, uint64_t y) { return (x ^ flip) < (y ^ flip) ? x : y; });
  }
}

void RowReduction::finish(void* out) const {
  if (is_float(dtype_)) {
    store_doubles(dtype_, &real_, out, 1);
  } else {
    store_integers(dtype_, &integer_, out, 1);
  }
}

}  // namespace shapevm::ops
