#include "bytecode/number.hpp"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "core/half.hpp"
#include "core/object.hpp"
#include "core/text.hpp"
#include "core/tiny.hpp"
#include "shapevm/error.hpp"

namespace shapevm::bytecode {
namespace {

/// x86's long double holds every int64, uint64 and double, so each conversion from it rounds once.
long double exact_value(const Number& number) {
  if (number.kind == Number::Kind::real) return number.real;
  if (number.kind == Number::Kind::large_unsigned) return static_cast<std::uint64_t>(number.integer);
  return number.integer;
}

std::uint64_t integer_bits(const Number& number, DType dtype) {
  const long double value = exact_value(number);
  const int width = dtype == DType::boolean ? 1 : traits_of(dtype).bits;
  const auto half_range = static_cast<long double>(std::uint64_t{1} << (width - 1));
  const long double lowest =
      dtype == DType::boolean || is_unsigned(dtype) || family_of(dtype) == DTypeFamily::tiny_unsigned ? 0 : -half_range;
  const bool is_real = number.kind == Number::Kind::real;
  if (!(value >= lowest && value < lowest + 2 * half_range) || (is_real && number.real != std::trunc(number.real))) {
    throw Error(ErrorCode::invalid_program, cat({dtype, " cannot hold ", to_string(number)}));
  }
  if (is_real && std::abs(number.real) >= 0x1p53) {
    throw Error(ErrorCode::invalid_program, cat({dtype, " cannot hold ", to_string(number),
                                                 " exactly: write it in digits alone, within the range"}));
  }
  return static_cast<std::uint64_t>(is_real ? static_cast<std::int64_t>(number.real) : number.integer);
}

std::uint64_t element_bits(const Number& number, DType dtype) {
  const bool has_no_form =
      dtype == DType::string || (is_tiny_float(dtype) && traits_of(dtype).bits < 8 && std::isnan(number.real));
  if (has_no_form) throw Error(ErrorCode::invalid_program, cat({dtype, " cannot hold ", to_string(number)}));
  if (is_tiny_float(dtype)) return TinyRounding(dtype, false)(round_to_odd(exact_value(number)));
  if (is_tiny_integer(dtype)) return integer_bits(number, dtype) & ((1U << traits_of(dtype).bits) - 1);
  switch (dtype) {
    case DType::float16:
      return to_float16(round_to_odd(exact_value(number)));
    case DType::bfloat16:
      return to_bfloat16(round_to_odd(exact_value(number)));
    case DType::float32:
      return std::bit_cast<std::uint32_t>(static_cast<float>(exact_value(number)));
    case DType::float64:
      return std::bit_cast<std::uint64_t>(static_cast<double>(exact_value(number)));
    default:
      return integer_bits(number, dtype);
  }
}

/// The double nearest to the float's shortest decimal form, unless reading that would round to another float.
double shortest(float value) {
  char digits[32];
  double result = value;
  std::from_chars(digits, std::to_chars(digits, std::end(digits), value).ptr, result);
  return static_cast<float>(result) == value ? result : value;
}

}  // namespace

void store(const Number& number, DType dtype, void* element) {
  const std::uint64_t bits = element_bits(number, dtype);
  std::memcpy(element, &bits, size_of(dtype));
}

Number load(const Tensor& tensor, std::size_t index) {
  const DType dtype = tensor.dtype();
  std::uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(tensor.data()) + index * size_of(dtype), size_of(dtype));
  const auto real = [](double value) { return Number{Number::Kind::real, 0, value}; };
  if (dtype == DType::float16) return real(shortest(from_float16(static_cast<std::uint16_t>(bits))));
  if (dtype == DType::bfloat16) return real(shortest(from_bfloat16(static_cast<std::uint16_t>(bits))));
  if (dtype == DType::float32) return real(shortest(std::bit_cast<float>(static_cast<std::uint32_t>(bits))));
  if (dtype == DType::float64) return real(std::bit_cast<double>(bits));
  if (is_tiny(dtype)) {
    const float value = from_tiny(dtype, static_cast<std::uint8_t>(bits));
    return is_tiny_float(dtype) ? real(value) : Number{Number::Kind::integer, static_cast<std::int64_t>(value)};
  }
  if (dtype == DType::boolean) return {Number::Kind::boolean, bits != 0 ? 1 : 0};
  const std::size_t spare = is_unsigned(dtype) ? 0 : 64 - 8 * size_of(dtype);
  const std::int64_t value = static_cast<std::int64_t>(bits << spare) >> spare;
  return {is_unsigned(dtype) && value < 0 ? Number::Kind::large_unsigned : Number::Kind::integer, value};
}

std::string to_string(const Number& number) {
  if (number.kind == Number::Kind::boolean) return number.integer != 0 ? "true" : "false";
  if (number.kind == Number::Kind::integer) return std::to_string(number.integer);
  if (number.kind == Number::Kind::large_unsigned) return std::to_string(static_cast<std::uint64_t>(number.integer));
  if (std::isnan(number.real)) return "nan";
  char digits[32];
  const std::string text(digits, std::to_chars(digits, std::end(digits), number.real).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

Literal to_literal(const Attribute& attribute) {
  if (attribute.kind == Attribute::Kind::boolean) return {{}, {{Number::Kind::boolean, attribute.integer}}};
  if (attribute.kind == Attribute::Kind::integer) return {{}, {{Number::Kind::integer, attribute.integer}}};
  if (attribute.kind == Attribute::Kind::real) return {{}, {{Number::Kind::real, 0, attribute.real}}};
  Literal list;
  for (const std::int64_t value : attribute.integers) list.numbers.push_back({Number::Kind::integer, value});
  for (const double value : attribute.reals) list.numbers.push_back({Number::Kind::real, 0, value});
  list.shape = {static_cast<std::int64_t>(list.numbers.size())};
  return list;
}

std::string nested_text(const Literal& literal, std::string (*spell)(const Number&), std::size_t most) {
  std::string text;
  std::size_t next = 0;
  const auto append = [&](const auto& self, std::size_t axis) -> void {
    if (axis == literal.shape.size()) {
      text += spell(literal.numbers[next++]);
      return;
    }
    text += '[';
    for (std::int64_t i = 0; i < literal.shape[axis]; ++i) {
      if (i > 0) text += ", ";
      if (next >= most) {
        text += "...";
        break;
      }
      self(self, axis + 1);
    }
    text += ']';
  };
  append(append, 0);
  return text;
}

DType Literal::natural_dtype() const {
  DType dtype = numbers.empty() ? DType::int64 : DType::boolean;
  for (const Number& number : numbers) {
    if (number.kind == Number::Kind::real) return DType::float32;
    if (number.kind != Number::Kind::boolean) dtype = DType::int64;
  }
  return dtype;
}

Tensor Literal::to_tensor(DType dtype) const {
  Tensor tensor = Tensor::zeros(dtype, shape);
  auto* data = static_cast<char*>(tensor.mutable_data());
  for (std::size_t i = 0; i < numbers.size(); ++i) store(numbers[i], dtype, data + i * size_of(dtype));
  return tensor;
}

}  // namespace shapevm::bytecode
