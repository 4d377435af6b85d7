// The JSON reader, the writer, the verifier and the passes.
#include "bytecode/disassemble.hpp"
#include "bytecode/json.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/verify/verify.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace shapevm;

void fuzz(std::string_view bytes) {
  const bytecode::Program program = bytecode::parse_program(bytes);
  try {
    const bytecode::Program reread = bytecode::parse_program(bytecode::to_json(program));
    if (bytecode::disassemble(reread) != bytecode::disassemble(program)) std::abort();
  } catch (const Error&) {
    std::abort();
  }
  vm::Executable executable = compiler::verify(program, {});
  compiler::inline_calls(executable);
  compiler::hoist_invariants(executable);
  compiler::mark_releases(executable);
}
