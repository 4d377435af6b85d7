// Programs as JSON files. Reading checks the form alone: the verifier checks the meaning.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "bytecode/program.hpp"

namespace shapevm::bytecode {

/// Gives the bytes (a uint8 vector) of the file that a program names as its "weights", or throws.
using WeightsLoader = std::function<Tensor(const std::string& name)>;

/// Errors give `source`, the line, the column and the path in the document. Without a loader, "weights" is refused.
Program parse_program(std::string_view text, std::string_view source = {}, const WeightsLoader& weights = {});
/// Maps the weights from beside the file.
Program read_program(const std::string& path);

/// Such as `[[1, 2], [3, 4]]`, `0.5` or `true`. "nan", "inf" and "-inf" are numbers, inside a list or not.
Literal parse_literal(std::string_view text);
/// One element of a function's `code`.
Instruction parse_instruction(std::string_view text);

/// The whole program, with every constant inline. Only a NaN's sign and payload are lost.
std::string to_json(const Program& program);
/// Keeps every bit. Large constants go to a file beside `path`, which `weights_path_for` names.
void write_program(const Program& program, const std::string& path);

}  // namespace shapevm::bytecode
