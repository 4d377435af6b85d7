#include "api/expression/value.hpp"

#include <algorithm>

#include "bytecode/number.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::expression {
namespace {

using bytecode::Number;

int kind_of(DType dtype) { return is_float(dtype) || is_tiny_float(dtype) ? 2 : dtype == DType::boolean ? 0 : 1; }

/// The narrowest that holds every value of the integer dtype `other` too, or else float64.
DType widened(std::initializer_list<DType> ladder, DType least, DType other) {
  for (const DType dtype : ladder) {
    if (size_of(dtype) > size_of(other) && size_of(dtype) >= size_of(least))
      return size_of(dtype) == size_of(least) ? least : dtype;
  }
  return DType::float64;
}

}  // namespace

void refuse(const std::string& message) { throw Error(ErrorCode::invalid_argument, message); }

Value literal(const Number& number) {
  constexpr DType dtypes[] = {DType::boolean, DType::int64, DType::uint64, DType::float64};
  const bytecode::Literal scalar{{}, {number}};
  return {scalar.to_tensor(dtypes[static_cast<int>(number.kind)]), true, bytecode::to_string(number)};
}

Value truth(bool holds) { return literal({Number::Kind::boolean, holds ? 1 : 0}); }

Value integer(std::int64_t number) { return literal({Number::Kind::integer, number}); }

Value integers(std::span<const std::int64_t> numbers) {
  const std::int64_t shape[] = {std::ssize(numbers)};
  return {Tensor::copy_of(DType::int64, shape, numbers.data()), true, cat({numbers})};
}

Value named(std::string word) { return {.label = word, .word = word}; }

Value as_tuple(Value value) {
  value.is_tuple = true;
  return value;
}

DType promoted(DType a, DType b) {
  if (a == b) return a;
  // Arithmetic does not take these, as the verifier will say.
  for (const DType dtype : {a, b}) {
    if (is_tiny(dtype) || dtype == DType::string) return dtype;
  }
  if (kind_of(a) < kind_of(b)) std::swap(a, b);
  if (b == DType::boolean) return a;
  if (kind_of(a) > kind_of(b)) return widened({DType::float16, DType::float32}, a, b);
  if (is_unsigned(a) == is_unsigned(b))
    return size_of(a) > size_of(b) ? a : size_of(b) > size_of(a) ? b : DType::float32;
  if (is_unsigned(a)) std::swap(a, b);
  return widened({DType::int16, DType::int32, DType::int64}, a, b);
}

DType common_dtype(std::span<const Value> values) {
  std::optional<DType> fixed;
  DType loose = DType::boolean;
  for (const Value& value : values) {
    const DType dtype = value.tensor.dtype();
    if (!value.is_literal) {
      fixed = promoted(fixed.value_or(dtype), dtype);
    } else if (kind_of(dtype) > kind_of(loose) || (dtype == DType::uint64 && !is_float(loose))) {
      loose = dtype;
    }
  }
  return fixed && kind_of(*fixed) >= kind_of(loose) ? *fixed : loose;
}

DType natural_dtype(const Value& value) {
  return value.is_literal && is_float(value.tensor.dtype()) ? DType::float32 : value.tensor.dtype();
}

Tensor stored_as(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (tensor.dtype() == DType::string || dtype == DType::string)
    refuse(cat({"cannot store ", tensor.dtype(), " as ", dtype}));
  Tensor result = Tensor::zeros(dtype, tensor.shape());
  auto* next = static_cast<char*>(result.mutable_data());
  for (std::int64_t i = 0, size = tensor.size(); i < size; ++i, next += size_of(dtype)) {
    bytecode::store(bytecode::load(tensor, static_cast<std::size_t>(i)), dtype, next);
  }
  return result;
}

}  // namespace shapevm::expression
