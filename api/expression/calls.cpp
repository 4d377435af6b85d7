// Calls: from Python's arguments to an instruction's operands and attributes, in the dtypes that NumPy would choose.
#include <algorithm>

#include "api/expression/evaluator.hpp"
#include "bytecode/number.hpp"
#include "compiler/verify/suggestions.hpp"
#include "core/text.hpp"

namespace shapevm::expression {
namespace {

using ops::OperandSpec;

bool has(const OperandSpec& spec, OperandSpec::Flags flag) { return (spec.flags & flag) != 0; }
bool allows(const OperandSpec& spec, DType dtype) { return (spec.dtypes & ops::only(dtype)) != 0; }
bool is_variadic(const ops::Operator& op) {
  return !op.operands.empty() && has(op.operands.back(), OperandSpec::variadic);
}

const OperandSpec& spec_at(const ops::Operator& op, std::size_t position) {
  return op.operands[std::min(position, op.operands.size() - 1)];
}

/// `concat([a, b], 1)` is `concat(a, b, axis=1)`. A list of numbers, such as a shape, is one operand.
void spread(const ops::Operator& op, Arguments& arguments) {
  Values& given = arguments.positional;
  if (op.name == "einsum" && !given.empty() && given[0].word &&
      (!given[0].tensor || given[0].tensor.dtype() == DType::string)) {
    arguments.keywords.emplace_back("equation", given[0]);
    given.erase(given.begin());
  }
  if (!is_variadic(op) || given.empty() || !given[0].items) return;
  const auto is_tensor = [](const Value& item) { return item.items || (item.tensor && item.rank() > 0); };
  const bool has_axis = given.size() == 2 && given[1].tensor && given[1].rank() == 0 && op.name == "concat";
  if ((given.size() > 1 && !has_axis) || std::ranges::none_of(*given[0].items, is_tensor)) return;
  if (has_axis) arguments.keywords.emplace_back("axis", given[1]);
  given = Values(*given[0].items);
}

/// The dtype that NumPy computes in, where the operator does not take `dtype`: `sqrt(2)`, `reduce_sum(x > 0)`.
DType accepted(const OperandSpec& spec, DType dtype) {
  if (allows(spec, dtype) || is_float(dtype)) return dtype;
  if (dtype == DType::boolean && allows(spec, DType::int64)) return DType::int64;
  const DType real = promoted(dtype, DType::float16);
  return allows(spec, real) ? real : dtype;
}

std::size_t result_count(const ops::Operator& op, const Values& operands, std::size_t wanted) {
  if (op.output_count == ops::Operator::one_per_operand) return operands.size();
  if (op.output_count >= 0) return static_cast<std::size_t>(op.output_count);
  const bool has_sizes =
      op.name == "split" && operands.size() > 1 && operands[1].tensor && !operands[1].tensor.is_sequence();
  return has_sizes ? static_cast<std::size_t>(operands[1].tensor.size()) : wanted;
}

}  // namespace

Arguments Evaluator::arguments_of(const Node& call) {
  Arguments arguments;
  for (const Node& child : call.children) {
    if (child.kind != Node::Kind::keyword) {
      arguments.positional.push_back(evaluate(child));
    } else if (std::ranges::count(arguments.keywords, child.word, &std::pair<std::string, Value>::first) > 0) {
      refuse(cat({quote(child.word), " is given twice"}));
    } else {
      arguments.keywords.emplace_back(child.word, evaluate(child.children[0]));
    }
  }
  return arguments;
}

Value Evaluator::call(const Node& node, std::size_t results) {
  const std::string& name = node.target.empty() ? node.word : node.target;
  Arguments arguments = arguments_of(node);
  const std::size_t count = arguments.positional.size();
  const bool is_call = !node.target.empty() && node.word == "call";
  const ops::Operator* op = is_call ? nullptr : runner_.find_operator(name);
  // Python's own `min` and `max` take one tensor, or any number of them.
  const bool is_extreme = op != nullptr && node.kind == Node::Kind::call && (name == "min" || name == "max");
  if (is_extreme && count > 2) {
    Value result = arguments.positional[0];
    for (std::size_t i = 1; i < count; ++i) result = apply(name, {result, arguments.positional[i]});
    return result;
  }
  const auto holds_floats = [&](std::size_t i) { return is_float(as_tensor(arguments.positional[i]).tensor.dtype()); };
  // The operator would cut the power of an integer to an integer.
  const bool is_real_power = name == "pow" && count == 2 && !holds_floats(0) && holds_floats(1);
  const bool prefers_numpy = node.kind == Node::Kind::function || (is_extreme && count == 1) || is_real_power;
  const bytecode::Function* function = op == nullptr ? runner_.find_function(name) : nullptr;
  if (node.target.empty() && (prefers_numpy || (op == nullptr && function == nullptr))) {
    if (std::optional<Value> result = call_numpy(name, arguments)) return *result;
  }
  if (op != nullptr) {
    if (node.word == "kernel") refuse("'kernel' fills a register: write NAME = kernel ...");
    return call_operator(*op, std::move(arguments), {.op = node.word, .target = node.target}, results);
  }
  if (function != nullptr) return call_function(*function, std::move(arguments));
  if (const std::optional<DType> dtype = dtype_named(name); dtype && count == 1) {
    return apply("cast", arguments.positional, {{"dtype", named(name)}});
  }
  std::vector<std::string> known = runner_.callable_names();
  for (const ops::Operator& each : ops::builtin_operators()) known.push_back(each.name);
  for (std::string& each : numpy_function_names()) known.push_back(std::move(each));
  throw Error(ErrorCode::invalid_program, cat({"unknown ", is_call ? "function " : "operator ", quote(name),
                                               compiler::operator_suggestion(name, known)}));
}

Value Evaluator::fill(const Node& kernel, const Values& outs) {
  const ops::Operator* op = runner_.find_operator(kernel.target);
  if (op == nullptr) refuse(cat({"unknown operator ", quote(kernel.target)}));
  return call_operator(*op, arguments_of(kernel), {.op = kernel.word, .target = kernel.target}, outs.size(), outs);
}

Value Evaluator::call_function(const bytecode::Function& function, Arguments arguments) {
  Values& operands = arguments.positional;
  for (auto& [name, value] : arguments.keywords) {
    const auto input = std::ranges::find(function.inputs, name, &bytecode::Input::name);
    if (input == function.inputs.end()) refuse(cat({quote(function.name), " has no input ", quote(name)}));
    const auto position = static_cast<std::size_t>(input - function.inputs.begin());
    operands.resize(std::max(operands.size(), position + 1));
    operands[position] = std::move(value);
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].is_none()) continue;
    operands[i] = as_tensor(operands[i]);
    if (operands[i].is_literal && i < function.inputs.size())
      operands[i] = converted(operands[i], function.inputs[i].dtype);
  }
  return run({.op = "call", .target = function.name}, operands, function.outputs.size());
}

