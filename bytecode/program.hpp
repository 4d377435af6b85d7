// A program as its file holds it: plain data with names, not yet verified.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bytecode/attributes.hpp"
#include "shapevm/tensor.hpp"

namespace shapevm::bytecode {

inline constexpr int format_version = 1;

/// One number of a literal, as written.
struct Number {
  enum class Kind : std::uint8_t { boolean, integer, large_unsigned, real };
  Kind kind = Kind::integer;
  std::int64_t integer = 0;  ///< For `large_unsigned`, the bits of a uint64 above the range of int64.
  double real = 0;
};

/// A number or nested list whose dtype depends on where it is used.
struct Literal {
  std::vector<std::int64_t> shape;
  std::vector<Number> numbers;

  /// bool, int64 or float32: the dtype where the position calls for none.
  DType natural_dtype() const;
  /// Throws ErrorCode::invalid_program if `dtype` cannot hold a number.
  Tensor to_tensor(DType dtype) const;
};

struct Operand {
  enum class Kind : std::uint8_t { omitted, name, literal, size, sizes };
  Kind kind = Kind::omitted;
  std::string name;  ///< A register or a constant.
  Literal literal;
  /// Dimension expressions: one for `size`, an int64 scalar, and any number for `sizes`, an int64 vector.
  std::vector<std::string> dims;

  bool has_dims() const { return kind == Kind::size || kind == Kind::sizes; }
};

struct Instruction {
  /// An operator, or one of: jump, branch, move, call, return, shape_func, alloc, kernel. Empty for a label.
  std::string op;
  std::vector<Operand> args;
  std::vector<std::string> outs;
  Attributes attrs;
  /// The key that the instruction's kind calls for: `label`, `to`, `then`, `function` or `of`.
  std::string target;
  std::string otherwise;       ///< The `else` of a branch.
  std::optional<DType> dtype;  ///< Of `alloc`.
  std::string name;
  std::string comment;
  std::uint32_t line = 0;  ///< In the JSON file, or 0.
};

/// Free if it has neither a size nor a symbol.
struct Dimension {
  std::optional<std::int64_t> size;
  std::string symbol;
  bool is_hint = false;        ///< The symbol usually holds, and a run where it does not is still valid.
  bool is_expression = false;  ///< Set by the verifier: `symbol` is an expression over the inputs' other symbols.
};

struct Input {
  std::string name;
  DType dtype = DType::float32;
  std::optional<std::vector<Dimension>> shape;
  ValueKind kind = ValueKind::tensor;
  std::string default_constant;

  bool is_tensor() const { return kind == ValueKind::tensor; }
};

/// The shape that a model's author wrote for an output. It is only ever shown.
struct DeclaredShape {
  std::string output;
  std::vector<Dimension> shape;
};

struct Function {
  std::string name;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> requirements;
  std::vector<Instruction> code;
  std::string comment;
  std::vector<DeclaredShape> declared_shapes;
};

struct Constant {
  std::string name;
  Tensor value;  ///< Its data may be unaligned, where it lies in a mapped file.
};

/// Keys and their values, with no key twice.
using Metadata = std::vector<std::pair<std::string, std::string>>;

struct Program {
  std::vector<Constant> constants;
  std::vector<Function> functions;
  std::string comment;
  Metadata metadata;    ///< The model's own.
  Metadata provenance;  ///< What an imported file says of its making, such as "producer_name".
};

/// Such as "y = where(cond, x, other)".
std::string to_string(const Instruction& instruction);

}  // namespace shapevm::bytecode
