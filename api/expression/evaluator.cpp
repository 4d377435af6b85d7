// Names, lists, members and the operators that have signs.
#include "api/expression/evaluator.hpp"

#include <algorithm>
#include <cstring>

#include "bytecode/number.hpp"
#include "core/object.hpp"
#include "core/text.hpp"

namespace shapevm::expression {
namespace {

using Kind = Node::Kind;

constexpr std::pair<std::string_view, std::string_view> signs[] = {
    {"+", "add"},         {"-", "sub"},          {"*", "mul"},           {"/", "div"},        {"%", "mod"},
    {"**", "pow"},        {"@", "matmul"},       {"&", "bitwise_and"},   {"|", "bitwise_or"}, {"^", "bitwise_xor"},
    {"<<", "shift_left"}, {">>", "shift_right"}, {"==", "equal"},        {"!=", "not_equal"}, {"<", "less"},
    {">", "greater"},     {"<=", "less_equal"},  {">=", "greater_equal"}};

}  // namespace

Value Evaluator::evaluate(const Node& node, std::size_t results) {
  Value value = evaluate_unlabelled(node, results);
  value.label = node.text;
  return value;
}

Value Evaluator::evaluate_unlabelled(const Node& node, std::size_t results) {
  switch (node.kind) {
    case Kind::number:
      return literal(node.number);
    case Kind::name: {
      Value value = scope_.find(node.word).value_or(named(node.word));
      if (value.tensor) value.word = value.word.value_or(node.word);
      return value;
    }
    case Kind::text: {
      const std::string_view text = node.word;
      return {.tensor = Tensor::strings(Tensor::Shape(), {&text, 1}), .word = node.word};
    }
    case Kind::none:
      return {};
    case Kind::list:
    case Kind::tuple: {
      Value list{.items = Values(), .is_tuple = node.kind == Kind::tuple};
      for (const Node& child : node.children) list.items->push_back(evaluate(child));
      return list;
    }
    case Kind::call:
    case Kind::function:
      return call(node, results);
    case Kind::member:
      return member(node);
    case Kind::subscript:
      return subscript(node);
    case Kind::unary:
      return unary(node.word, evaluate(node.children[0]));
    case Kind::binary: {
      Value left = evaluate(node.children[0]);
      if (node.word != "and" && node.word != "or")
        return binary(node.word, std::move(left), evaluate(node.children[1]));
      return is_true(left) == (node.word == "or") ? left : evaluate(node.children[1]);
    }
    case Kind::chain:
      return chain(node);
    default:
      refuse(cat({quote(node.text), " has no value here"}));
  }
}

Value Evaluator::as_tensor(Value value) {
  if (value.tensor) return value;
  if (value.word) scope_.refuse_missing(*value.word);
  if (!value.items) refuse("None has no value here");
  if (value.holds_results) {
    refuse(
        cat({quote(value.label), " has ", value.items->size(), " results: choose one with a subscript such as [0]"}));
  }
  Value whole = stacked(*value.items);
  whole.label = std::move(value.label);
  whole.is_tuple = value.is_tuple;
  return whole;
}

Value Evaluator::stacked(const Values& given) {
  if (given.empty()) return integers({});
  Values items;
  for (const Value& item : given) {
    const Value& added = items.emplace_back(as_tensor(item));
    if (added.tensor.is_sequence()) refuse("a list cannot hold a sequence");
    if (!std::ranges::equal(added.tensor.shape(), items[0].tensor.shape())) {
      refuse(cat({"the list is ragged: it holds the shapes ", items[0].tensor.shape(), " and ", added.tensor.shape()}));
    }
  }
  const DType dtype = common_dtype(items);
  if (!std::ranges::all_of(items, &Value::is_literal)) {
    for (Value& item : items) item = apply("expand_dims", {converted(item, dtype), integer(0)});
    return apply("concat", std::move(items));
  }
  // It is a literal, like those that a program holds.
  std::vector<std::int64_t> shape = {std::ssize(items)};
  shape.insert(shape.end(), items[0].tensor.shape().begin(), items[0].tensor.shape().end());
  Tensor whole = Tensor::zeros(dtype, shape);
  auto* next = static_cast<char*>(whole.mutable_data());
  for (const Value& item : items) {
    const Tensor part = stored_as(item.tensor, dtype);
    next = std::copy_n(static_cast<const char*>(part.data()), part.bytes(), next);
  }
  return {whole, true};
}

bool Evaluator::is_true(const Value& given) {
  const Value value = as_tensor(given);
  if (value.tensor.is_sequence() || value.tensor.size() != 1) {
    refuse(cat({quote(value.label),
                " is neither true nor false, since it is not one element: use any(...), all(...), & or |"}));
  }
  const bytecode::Number number = bytecode::load(converted(value, DType::boolean).tensor, 0);
  return number.integer != 0;
}

Value Evaluator::converted(Value value, DType dtype) {
  value = as_tensor(std::move(value));
  if (value.tensor.dtype() == dtype || value.tensor.is_sequence()) return {value.tensor, false, value.label};
  if (value.is_literal && dtype != DType::boolean) return {stored_as(value.tensor, dtype), false, value.label};
  Value result = apply("cast", {value}, {{"dtype", named(std::string(name_of(dtype)))}});
  result.label = std::move(value.label);
  return result;
}

Value Evaluator::member(const Node& node) {
  const Value x = as_tensor(evaluate(node.children[0]));
  if (node.word == "dtype") return named(std::string(name_of(natural_dtype(x))));
  if (x.tensor.is_sequence()) refuse(cat({quote(x.label), " is a sequence: take an item, or its len(...)"}));
  if (node.word == "shape") return as_tuple(integers(x.tensor.shape()));
  if (node.word == "ndim") return integer(x.rank());
  if (node.word == "size") return integer(x.tensor.size());
  if (node.word == "T") return apply("transpose", {x});
  if (node.word == "mT") return apply("move_axis", {x}, {{"source", integer(-1)}, {"destination", integer(-2)}});
  refuse(cat({"a tensor has no ", quote(node.word),
              ": it has shape, ndim, size, dtype, T and mT, and methods such as sum()"}));
}

Value Evaluator::unary(std::string_view sign, const Value& operand) {
  if (sign == "not") return truth(!is_true(operand));
  if (sign == "+") return as_tensor(operand);
  return apply(sign == "-" ? "neg" : "bitwise_not", {operand});
}

/// What Python does with tuples and dtypes, where that is not elementwise.
std::optional<Value> Evaluator::binary_of_wholes(std::string_view sign, const Value& a, const Value& b) {
  const bool compares = sign == "==" || sign == "!=";
  if (compares && a.word && b.word && (!a.tensor || !b.tensor) && dtype_named(*a.word) && dtype_named(*b.word)) {
    return truth((a.word == b.word) == (sign == "=="));
  }
  if (!a.is_tuple && !b.is_tuple) return std::nullopt;
  const Value& other = a.is_tuple ? b : a;
  if (other.is_tuple || other.items) {
    if (sign == "+") return as_tuple(apply("concat", {a, b}));
    if (compares) return truth(is_true(*call_numpy("array_equal", {{a, b}})) == (sign == "=="));
  }
  if (sign != "*" || !other.is_literal || other.rank() != 0) return std::nullopt;
  return as_tuple(apply("tile", {a.is_tuple ? a : b, other}));
}

Value Evaluator::binary(std::string_view sign, Value a, Value b) {
  if (std::optional<Value> result = binary_of_wholes(sign, a, b)) return *result;
  Values operands = {as_tensor(std::move(a)), as_tensor(std::move(b))};
  if (sign == "//") return *call_numpy("floor_divide", {operands});
  const bool is_literal = operands[0].is_literal && operands[1].is_literal;
  std::string_view op = std::ranges::find(signs, sign, &std::pair<std::string_view, std::string_view>::first)->second;
  DType dtype = common_dtype(operands);
  if (dtype == DType::boolean && !is_literal && (sign == "+" || sign == "*")) op = sign == "+" ? "or" : "and";
  const bool is_inverse =
      sign == "**" && is_literal && operands[1].rank() == 0 && is_true(binary("<", operands[1], integer(0)));
  if ((sign == "/" || is_inverse) && !is_float(dtype)) dtype = DType::float64;
  // A Python integer can be compared with any other, though their dtype cannot hold it.
  const bool compares = op.starts_with("less") || op.starts_with("greater") || op.ends_with("equal");
  if (compares && is_integer(dtype) && size_of(dtype) < 8 && operands[0].is_literal != operands[1].is_literal)
    dtype = DType::int64;
  for (Value& operand : operands) {
    operand = converted(std::move(operand), dtype);
    operand.is_literal = is_literal;
  }
  const Value result = apply(op, std::move(operands));
  return dtype == DType::boolean && sign == "@" ? converted(result, dtype) : result;
}

Value Evaluator::chain(const Node& node) {
  Value left = evaluate(node.children[0]);
  Value result;
  for (const Node& link : std::span(node.children).subspan(1)) {
    Value right = evaluate(link.children[0]);
    const Value holds = binary(link.word, std::move(left), right);
    result = result.tensor ? apply("and", {result, holds}) : holds;
    left = std::move(right);
  }
  return result;
}

}  // namespace shapevm::expression
