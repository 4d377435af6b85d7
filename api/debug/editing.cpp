// Evaluating expressions in a stopped run, and changing its registers and constants.
#include <algorithm>

#include "api/debug/state.hpp"
#include "bytecode/json.hpp"
#include "core/text.hpp"
#include "shape/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

using expression::Evaluator;
using expression::Node;
using expression::refuse;
using expression::Value;
using expression::Values;

/// A condition has read a name that has no value here.
struct Unset {};

Values results_of(Value value) { return value.holds_results ? std::move(*value.items) : Values{std::move(value)}; }

std::string result_name(std::size_t index, std::size_t count) { return count == 1 ? "result" : cat({"result", index}); }

/// What to store. It has the dtype of `old`, if there is one and only precision or width would differ.
Tensor settled(Evaluator& evaluator, Value value, const Tensor* old) {
  value = evaluator.as_tensor(std::move(value));
  const DType dtype = value.tensor.dtype();
  if (old == nullptr || old->is_sequence() || value.tensor.is_sequence()) {
    return evaluator.converted(value, expression::natural_dtype(value)).tensor;
  }
  if (value.is_literal || (is_integer(dtype) && is_integer(old->dtype())))
    return expression::stored_as(value.tensor, old->dtype());
  return is_float(dtype) && is_float(old->dtype()) ? evaluator.converted(value, old->dtype()).tensor : value.tensor;
}

/// An instruction as a file has it. `outs` gets the names that it sets.
Value run_written(std::string_view text, const expression::Scope& scope, expression::Runner& runner,
                  std::vector<Node>& targets) {
  bytecode::Instruction instruction = bytecode::parse_instruction(text);
  for (const char* control : {"", "jump", "branch", "return"}) {
    if (instruction.op == control) refuse("labels, jumps, branches and returns cannot be evaluated");
  }
  std::vector<std::string> names = instruction.op == "kernel" ? instruction.outs : std::vector<std::string>();
  for (const bytecode::Operand& operand : instruction.args) {
    if (operand.kind == bytecode::Operand::Kind::name) names.push_back(operand.name);
    for (const std::string& size : operand.dims) std::ranges::move(names_in_dim(size), std::back_inserter(names));
  }
  std::vector<NamedTensor> inputs;
  for (const std::string& name : names) {
    if (std::ranges::count(inputs, name, &NamedTensor::name) > 0) continue;
    inputs.push_back(
        {name, Evaluator(runner, scope).as_tensor(scope.find(name).value_or(expression::named(name))).tensor});
  }
  for (const std::string& out : instruction.outs) targets.push_back({Node::Kind::name, out});
  if (targets.empty()) {
    const ops::Operator* op = runner.find_operator(instruction.target.empty() ? instruction.op : instruction.target);
    const bytecode::Function* callee = instruction.op == "call" ? runner.find_function(instruction.target) : nullptr;
    std::size_t count = op != nullptr && op->output_count >= 0 ? op->output_count : 1;
    if (op != nullptr && op->output_count == ops::Operator::one_per_operand) count = instruction.args.size();
    if (callee != nullptr) count = callee->outputs.size();
    for (std::size_t i = 0; i < count; ++i) instruction.outs.push_back(result_name(i, count));
  }
  Value all{.items = Values(), .holds_results = true};
  for (Tensor& result : runner.run(instruction, inputs)) all.items->push_back({std::move(result)});
  return all.items->size() == 1 ? all.items->front() : all;
}

}  // namespace

/// Registers and constants, then the dimensions of the frame and of its callers, then the last result.
class Debugger::State::FrameScope final : public expression::Scope {
 public:
  FrameScope(State& state, std::size_t frame, bool is_condition)
      : state_(state), frame_(frame), is_condition_(is_condition) {}

  std::optional<Value> find(std::string_view name) const override {
    if (const Tensor* tensor = state_.find(name, frame_)) return Value{*tensor};
    const auto frames = state_.history().dimensions();
    for (std::size_t frame = frame_ + 1; frame-- > 0;) {
      const auto found = std::ranges::find(frames[frame], name, &DimensionValue::name);
      if (found != frames[frame].end()) return expression::integer(found->value);
    }
    const bool is_last = (name == "_" || name == "result") && !state_.find_register(name, frame_);
    return is_last ? state_.last_result : std::nullopt;
  }

