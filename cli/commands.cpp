#include "cli/commands.hpp"

#include <algorithm>
#include <cstdio>
#include <new>

#include "api/program_state.hpp"
#include "bytecode/disassemble.hpp"
#include "cli/inputs/generated.hpp"
#include "cli/inputs/tensor_files.hpp"
#include "cli/inputs/values.hpp"
#include "cli/progress.hpp"
#include "cli/tensor_text.hpp"
#include "cli/words.hpp"
#include "compiler/reports/reports.hpp"
#include "shapevm/compare.hpp"
#include "shapevm/library.hpp"

namespace shapevm::cli {
namespace {

void print_listing(std::string_view text) { fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n"); }

LoadOptions& reporting_to(Progress& progress, LoadOptions& options) {
  return options.on_progress([&progress](std::string_view stage, double done) { progress.report(stage, done); });
}

void print_stats(const VM& vm) {
  const Stats& stats = vm.stats();
  std::fflush(stdout);
  fmt::print(stderr,
             R"({{"shape_function_calls": {}, "kernel_calls": {}, "jit_compilations": {}, "peak_bytes": {}, )"
             R"("instructions": {}, "load_compilations": {}}})"
             "\n",
             stats.shape_function_calls, stats.kernel_calls, stats.jit_compilations, stats.peak_bytes,
             stats.instructions, vm.program().compilations() - stats.jit_compilations);
}

void print_values(std::string_view kind, std::span<const ValueInfo> values, std::size_t width) {
  for (const ValueInfo& value : values) {
    fmt::print("  {:6}  {:{}}  {}{}\n", kind, printable(value.name), width, printable(value.type_text()),
               value.default_value ? "  (has a default)" : "");
  }
}

}  // namespace

LoadOptions load_options(const Arguments& arguments) {
  LoadOptions options;
  options.optimize(arguments.optimization > 0).threads(arguments.threads);
  options.function(arguments.function).perf_map(arguments.perf_map);
  if (arguments.allows_bfloat16) options.precision(Precision::bfloat16);
  if (const auto isa = isa_named(arguments.isa)) options.isa(*isa);
  for (const std::string& name : arguments.extra_outputs) options.add_output(name);
  for (const std::string& path : arguments.plugins) add_plugin(path, options);
  return options;
}

void fill_inputs(const Program& program, std::vector<NamedTensor>& inputs, const Arguments& arguments) {
  fmt::print("{}", generate_missing(program, inputs, arguments.sizes));
}

Program load_program(const std::string& path, LoadOptions options) {
  Progress progress;
  return Program::load(path, reporting_to(progress, options));
}

VM make_vm(const Program& program, const Arguments& arguments) {
  VM vm(program);
  vm.set_memory_limit(arguments.memory_limit);
  vm.set_instruction_budget(arguments.budget);
  if (arguments.timeout) vm.set_timeout(std::chrono::nanoseconds(static_cast<std::int64_t>(*arguments.timeout * 1e9)));
  return vm;
}

void report(const std::exception& error) {
  const bool no_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  std::fflush(stdout);
  std::fprintf(stderr, "error: %s\n", no_memory ? "out of memory" : error.what());
}

ExitStatus run(const Arguments& arguments) {
  const Program program = load_program(arguments.program, load_options(arguments));
  const std::vector<NamedTensor> inputs = read_inputs(program, arguments.inputs_file, arguments.assignments);
  VM vm = make_vm(program, arguments);
  ExitStatus status = success;
  try {
    require_inputs(program, inputs);
    // The ordinary run comes first in any case, since it is the one that the limits and the statistics are about.
    std::vector<NamedTensor> outputs = vm.run(inputs);
    if (arguments.all_registers) outputs = run_registers(program, inputs);
    if (arguments.destination.empty()) {
      for (const auto& [name, value] : outputs) fmt::print("{} = {}\n", printable(name), tensor_text(value));
    } else {
      save_tensors(arguments.destination, outputs);
    }
  } catch (const std::exception& error) {
    report(error);
    status = failure;
  }
  if (arguments.stats) print_stats(vm);
  return status;
}

void check(const Arguments& arguments) {
  const Program program = load_program(arguments.program, load_options(arguments));
  std::size_t width = 0;
  for (const auto values : {program.inputs(), program.outputs()}) {
    for (const ValueInfo& value : values) width = std::max(width, printable(value.name).size());
  }
  fmt::print("{}: ok\n", printable(arguments.program));
  print_values("input", program.inputs(), width);
  print_values("output", program.outputs(), width);
  fmt::print("{}", compiler::condition_report(program.state().module->executable(), program.state().function));
}

void dump(const Arguments& arguments) {
  const Program program = load_program(arguments.program, load_options(arguments).keep_listings(arguments.assembly));
  if (arguments.lowered) return print_listing(program.lowered());
  if (arguments.assembly) return print_listing(program.assembly());
  const Program::State& state = program.state();
  if (arguments.full_names) return print_listing(bytecode::disassemble(state.source()));
  if (!arguments.around.empty()) {
    compiler::Surroundings part{arguments.around};
    part.distance = arguments.distance.value_or(part.distance);
    return print_listing(compiler::dot_graph(*state.module, state.function, part));
  }
  print_listing(arguments.dot ? program.dot() : program.disassembly());
}

void shapes(const Arguments& arguments) {
  const Program program = load_program(arguments.program, load_options(arguments));
  print_listing(program.shape_report(read_shapes(program, arguments.assignments)));
}

void import_model(const Arguments& arguments) {
  Progress progress;
  LoadOptions options;
  for (const std::string& path : arguments.plugins) add_plugin(path, options);
  convert(arguments.program, arguments.destination, reporting_to(progress, options));
}

}  // namespace shapevm::cli
