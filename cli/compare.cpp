// `shapevm compare`: the first register in which two runs differ.
#include "shapevm/compare.hpp"

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/inputs/values.hpp"
#include "cli/words.hpp"

namespace shapevm::cli {

ExitStatus compare(const Arguments& arguments) {
  const Program program = load_program(arguments.program, load_options(arguments));
  std::vector<NamedTensor> inputs = read_inputs(program, arguments.inputs_file, arguments.assignments);
  std::vector<NamedTensor> expected;
  if (!arguments.expected_file.empty()) {
    expected = read_expected(program, arguments.expected_file);
    add_saved_inputs(program, inputs, expected);
    // Nothing that was saved could agree with a run on made-up inputs.
    require_inputs(program, inputs);
  } else {
    fill_inputs(program, inputs, arguments);
  }
  const CompareOptions options{arguments.relative_tolerance,
                               arguments.absolute_tolerance.value_or(CompareOptions().absolute)};
  const Comparison comparison = arguments.expected_file.empty() ? shapevm::compare(program, inputs, options)
                                                                : shapevm::compare(program, inputs, expected, options);
  fmt::print("{}", comparison.report);
  if (!comparison.first) return success;
  if (arguments.opens_repl)
    repl_at(arguments, program, inputs, comparison.registers[*comparison.first].location.position, comparison.expected);
  return failure;
}

}  // namespace shapevm::cli