Value Evaluator::apply(std::string_view op, Values operands, std::vector<std::pair<std::string, Value>> keywords) {
  return call_operator(*ops::find_operator(op), {std::move(operands), std::move(keywords)}, {std::string(op)}, 1);
}

Value Evaluator::call_operator(const ops::Operator& op, Arguments arguments, bytecode::Instruction form,
                               std::size_t results, const Values& outs) {
  spread(op, arguments);
  Values& operands = arguments.positional;
  // What follows the operands is the attributes, in their order: `softmax(x, 0)`.
  if (!is_variadic(op) && operands.size() > op.operands.size()) {
    if (operands.size() > op.operands.size() + op.attributes.size()) {
      ops::check_counts(op, std::vector<bool>(operands.size(), true), 1);
    }
    for (std::size_t i = op.operands.size(); i < operands.size(); ++i) {
      arguments.keywords.emplace_back(op.attributes[i - op.operands.size()].name, operands[i]);
    }
    operands.resize(op.operands.size());
  }
  for (auto& [written, value] : arguments.keywords) {
    const bool is_own = std::ranges::count(op.attributes, written, &ops::AttributeSpec::name) > 0 ||
                        std::ranges::count(op.operands, written, &OperandSpec::name) > 0;
    const std::string other = is_own ? "" : compiler::own_name_for(op, written);
    const std::string& name = other.empty() ? written : other;
    const auto spec = std::ranges::find(op.attributes, name, &ops::AttributeSpec::name);
    const auto position =
        static_cast<std::size_t>(std::ranges::find(op.operands, name, &OperandSpec::name) - op.operands.begin());
    const bool is_operand = spec == op.attributes.end() && position < op.operands.size();
    if (is_operand ? position < operands.size() : form.attrs[name].present())
      refuse(cat({quote(name), " is given twice"}));
    if (is_operand) continue;
    // The verifier refuses a name that the operator does not have, and suggests one.
    form.attrs.entries.emplace_back(name, spec == op.attributes.end() ? Attribute(0) : attribute_of(*spec, value));
    written.clear();
  }
  for (auto& [written, value] : arguments.keywords) {
    if (written.empty()) continue;
    auto spec = std::ranges::find(op.operands, written, &OperandSpec::name);
    if (spec == op.operands.end())
      spec = std::ranges::find(op.operands, compiler::own_name_for(op, written), &OperandSpec::name);
    operands.resize(std::max<std::size_t>(operands.size(), spec - op.operands.begin() + 1));
    operands[spec - op.operands.begin()] = std::move(value);
  }

  bool stays_literal = !op.is_custom && op.direct == nullptr && !form.attrs["dtype"].present();
  for (Value& operand : operands) {
    if (operand.is_none()) continue;
    operand = as_tensor(std::move(operand));
    stays_literal = stays_literal && operand.is_literal;
  }
  match_dtypes(op, operands, stays_literal || op.name == "cast");
  Value result = run(std::move(form), operands, result_count(op, operands, results), outs);
  for (Value& each : result.items ? std::span(*result.items) : std::span(&result, 1)) {
    const DType dtype = each.tensor.dtype();
    each.is_literal = stays_literal && (dtype == DType::boolean || dtype == DType::int64 || dtype == DType::float64);
  }
  return result;
}

