#include "compiler/verify/verify.hpp"

#include "compiler/verify/steps.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {

Error located(const vm::Executable& executable, vm::Origin origin, const Error& problem) {
  const bytecode::Function& function = executable.source.functions[origin.function];
  Location location{function.name, origin.position, {}, "return " + join(function.outputs)};
  std::uint32_t line = 0;
  if (origin.position < function.code.size()) {
    const bytecode::Instruction& written = function.code[origin.position];
    location.name = written.name;
    location.text = to_string(written);
    line = written.line;
  }
  return {problem.code(), cat({line == 0 ? "" : cat({"line ", line, ": "}), problem.summary()}), {{location}}};
}

void refuse(const std::string& message) { throw Error(ErrorCode::invalid_program, message); }

std::string type_text(ops::RegisterType type) {
  return cat({type.is_tensor() || is_optional(type.kind) ? "" : "a ", type_prefix(type.kind), type.dtype});
}

vm::Executable verify(bytecode::Program program, std::vector<std::shared_ptr<const ops::Operator>> custom_operators) {
  vm::Executable executable;
  executable.source = std::move(program);
  executable.custom_operators = std::move(custom_operators);
  resolve_names(executable);
  const std::vector<ReadTypes> assumed = assign_types(executable);
  for (std::uint32_t function = 0; function < assumed.size(); ++function) {
    check_paths(executable, function, assumed[function]);
  }
  return executable;
}

}  // namespace shapevm::compiler
