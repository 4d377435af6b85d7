// The verifier's three steps, and what they share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "shapevm/error.hpp"
#include "vm/executable.hpp"

namespace shapevm::compiler {

/// Sorts the strings in the function's declared shapes into sizes, free axes, expressions and symbols.
void classify_dimensions(bytecode::Function& function);

/// Fills `functions` and `constants` from `source`, with names and labels as numbers, and checks all that does not
/// depend on dtypes. A literal is still a constant operand without an index.
void resolve_names(vm::Executable& executable);

/// For each instruction of a function, the types of its `registers_read`.
using ReadTypes = std::vector<std::vector<ops::RegisterType>>;

/// Types each instruction along one path that reaches it, turns literals into constants, adds the `measure`
/// instructions, and drops what no path reaches. Gives, per function, the types that it assumed.
std::vector<ReadTypes> assign_types(vm::Executable& executable);

/// Checks that on every other path, each register is set and has the type that was assumed.
void check_paths(const vm::Executable& executable, std::uint32_t function, const ReadTypes& assumed);

/// `problem` with the line, the function and the instruction at `origin`.
Error located(const vm::Executable& executable, vm::Origin origin, const Error& problem);

[[noreturn]] void refuse(const std::string& message);

/// Such as "float32" or "a sequence of int64".
std::string type_text(ops::RegisterType type);

}  // namespace shapevm::compiler
