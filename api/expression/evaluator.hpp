// Turns an expression into instructions, one at a time, so that each is chosen knowing its operands' dtypes and shapes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "api/expression/runner.hpp"
#include "api/expression/syntax.hpp"
#include "api/expression/value.hpp"

namespace shapevm::expression {

/// Where names have their values.
class Scope {
 public:
  virtual std::optional<Value> find(std::string_view name) const = 0;
  /// Throws why `name` has none.
  [[noreturn]] virtual void refuse_missing(std::string_view name) const = 0;

 protected:
  ~Scope() = default;
};

struct Arguments {
  Values positional;
  std::vector<std::pair<std::string, Value>> keywords;
};

/// Its methods are spread over the files of this folder by topic.
class Evaluator {
 public:
  Evaluator(Runner& runner, const Scope& scope) : runner_(runner), scope_(scope) {}

  // evaluator.cpp
  /// `results` is how many an operator such as `split` should give, if its operands leave that open.
  Value evaluate(const Node& node, std::size_t results = 1);
  /// With its `tensor` set: a list is stacked, and a name must have a value.
  Value as_tensor(Value value);
  /// Of a value that has one element.
  bool is_true(const Value& value);
  /// A literal is stored, and anything else is cast.
  Value converted(Value value, DType dtype);

  // indexing.cpp
  /// The whole of what `subscript` is a part of, with `value` in that part.
  Value with_part(const Node& subscript, Value value);

  // calls.cpp
  /// Runs `kernel OP(...)`, which fills the present values of `outs`.
  Value fill(const Node& kernel, const Values& outs);

 private:
  // evaluator.cpp
  Value evaluate_unlabelled(const Node& node, std::size_t results);
  Value stacked(const Values& items);
  Value member(const Node& node);
  Value unary(std::string_view sign, const Value& operand);
  std::optional<Value> binary_of_wholes(std::string_view sign, const Value& a, const Value& b);
  Value binary(std::string_view sign, Value a, Value b);
  Value chain(const Node& node);

  // calls.cpp
  Arguments arguments_of(const Node& call);
  Value call(const Node& node, std::size_t results);
  Value call_function(const bytecode::Function& function, Arguments arguments);
  /// `form` has the `op` and `target`.
  Value call_operator(const ops::Operator& op, Arguments arguments, bytecode::Instruction form, std::size_t results,
                      const Values& outs = {});
  /// A built-in operator.
  Value apply(std::string_view op, Values operands, std::vector<std::pair<std::string, Value>> keywords = {});
  Attribute attribute_of(const ops::AttributeSpec& spec, const Value& value);
  void match_dtypes(const ops::Operator& op, Values& operands, bool stays_literal);
  Value run(bytecode::Instruction instruction, const Values& operands, std::size_t results, const Values& outs = {});

  // functions.cpp
  /// One of NumPy's that is no operator. Nothing if there is none of that name.
  std::optional<Value> call_numpy(std::string_view name, const Arguments& arguments);

  // indexing.cpp
  struct Index;
  Value subscript(const Node& node);
  Value indexed(Value x, std::span<const Node> parts);
  std::vector<Index> indices_for(const Value& x, std::span<const Node> parts);
  Value sliced(Value x, const std::vector<Index>& indices);
  Value gathered(Value x, const std::vector<Index>& indices);

  Runner& runner_;
  const Scope& scope_;
};

/// Those that `call_numpy` knows.
std::vector<std::string> numpy_function_names();
/// Such as "clip(x, low, high)". Empty if there is none of that name.
std::string_view numpy_signature(std::string_view name);

}  // namespace shapevm::expression
