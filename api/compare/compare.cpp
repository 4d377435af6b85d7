// The runs behind a comparison.
//
// Keeping a register rules out fusing it away. So the registers come from a run that keeps them all, and the outputs of
// the program as it was loaded are compared afterwards.
#include "shapevm/compare.hpp"

#include <algorithm>
#include <map>

#include "api/compare/difference.hpp"
#include "api/debug/state.hpp"
#include "core/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

using Tensors = std::map<std::string, Tensor, std::less<>>;

struct Register {
  std::string name;
  std::int64_t position = -1;  ///< Of its last write.
};

std::vector<Register> registers_of(const bytecode::Function& function) {
  std::map<std::string_view, std::int64_t> last;
  for (std::int64_t position = 0; position < std::ssize(function.code); ++position) {
    for (const std::string& out : function.code[position].outs) last[out] = position;
  }
  std::vector<Register> registers;
  for (const bytecode::Input& input : function.inputs) {
    if (!last.contains(input.name)) registers.push_back({input.name});
  }
  for (std::int64_t position = 0; position < std::ssize(function.code); ++position) {
    for (const std::string& out : function.code[position].outs) {
      if (last[out] == position) registers.push_back({out, position});
    }
  }
  return registers;
}

/// Sequences and maps are compared item by item.
void add_flat(Tensors& tensors, const std::string& name, const Tensor& value) {
  if (!value.is_sequence()) tensors[name] = value;
  for (std::size_t i = 0; i < value.items().size(); ++i) tensors[cat({name, "[", i, "]"})] = value.items()[i];
}

class Runs {
 public:
  Runs(const Program& program, std::span<const NamedTensor> inputs, std::function<bool()> poll)
      : state_(program.state()), inputs_(state_.by_position(inputs)), poll_(std::move(poll)) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = Tensor(state_.checked_input(i, inputs_[i]));
  }

  compiler::Options options(bool optimize) const {
    compiler::Options options = state_.module->options();
    options.optimize = optimize;
    options.entry = state_.entry().name;
    options.keep_listings = options.perf_map = false;
    return options;
  }

  std::vector<NamedTensor> all_registers(compiler::Options options) const {
    options.keep_registers = true;
    const std::shared_ptr<compiler::Module> module = api::compile(state_.source(), std::move(options));
    std::vector<NamedTensor> found;
    run(*module, [&](vm::Machine& machine) {
      const std::vector<std::string>& names = module->executable().functions[state_.function].register_names;
      std::map<std::string_view, Tensor*> by_name;
      for (std::size_t reg = 0; reg < names.size(); ++reg) by_name.emplace(names[reg], &machine.registers(0)[reg]);
      for (const Register& one : registers_of(state_.entry())) {
        // Each is dropped once it is copied, so that memory does not double.
        if (const Tensor value = std::move(*by_name.at(one.name))) found.push_back({one.name, api::deep_copy(value)});
      }
    });
    return found;
  }

  Tensors outputs() const { return outputs_of(*state_.module); }

  /// With everything else still fused. Empty if some path does not set the register.
  Tensors with_output(const std::string& name) const {
    bytecode::Program program = state_.source();
    program.functions[state_.function].outputs.push_back(name);
    try {
      return outputs_of(*api::compile(std::move(program), options(true)));
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_program) throw;
      return {};
    }
  }

 private:
  void run(compiler::Module& module, const std::function<void(vm::Machine&)>& read) const {
    const vm::DefaultFloatMode mode;
    vm::Machine machine(module.executable(), module, module.options().threads);
    machine.governor().poll = poll_;
    // Both sides must draw the same random numbers.
    machine.set_seed(module.options().seed.value_or(0));
    machine.start(state_.function, inputs_);
    machine.run();
    read(machine);
  }

  Tensors outputs_of(compiler::Module& module) const {
    const std::vector<std::string>& names = module.executable().source.functions[state_.function].outputs;
    std::vector<Tensor> values(names.size());
    run(module, [&](vm::Machine& machine) { machine.take_outputs(values); });
    Tensors found;
    for (std::size_t i = 0; i < names.size(); ++i) add_flat(found, names[i], values[i]);
    return found;
  }

  const Program::State& state_;
  std::vector<Tensor> inputs_;
  std::function<bool()> poll_;
};

class Comparer {
 public:
  Comparer(const Program& program, const Runs& runs, std::span<const NamedTensor> expected,
           const CompareOptions& options)
      : program_(program), runs_(runs), options_(options) {
    const bytecode::ShortNames names(program.state().source());
    for (const auto& [name, value] : expected) add_flat(expected_, std::string(names.expanded(name)), value);
  }

  Comparison compare(std::span<const NamedTensor> actual, std::string_view reference) {
    std::map<std::string_view, const Tensor*> values;
    for (const auto& [name, value] : actual) values[name] = &value;
    for (const Register& one : registers_of(program_.state().entry())) {
      if (values.contains(one.name)) add_register(one, *values[one.name]);
    }
    Tensors unmatched = expected_;
    for (const RegisterComparison& row : result_.registers) unmatched.erase(row.name);
    for (const auto& [name, value] : unmatched) result_.unmatched.push_back(name);

    find_first();
    if (!result_.first && program_.is_optimized()) compare_fused();
    if (result_.first && expected_.contains(result_.registers[*result_.first].name)) {
      result_.expected = api::deep_copy(expected_[result_.registers[*result_.first].name]);
    }
    result_.report = api::comparison_report(result_, program_.state().source(), reference);
    return std::move(result_);
  }

