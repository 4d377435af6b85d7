// Checks a program and turns it into the executable form.
#pragma once

#include <memory>
#include <vector>

#include "vm/executable.hpp"

namespace shapevm::compiler {

/// Resolves names, labels, attributes, literals and dtypes, and refuses a register that some path reads before it is
/// set. Each source instruction but a label becomes one instruction, after those that are its `is_preparation`.
/// Leaves `releases` and `sites` empty. Throws ErrorCode::invalid_program with the place in the file.
vm::Executable verify(bytecode::Program program, std::vector<std::shared_ptr<const ops::Operator>> custom_operators);

}  // namespace shapevm::compiler