  [[noreturn]] void refuse_missing(std::string_view name) const override {
    if (is_condition_) throw Unset{};
    state_.refuse_missing(name, frame_);
  }

 private:
  State& state_;
  std::size_t frame_;
  bool is_condition_;
};

expression::KnownNames Debugger::State::known_names() const {
  const bytecode::Program& source = executable().source;
  expression::KnownNames known = {"_", "result"};
  for (std::string& name : api::register_names(source)) known.insert(std::move(name));
  for (std::string& name : engine->runner.callable_names()) known.insert(std::move(name));
  for (const bytecode::Constant& constant : source.constants) known.insert(constant.name);
  for (const NamedTensor& own : user_registers) known.insert(own.name);
  for (const auto& [short_name, full] : names.by_short_name()) known.insert(short_name);
  for (const bytecode::Function& function : source.functions) {
    for (const bytecode::Input& input : function.inputs) {
      for (const bytecode::Dimension& axis : input.shape.value_or(std::vector<bytecode::Dimension>())) {
        if (!axis.symbol.empty() && !axis.is_expression) known.insert(axis.symbol);
      }
    }
  }
  // Inlining adds registers.
  for (const vm::Site frame : machine().stack()) {
    const std::vector<std::string>& registers = executable().functions[frame.function].register_names;
    if (is_lowered) known.insert(registers.begin(), registers.end());
  }
  return known;
}

std::optional<bool> Debugger::State::holds(const Node& condition) {
  const FrameScope scope(*this, frame_index(0), true);
  Evaluator evaluator(engine->runner, scope);
  try {
    return evaluator.is_true(evaluator.evaluate(condition));
  } catch (const Unset&) {
    return std::nullopt;
  }
}

Debugger::State::Outcome Debugger::State::evaluate(std::string_view text, std::size_t frame, bool may_change) {
  const vm::DefaultFloatMode mode;
  if (!running) is_interrupted = false;
  const FrameScope scope(*this, frame, false);
  Evaluator evaluator(engine->runner, scope);
  std::vector<Node> targets;
  Value value;
  std::vector<std::string> labels;
  if (const std::size_t first = text.find_first_not_of(" \t\r\n");
      first != std::string_view::npos && text[first] == '{') {
    value = run_written(text, scope, engine->runner, targets);
  } else {
    expression::Statement statement = expression::parse_statement(text, known_names());
    targets = std::move(statement.targets);
    const Node& only = statement.values[0];
    if (statement.values.size() > 1) {
      value = {.items = Values(), .holds_results = true};
      for (const Node& node : statement.values) {
        value.items->push_back(evaluator.evaluate(node));
        labels.push_back(node.kind == Node::Kind::name ? node.word : node.text);
      }
    } else if (only.word == "kernel" && !only.target.empty() && !targets.empty()) {
      Values outs;
      for (const Node& target : targets) outs.push_back(evaluator.as_tensor(evaluator.evaluate(target)));
      value = evaluator.fill(only, outs);
    } else {
      value = evaluator.evaluate(only, std::max<std::size_t>(targets.size(), 1));
    }
  }

  const Values values = results_of(value);
  if (!targets.empty() && !may_change) refuse("nothing may be set here");
  if (!targets.empty() && targets.size() != values.size()) {
    refuse(cat({"there ", targets.size() == 1 ? "is 1 name" : cat({"are ", targets.size(), " names"}), " for ",
                values.size(), values.size() == 1 ? " result" : " results"}));
  }
  std::vector<NamedTensor> results;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (targets.empty()) {
      const std::string name = labels.empty() ? result_name(i, values.size()) : labels[i];
      // A dtype is a word, and is shown as one.
      const bool is_dtype = !values[i].tensor && values[i].word && dtype_named(*values[i].word);
      const std::string_view word = is_dtype ? std::string_view(*values[i].word) : "";
      results.push_back({name, is_dtype ? Tensor::strings(Tensor::Shape(), {&word, 1})
                                        : api::deep_copy(settled(evaluator, values[i], nullptr))});
      continue;
    }
    const bool is_part = targets[i].kind == Node::Kind::subscript;
    const std::string& name = (is_part ? targets[i].children[0] : targets[i]).word;
    const bool is_users =
        !find_register(name, frame) && std::ranges::count(user_registers, name, &NamedTensor::name) > 0;
    const Value whole = is_part ? evaluator.with_part(targets[i], values[i]) : values[i];
    results.push_back({name, api::deep_copy(settled(evaluator, whole, is_users ? nullptr : find(name, frame)))});
    check_settable(name, results.back().value, frame);
  }
  if (targets.empty() && may_change) {
    Values kept;
    for (std::size_t i = 0; i < values.size(); ++i)
      kept.push_back(values[i].is_literal ? values[i] : Value{api::deep_copy(results[i].value)});
    if (!kept.empty()) last_result = kept.size() == 1 ? kept[0] : Value{.items = kept, .holds_results = true};
  }
  return {std::move(results), !targets.empty()};
}

