#include "api/expression/runner.hpp"

#include <algorithm>

#include "api/program_state.hpp"
#include "bytecode/json.hpp"
#include "core/text.hpp"
#include "vm/machine.hpp"

namespace shapevm::expression {
namespace {

constexpr std::size_t most_kept = 256;
constexpr std::string_view function_name = "(evaluated)";

/// Without the function that nobody wrote, and its inputs.
Error without_wrapper(const Error& error) {
  ErrorDetails details = error.details();
  std::erase_if(details.stack, [](const Location& location) { return location.function == function_name; });
  for (OperandFacts& operand : details.operands) {
    for (Clash& clash : operand.clashes) {
      if (details.stack.empty()) clash.origin.clear();
      clash.inputs.clear();
    }
  }
  return {error.code(), error.summary(), std::move(details)};
}

bytecode::Function function_for(const bytecode::Instruction& instruction, std::span<const NamedTensor> inputs) {
  bytecode::Function function{.name = std::string(function_name), .outputs = instruction.outs, .code = {instruction}};
  for (const auto& [name, value] : inputs) function.inputs.push_back({name, value.dtype(), std::nullopt, value.kind()});
  return function;
}

}  // namespace

struct Runner::Compiled {
  Compiled(bytecode::Program program, const compiler::Options& options)
      : entry(static_cast<std::uint32_t>(program.functions.size() - 1)),
        module(api::compile(std::move(program), options)),
        machine(module->executable(), *module, options.threads) {}

  std::uint32_t entry;
  std::shared_ptr<compiler::Module> module;
  vm::Machine machine;
};

Runner::Runner(std::shared_ptr<const compiler::Module> program, std::function<bool()> poll)
    : program_(std::move(program)), poll_(std::move(poll)) {}

Runner::~Runner() = default;

const ops::Operator* Runner::find_operator(std::string_view name) const {
  for (const auto& custom : program_->executable().custom_operators) {
    if (custom->name == name) return custom.get();
  }
  return ops::find_operator(name);
}

const bytecode::Function* Runner::find_function(std::string_view name) const {
  const std::vector<bytecode::Function>& functions = program_->executable().source.functions;
  const auto found = std::ranges::find(functions, name, &bytecode::Function::name);
  return found == functions.end() ? nullptr : &*found;
}

std::vector<std::string> Runner::callable_names() const {
  std::vector<std::string> names;
  for (const auto& custom : program_->executable().custom_operators) names.push_back(custom->name);
  for (const bytecode::Function& function : program_->executable().source.functions) names.push_back(function.name);
  return names;
}

std::unique_ptr<Runner::Compiled> Runner::compile(const bytecode::Instruction& instruction,
                                                  std::span<const NamedTensor> inputs) const {
  bytecode::Program program = instruction.op == "call" ? program_->executable().source : bytecode::Program();
  program.functions.push_back(function_for(instruction, inputs));
  compiler::Options options = program_->options();
  options.optimize = options.keep_listings = options.keep_registers = options.perf_map = false;
  options.entry = function_name;
  auto compiled = std::make_unique<Compiled>(std::move(program), options);
  compiled->machine.governor().poll = poll_;
  return compiled;
}

std::vector<Tensor> Runner::run(const bytecode::Instruction& instruction, std::span<const NamedTensor> inputs) {
  if (poll_()) throw Error(ErrorCode::cancelled, "the run was interrupted");
  if (compiled_.size() > most_kept) compiled_.clear();
  const std::string key = bytecode::to_json({.functions = {function_for(instruction, inputs)}});
  std::vector<Tensor> given;
  for (const NamedTensor& input : inputs) given.push_back(input.value);
  std::vector<Tensor> results(instruction.outs.size());
  try {
    std::unique_ptr<Compiled>& compiled = compiled_[key];
    if (!compiled) compiled = compile(instruction, inputs);
    struct Cleanup {
      vm::Machine& machine;
      ~Cleanup() {
        machine.clear();
        machine.release_memory();
      }
    } const cleanup{compiled->machine};
    compiled->machine.start(compiled->entry, given);
    compiled->machine.run();
    compiled->machine.take_outputs(results);
  } catch (const Error& error) {
    throw without_wrapper(error);
  }
  return results;
}

}  // namespace shapevm::expression
