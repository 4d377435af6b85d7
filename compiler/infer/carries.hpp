// What a stream needs to know before its first run: along which axis each carried tensor grows, and how it starts.
#pragma once

#include <cstdint>
#include <vector>

#include "vm/carry/carry.hpp"
#include "vm/executable.hpp"

namespace shapevm::compiler {

/// Fills in all but the `input` and `output` of each. Throws ErrorCode::invalid_argument if two types differ.
void infer_carries(const vm::Executable& executable, std::uint32_t function, std::vector<vm::Carry>& carries);

}  // namespace shapevm::compiler
