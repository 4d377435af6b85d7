// A program as text for people. Names are escaped, so that the text is safe on a terminal.
#pragma once

#include <string>

#include "bytecode/program.hpp"
#include "bytecode/short_names.hpp"

namespace shapevm::bytecode {

/// A name as it is, or a literal, which is cut short if it is long.
std::string operand_text(const Operand& operand);
/// Such as "float32[batch, 12, ?]". A hinted name is "~batch", and a free rank "[...]".
std::string type_text(const Input& input);
/// Such as "main(x: float32[batch, 4], reps: int64[...] = twice) -> (y)".
std::string signature(const Function& function);
/// The constants, then each function with its instructions numbered as errors number them.
std::string disassemble(const Program& program, const ShortNames& names = {});

}  // namespace shapevm::bytecode