 private:
  void add_register(const Register& one, const Tensor& value) {
    const bytecode::Function& function = program_.state().entry();
    Location location{function.name, one.position};
    if (one.position >= 0) {
      location.name = function.code[one.position].name;
      location.text = to_string(function.code[one.position]);
    }
    const auto add = [&](std::string name, RegisterComparison row) {
      row.name = std::move(name);
      row.location = location;
      result_.registers.push_back(std::move(row));
    };
    if (const auto wanted = expected_.find(one.name); wanted != expected_.end()) {
      return add(one.name, value.is_sequence() ? RegisterComparison{.mismatch = "it is no tensor"}
                                               : api::difference(value, wanted->second, options_));
    }
    const std::span<const Tensor> items = value.items();
    for (std::size_t i = 0; value.is_sequence() && i <= items.size(); ++i) {
      const std::string name = cat({one.name, "[", i, "]"});
      const auto wanted = expected_.find(name);
      if (wanted == expected_.end() && (i == 0 || i == items.size())) return;
      if (wanted == expected_.end() || i == items.size()) {
        return add(name, {.mismatch = cat({"the sequence has ", items.size(), " items, and ",
                                           i == items.size() ? "more" : "fewer", " are expected"})});
      }
      add(name, api::difference(items[i], wanted->second, options_));
    }
  }

  void find_first() {
    const auto first = std::ranges::find_if_not(result_.registers, &RegisterComparison::agrees);
    if (first != result_.registers.end()) result_.first = first - result_.registers.begin();
  }

  /// Takes the row's value from `fused`, if that has one and it differs. Gives whether it did.
  bool revise(RegisterComparison& row, const Tensors& fused) {
    const auto value = fused.find(row.name);
    if (value == fused.end()) return false;
    RegisterComparison again = api::difference(value->second, expected_.at(row.name), options_);
    again.name = row.name;
    again.location = row.location;
    if (!again.agrees() || again.relative_error > row.relative_error) row = std::move(again);
    return !row.agrees();
  }

  /// Where only fusion makes an output differ, a search for a register that differs while the one before it agrees.
  void compare_fused() {
    const Tensors outputs = runs_.outputs();
    for (RegisterComparison& row : result_.registers) revise(row, outputs);
    find_first();
    for (std::size_t low = 0; result_.first && low < *result_.first;) {
      const std::size_t middle = low + (*result_.first - low) / 2;
      RegisterComparison& row = result_.registers[middle];
      if (revise(row, runs_.with_output(row.name))) {
        result_.first = middle;
      } else {
        low = middle + 1;
      }
    }
  }

  const Program& program_;
  const Runs& runs_;
  const CompareOptions& options_;
  Tensors expected_;
  Comparison result_;
};

}  // namespace

std::vector<std::string> register_names(const Program& program) {
  std::vector<std::string> names;
  for (Register& one : registers_of(program.state().entry())) names.push_back(std::move(one.name));
  return names;
}

std::vector<NamedTensor> run_registers(const Program& program, std::span<const NamedTensor> inputs,
                                       const std::function<bool()>& poll) {
  const Runs runs(program, inputs, poll);
  return runs.all_registers(runs.options(false));
}

Comparison compare(const Program& program, std::span<const NamedTensor> inputs, std::span<const NamedTensor> expected,
                   const CompareOptions& options) {
  std::vector<NamedTensor> given(inputs.begin(), inputs.end());
  for (const Register& one : registers_of(program.state().entry())) {
    const auto saved = std::ranges::find(expected, one.name, &NamedTensor::name);
    if (one.position >= 0) break;
    if (saved != expected.end() && std::ranges::count(given, one.name, &NamedTensor::name) == 0)
      given.push_back(*saved);
  }
  const Runs runs(program, given, options.poll);
  Comparison comparison = Comparer(program, runs, expected, options)
                              .compare(runs.all_registers(runs.options(false)), "the expected tensors");
  const auto is_computed = [](const RegisterComparison& one) { return one.location.position >= 0; };
  const auto is_output = [&](const RegisterComparison& one) {
    return std::ranges::count(program.state().entry().outputs, one.name) > 0;
  };
  if (comparison.first || std::ranges::any_of(comparison.registers, is_computed) ||
      std::ranges::any_of(comparison.registers, is_output))
    return comparison;
  const std::string example = comparison.unmatched.empty() ? "" : comparison.unmatched[0];
  throw Error(
      ErrorCode::invalid_argument,
      cat({"no expected tensor has the name of a register that the run sets", example.empty() ? "" : ": one is ",
           example.empty() ? "" : quote(example) + suggestion(example, register_names(program))}));
}

Comparison compare(const Program& program, std::span<const NamedTensor> inputs, const CompareOptions& options) {
  const Runs runs(program, inputs, options.poll);
  compiler::Options plain = runs.options(false);
  plain.isa = Isa::portable;
  return Comparer(program, runs, runs.all_registers(plain), options)
      .compare(runs.all_registers(runs.options(program.is_optimized())), "the unoptimized portable run");
}

}  // namespace shapevm