Attribute Evaluator::attribute_of(const ops::AttributeSpec& spec, const Value& given) {
  using Kind = Attribute::Kind;
  if (given.is_none()) return {};
  if (spec.name == "dtype" && (given.word == "int" || given.word == "float")) return *given.word + "64";
  if (spec.kind == Kind::text && given.word) return *given.word;
  const Value value = as_tensor(given);
  if (value.tensor.is_sequence() || value.rank() > 1)
    refuse(cat({"attribute ", quote(spec.name), " cannot be ", quote(value.label)}));
  const DType dtype = value.tensor.dtype();
  const bool is_list = value.rank() == 1 || spec.kind == Kind::integers || spec.kind == Kind::reals;
  const Tensor wide = stored_as(value.tensor, is_float(dtype) ? DType::float64 : DType::int64);
  std::vector<std::int64_t> whole;
  std::vector<double> reals;
  for (std::size_t i = 0; i < static_cast<std::size_t>(wide.size()); ++i) {
    const bytecode::Number number = bytecode::load(wide, i);
    whole.push_back(number.integer);
    reals.push_back(number.real);
  }
  if (is_list) return is_float(dtype) ? Attribute(std::move(reals)) : Attribute(std::move(whole));
  return is_float(dtype)           ? Attribute(reals[0])
         : dtype == DType::boolean ? Attribute(whole[0] != 0)
                                   : Attribute(whole[0]);
}

/// Literals keep their full precision if the result `stays_literal`.
void Evaluator::match_dtypes(const ops::Operator& op, Values& operands, bool stays_literal) {
  if (op.operands.empty()) return;
  Values shared;
  const OperandSpec* shared_spec = nullptr;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].tensor || has(spec_at(op, i), OperandSpec::independent)) continue;
    shared.push_back(operands[i]);
    shared_spec = &spec_at(op, i);
  }
  const bool are_literals = std::ranges::all_of(shared, &Value::is_literal);
  DType common = common_dtype(shared);
  if (shared_spec != nullptr) common = accepted(*shared_spec, common);
  if (are_literals && is_float(common))
    common = stays_literal && allows(*shared_spec, DType::float64) ? DType::float64 : DType::float32;

  std::vector<std::optional<ops::RegisterType>> types(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].tensor || has(spec_at(op, i), OperandSpec::independent)) continue;
    operands[i] = converted(operands[i], common);
    types[i] = {common};
  }
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].tensor || types[i]) continue;
    if (spec_at(op, i).dtypes == ops::bools) {
      operands[i] = converted(operands[i], DType::boolean);
    } else if (operands[i].is_literal) {
      const DType natural = stays_literal ? operands[i].tensor.dtype() : natural_dtype(operands[i]);
      operands[i] = converted(operands[i], ops::literal_dtype(op, types, i, natural));
    }
  }
}

Value Evaluator::run(bytecode::Instruction instruction, const Values& operands, std::size_t results,
                     const Values& outs) {
  // Operands are named as they were written, which is how an error shows them.
  std::vector<NamedTensor> inputs;
  const auto add_input = [&](const Value& value) {
    std::string name = value.label.empty() ? "value" : value.label;
    if (std::ranges::count(inputs, name, &NamedTensor::name) > 0) name = cat({name, " #", inputs.size()});
    return inputs.emplace_back(NamedTensor{std::move(name), value.tensor}).name;
  };
  for (const Value& operand : operands) {
    instruction.args.push_back(operand.tensor ? bytecode::Operand{bytecode::Operand::Kind::name, add_input(operand)}
                                              : bytecode::Operand());
  }
  for (const Value& out : outs) instruction.outs.push_back(add_input(out));
  while (instruction.outs.size() < results) instruction.outs.push_back(cat({"(result ", instruction.outs.size(), ")"}));
  const std::vector<Tensor> tensors = runner_.run(instruction, inputs);
  if (tensors.size() == 1) return {tensors[0]};
  Value all{.items = Values(), .holds_results = true};
  for (const Tensor& tensor : tensors) all.items->push_back({tensor});
  return all;
}

}  // namespace shapevm::expression