void Debugger::State::check_settable(std::string_view name, const Tensor& value, std::size_t frame) {
  if (!value) refuse(cat({"cannot set ", quote(name), " to an empty handle"}));
  if (name.empty()) refuse("a register needs a name");
  const bool is_register = find_register(name, frame).has_value();
  const Tensor* old = find(name, frame);
  if (!is_register && std::ranges::count(user_registers, name, &NamedTensor::name) > 0) return;
  if (old == nullptr && !is_register &&
      std::ranges::count(history().dimensions()[frame], name, &DimensionValue::name) > 0) {
    refuse(cat({quote(name), " is a dimension: set an input that has it"}));
  }
  if (old != nullptr && (old->dtype() != value.dtype() || old->is_sequence() != value.is_sequence())) {
    refuse(cat({is_register ? "register " : "constant ", quote(name), " must stay ", old->is_sequence() ? "a " : "",
                type_prefix(old->kind()), old->dtype(), ", and cannot take ", api::info_of({}, value).type_text()}));
  }
}

void Debugger::State::set(std::string_view name, Tensor value, std::size_t frame) {
  const auto own = std::ranges::find(user_registers, name, &NamedTensor::name);
  if (const std::optional<std::uint32_t> reg = find_register(name, frame)) {
    history().edit(frame, *reg, std::move(value));
    phase = Phase::shape;
  } else if (own != user_registers.end()) {
    own->value = std::move(value);
  } else if (find(name, frame) != nullptr) {
    set_constant(names.expanded(name), std::move(value));
  } else {
    user_registers.push_back({std::string(name), std::move(value)});
  }
}

/// Compiled code has constants folded into it, so the program is compiled again, and the run moves over to it.
void Debugger::State::set_constant(std::string_view name, Tensor value) {
  bytecode::Program program = executable().source;
  std::ranges::find(program.constants, name, &bytecode::Constant::name)->value = std::move(value);
  auto changed = std::make_unique<Engine>(api::compile(std::move(program), engine->module->options()), *this);
  changed->history.limit = history().limit;
  if (is_lowered) {
    // Registers may hold what was hoisted or fused from the old value.
    start(*changed, inputs);
  } else {
    changed->started_with = engine->started_with;
    changed->machine.start(entry, changed->started_with);
    changed->history.take_over(history());
  }
  engine = std::move(changed);
  phase = Phase::shape;
}

void Debugger::set(std::string_view name, const Tensor& value) { set(name, value, 0); }

void Debugger::set(std::string_view name, const Tensor& value, std::size_t frame) {
  state_->require_idle();
  state_->check_settable(name, value, state_->frame_index(frame));
  state_->set(name, api::deep_copy(value), state_->frame_index(frame));
}

std::vector<NamedTensor> Debugger::evaluate(std::string_view text) { return evaluate(text, 0); }

std::vector<NamedTensor> Debugger::evaluate(std::string_view text, std::size_t frame) {
  state_->require_idle();
  const std::size_t index = state_->frame_index(frame);
  const State::Outcome outcome = state_->evaluate(text, index, true);
  for (const auto& [name, value] : outcome.results) {
    if (outcome.assigns) state_->set(name, api::deep_copy(value), index);
  }
  return outcome.results;
}

std::vector<NamedTensor> Debugger::inspect(std::string_view text, std::size_t frame) const {
  return state_->evaluate(text, state_->frame_index(frame), false).results;
}

}  // namespace shapevm
