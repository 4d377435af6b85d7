// An operator's signature and definition, and the registry of all operators.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bytecode/attributes.hpp"
#include "ops/definition/builder.hpp"

namespace shapevm::ops {

/// A set of dtypes, one bit each.
using DTypes = std::uint32_t;

constexpr DTypes only(DType dtype) { return static_cast<DTypes>(1U << static_cast<unsigned>(dtype)); }
constexpr DTypes dtypes_where(bool (*has_trait)(DType) noexcept) {
  DTypes dtypes = 0;
  for (int i = 0; i < dtype_count; ++i) dtypes |= has_trait(static_cast<DType>(i)) ? only(static_cast<DType>(i)) : 0;
  return dtypes;
}
inline constexpr DTypes bools = only(DType::boolean);
inline constexpr DTypes integers = dtypes_where(is_integer);
inline constexpr DTypes floats = dtypes_where(is_float);
inline constexpr DTypes numbers = integers | floats;
/// Any that arithmetic takes.
inline constexpr DTypes any_dtype = bools | numbers;
inline constexpr DTypes tiny_dtypes = dtypes_where(is_tiny);
/// For an operand whose elements are only moved.
inline constexpr DTypes stored_dtypes = any_dtype | tiny_dtypes | only(DType::string);

struct OperandSpec {
  enum Flags : std::uint8_t {
    /// Has a dtype of its own. All other operands of an instruction share one.
    independent = 1,
    optional = 2,
    /// The last operand, one or more times.
    variadic = 4,
    sequence = 8,
    /// May be of any ValueKind, which `Operator::result_type` then checks.
    any_kind = 16,
  };

  std::string name;
  DTypes dtypes = any_dtype;
  unsigned flags = 0;
};

struct AttributeSpec {
  std::string name;
  Attribute::Kind kind = Attribute::Kind::integer;
  Attribute fallback = {};
  bool required = false;
  std::vector<std::string> choices = {};  ///< For text.
};

/// What a register holds, apart from its shape.
struct RegisterType {
  DType dtype = DType::float32;
  ValueKind kind = ValueKind::tensor;

  /// Regions work on tensors alone.
  bool is_tensor() const { return kind == ValueKind::tensor; }
  friend bool operator==(const RegisterType&, const RegisterType&) = default;
};

/// One use of an operator.
struct Call {
  Values args;  ///< One per OperandSpec at least, null where omitted.
  const Attributes& attrs;
  std::size_t output_count = 1;
};

struct Sketch;
struct SketchCall;

struct Operator {
  static constexpr int one_per_operand = -1;
  static constexpr int any_count = -2;

  using OperandTypes = std::span<const std::optional<RegisterType>>;

  std::string name;
  std::vector<OperandSpec> operands;
  std::vector<AttributeSpec> attributes = {};
  /// Checks the operands and builds the results.
  std::function<Values(Builder&, const Call&)> define = {};
  /// The type of one result. If unset, a tensor of the shared dtype. May throw ErrorCode::invalid_program.
  std::function<RegisterType(OperandTypes, const Attributes&, std::size_t output)> result_type = {};
  int output_count = 1;
  /// For sizes that need floats or a scan of the data: builds one int64 tensor. That runs as an instruction of its
  /// own, and `define` gets the tensor as an extra, last argument.
  std::function<Value(Builder&, const Call&)> measure = {};
  /// In place of `define`, for operators on sequences: runs in the VM on the registers themselves, and throws Error.
  /// It may take over an argument that nothing else refers to, once it can no longer fail.
  Tensor (*direct)(std::span<Tensor> args, const Attributes&) = nullptr;
  /// A host's operator, which is never run at load.
  bool is_custom = false;
  /// Draws from the VM's stream of random numbers.
  bool is_random = false;
  /// What inference can tell of the one result where `define` cannot run: of a sequence, or with unknown ranks or axes.
  Sketch (*sketch)(const SketchCall&) = nullptr;

  /// Whether equal operands give equal results, so that uses may be merged or moved.
  bool is_pure() const { return !is_custom && !is_random; }
};

/// Every built-in operator, sorted by name.
std::span<const Operator> builtin_operators();
/// Null if there is none.
const Operator* find_operator(std::string_view name);

// The signature checks throw ErrorCode::invalid_program with no location.

/// Checks how many operands and outputs an instruction has. `given[i]` is false for an omitted operand.
void check_counts(const Operator& op, const std::vector<bool>& given, std::size_t output_count);
/// `given` checked against the specs, converted to their kinds, and completed with the fallbacks.
Attributes complete_attributes(const Operator& op, const Attributes& given);
/// The dtype for a literal at `position`, given the types of the operands that are registers.
DType literal_dtype(const Operator& op, Operator::OperandTypes types, std::size_t position, DType natural);
/// Checks the operands' types and gives those of the results.
std::vector<RegisterType> result_types(const Operator& op, Operator::OperandTypes types, const Attributes& attrs,
                                       std::size_t output_count);

}  // namespace shapevm::ops
