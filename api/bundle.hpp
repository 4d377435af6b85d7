// A program and its weights as one string of bytes: a signature, the length of the program's JSON as 8 bytes, that JSON
// without constants, and the constants as a safetensors file.
#pragma once

#include <string>
#include <string_view>

#include "bytecode/program.hpp"

namespace shapevm::api {

bool is_bundle(std::string_view bytes);
std::string write_bundle(const bytecode::Program& program);
/// The constants are views of `bytes`, a uint8 vector. `source` names it in errors.
bytecode::Program read_bundle(const Tensor& bytes, std::string_view source);

}  // namespace shapevm::api
