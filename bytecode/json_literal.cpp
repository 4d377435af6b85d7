#include "bytecode/json_literal.hpp"

#include <limits>

#include "bytecode/json.hpp"
#include "bytecode/number.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace shapevm::bytecode {
namespace {

using json::Kind;
using json::Value;

/// As the first list of each level has it.
std::vector<std::int64_t> shape_of(Value value) {
  std::vector<std::int64_t> shape;
  for (Value first = value; first.kind() == Kind::array; first = *first.elements()) {
    shape.push_back(static_cast<std::int64_t>(first.size()));
    if (first.size() == 0) break;
  }
  check_rank(value, shape.size());
  return shape;
}

template <typename Visit>
void for_each_element(Value value, Tensor::Shape shape, const Visit& visit) {
  if (shape.empty()) return visit(value);
  if (value.kind() != Kind::array || static_cast<std::int64_t>(value.size()) != shape[0]) {
    value.fail(cat({"the nested list is ragged: expected a list of length ", shape[0]}));
  }
  for (const Value element : value.elements()) for_each_element(element, shape.subspan(1), visit);
}

bool starts_with_text(Value value) {
  while (value.kind() == Kind::array && value.size() > 0) value = *value.elements();
  return value.kind() == Kind::string && !named_number(value.string());
}

}  // namespace

void check_rank(Value place, std::size_t rank) {
  if (rank > limits::rank) place.fail(ErrorCode::limit, cat({"rank ", rank, " is above the limit of ", limits::rank}));
}

std::optional<double> named_number(std::string_view text) {
  if (text == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (text == "inf") return std::numeric_limits<double>::infinity();
  if (text == "-inf") return -std::numeric_limits<double>::infinity();
  return std::nullopt;
}

Number read_number(Value value) {
  switch (value.kind()) {
    case Kind::boolean:
      return {Number::Kind::boolean, value.boolean() ? 1 : 0};
    case Kind::integer:
      return {Number::Kind::integer, value.integer()};
    case Kind::large_unsigned:
      return {Number::Kind::large_unsigned, static_cast<std::int64_t>(value.large_unsigned())};
    case Kind::string:
      if (const std::optional<double> real = named_number(value.string())) return {Number::Kind::real, 0, *real};
      value.fail(cat({R"(expected a number, "nan", "inf" or "-inf", not )", quote(value.string())}));
    default:
      return {Number::Kind::real, 0, value.real()};
  }
}

Literal read_literal(Value value) {
  Literal literal{shape_of(value)};
  for_each_element(value, literal.shape, [&](Value element) { literal.numbers.push_back(read_number(element)); });
  return literal;
}

Tensor read_elements(std::span<const Value> elements, DType dtype, Tensor::Shape shape) {
  if (dtype == DType::string) {
    std::vector<std::string_view> texts;
    for (const Value element : elements) texts.push_back(element.string());
    return Tensor::strings(shape, texts);
  }
  Tensor tensor = Tensor::zeros(dtype, shape);
  auto* next = static_cast<char*>(tensor.mutable_data());
  for (const Value element : elements) {
    const Number number = read_number(element);
    at(element, [&] { store(number, dtype, next); });
    next += size_of(dtype);
  }
  return tensor;
}

Tensor read_tensor(Value value, std::optional<DType> dtype) {
  if (!dtype) dtype = starts_with_text(value) ? DType::string : read_literal(value).natural_dtype();
  const std::vector<std::int64_t> shape = shape_of(value);
  std::vector<Value> elements;
  for_each_element(value, shape, [&](Value element) { elements.push_back(element); });
  return read_elements(elements, *dtype, shape);
}

Literal parse_literal(std::string_view text) {
  if (const std::optional<double> real = named_number(text)) return {{}, {{Number::Kind::real, 0, *real}}};
  return read_literal(json::Document(text, {}, ErrorCode::invalid_input).root());
}

}  // namespace shapevm::bytecode
