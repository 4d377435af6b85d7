// The function being written: typed registers, constants and instructions. Registers get their names last, so that
// a model's own names go to its own values whatever the importer adds.
//
// What a model computes in 16-bit floats is held in float32, so that nothing overflows or rounds between nodes.
// Converters see the model's dtypes all the same. Weights and inputs stay narrow until an instruction computes on them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bytecode/program.hpp"
#include "ops/definition/operator.hpp"

namespace shapevm::onnx {

class Body;

constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

/// A register or a constant. The default is an omitted operand.
struct Value {
  Body* code = nullptr;
  std::size_t id = 0;
  /// The 16-bit float that the model takes this float32 register for, or the tiny integer for one of bytes.
  std::optional<DType> stands_for = {};

  explicit operator bool() const { return code != nullptr; }
  /// As the model sees it.
  ops::RegisterType type() const;
  DType dtype() const { return type().dtype; }
  /// The register, with the dtype that it really has.
  Value held() const { return {code, id}; }
  /// Nothing unless it is a constant. The data may be unaligned.
  Tensor constant() const;
  friend bool operator==(const Value&, const Value&) = default;
};

using Values = std::vector<Value>;
using Integers = std::vector<std::int64_t>;

/// An operand: a value, or a literal that takes the dtype of its position. It borrows a list, so it serves one call.
struct Argument {
  enum class Kind : std::uint8_t { value, integer, real, list };

  // Converters make thousands of these, and a call is shorter than the stores.
  [[gnu::noinline]] Argument(Value value) : value(value) {}
  [[gnu::noinline]] Argument(int number) : kind(Kind::integer), integer(number) {}
  [[gnu::noinline]] Argument(std::int64_t number) : kind(Kind::integer), integer(number) {}
  [[gnu::noinline]] Argument(double number) : kind(Kind::real), real(number) {}
  [[gnu::noinline]] Argument(const Integers& numbers) : kind(Kind::list), list(&numbers) {}

  Kind kind = Kind::value;
  Value value;
  std::int64_t integer = 0;
  double real = 0;
  const Integers* list = nullptr;
};

class Body {
 public:
  /// Where two values want one name, the lower claim gets it. A graph's values claim 1 more than its depth.
  static constexpr int interface_claim = 0;
  static constexpr int no_claim = 1 << 20;
  /// An Origin is copied into every instruction and temporary, so its longer names are left out.
  static constexpr std::size_t longest_name = 1000;

  /// What the instructions written from now on come from.
  struct Origin {
    std::string node;       ///< Becomes their `name`.
    std::string_view stem;  ///< Begins the names of their temporaries.
  };
  Origin origin;

  Value add_register(ops::RegisterType type);
  Value add_constant(Tensor tensor);
  Value scalar(double number, DType dtype);
  /// Does nothing to a value that has a name with as good a claim.
  void name(Value value, std::string_view name, int claim);
  /// `input.name` names the register. `fallback` is its default, if any.
  Value add_input(bytecode::Input input, Value fallback);
  void add_output(Value value, std::string_view name);

  /// Checks the instruction against the operator's signature. `into` holds existing registers to write, if any.
  Values emit(const ops::Operator& op, std::span<const Argument> args, Attributes attrs, std::size_t output_count,
              Values into = {});
  /// The same with no widening: the operator gets each register as it is held, and the results have its own dtypes.
  Values emit_as_held(const ops::Operator& op, std::span<const Argument> args, Attributes attrs,
                      std::size_t output_count, Values into = {});
  /// A 16-bit float tensor as a float32 register that stands for it, and tiny integers as bytes. Anything else as it
  /// is.
  Value widened(Value value);
  void move(Value to, Value from);
  /// A new register that holds `value`.
  Value copy(Value value);
  /// A label's name that no other has.
  std::string new_label(std::string_view role);
  void place(const std::string& label);
  void jump(const std::string& label);
  void branch(Value condition, const std::string& then, const std::string& otherwise);

  std::size_t position() const { return lines_.size(); }
  /// Moves the instructions from `first` on to `destination`, which is earlier.
  void move_up(std::size_t first, std::size_t destination);
  /// Some instructions as a function of their own, without their labels and branches.
  struct Excerpt {
    bytecode::Function function;
    Values inputs;  ///< What each input of the function stands for.
  };
  /// Nothing once the excerpts together pass the instruction limit.
  std::optional<Excerpt> excerpt(std::size_t first, std::size_t last, const Values& outputs);

  bytecode::Program finish() &&;

 private:
  friend struct Value;

  struct Register {
    ops::RegisterType type;
    Tensor constant;
    std::string name;
    int claim = no_claim;
    bool is_used = false;
  };
  struct Line {
    bytecode::Instruction instruction;
    Values args, outs;  ///< A literal's place in `args` is empty.
  };
  struct Input {
    bytecode::Input declared;
    Value value, fallback;
  };

  using Types = std::vector<std::optional<ops::RegisterType>>;

  /// Those of the operands, with the literals' settled. Checks how many there are.
  static Types operand_types(const ops::Operator& op, std::span<const Argument> args, std::size_t output_count);
  Value scalar_as_held(double number, DType dtype);
  void append(bytecode::Instruction instruction, Values args, Values outs);
  void settle_names();

  std::vector<Register> registers_;
  std::vector<Line> lines_;
  std::vector<Input> inputs_;
  Values outputs_;
  std::map<std::string, Value> scalars_;
  std::size_t labels_ = 0;
  std::size_t excerpted_ = 0;
};

}  // namespace shapevm::onnx
