// What an expression gives, and NumPy's rules for the dtype in which two values meet.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bytecode/program.hpp"

namespace shapevm::expression {

/// None, if it has no tensor, word or items.
struct Value {
  Tensor tensor;
  /// Like a Python number, it takes the dtype of what it meets. Until then it is bool, int64, uint64 or float64.
  bool is_literal = false;
  std::string label;  ///< How it was written, for errors.
  /// Set for a name. An attribute may take it as text, so it need not name a tensor.
  std::optional<std::string> word;
  /// Of a list, or of an instruction that has several results.
  std::optional<std::vector<Value>> items;
  bool holds_results = false;
  /// A shape, or what is written in parentheses. It is joined, repeated and compared whole, as in Python.
  bool is_tuple = false;

  bool is_none() const { return !tensor && !word && !items; }
  std::int64_t rank() const { return std::ssize(tensor.shape()); }
};

using Values = std::vector<Value>;

[[noreturn]] void refuse(const std::string& message);

Value literal(const bytecode::Number& number);
Value truth(bool holds);
Value integer(std::int64_t number);
Value integers(std::span<const std::int64_t> numbers);
Value named(std::string word);
Value as_tuple(Value value);

/// np.promote_types.
DType promoted(DType a, DType b);
/// The dtype in which tensors meet. Where they are all literals, it is that of a literal.
DType common_dtype(std::span<const Value> values);
/// The dtype of a literal that meets nothing: bool, int64 or float32, as in a program.
DType natural_dtype(const Value& value);
/// Element by element, as a program stores a literal. Throws if an integer dtype cannot hold one.
Tensor stored_as(const Tensor& tensor, DType dtype);

}  // namespace shapevm::expression
