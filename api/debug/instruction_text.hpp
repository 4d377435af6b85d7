// Reads an instruction as the disassembler writes it.
#pragma once

#include <functional>
#include <string_view>

#include "bytecode/program.hpp"

namespace shapevm::api {

/// Takes "a, b = op(x, [1, 2], null) {axis = 0}", where the outputs and attributes are optional, "y = x", which is a
/// move, and JSON. A name may be in double quotes, and one that `is_register` knows may look like a number.
bytecode::Instruction parse_instruction_text(std::string_view text,
                                             const std::function<bool(std::string_view)>& is_register);

}  // namespace shapevm::api
