// A shape function as straight-line code over int64: the form that is both interpreted and compiled.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "bytecode/dim.hpp"
#include "core/object.hpp"

namespace shapevm {

/// Where a shape function reads one symbol.
struct SymbolSource {
  std::uint32_t input = 0;
  std::uint32_t index = 0;  ///< An axis or, if `is_element`, a position in the tensor's data.
  bool is_element = false;
  DType dtype = DType::int64;  ///< Of the element: bool, or any integer dtype but uint64.
};

struct ShapeProgram {
  struct Line {
    std::uint8_t operation = 0;
    std::int64_t operands[3] = {};
  };
  std::vector<Line> lines;
  /// The slots that a caller provides: the results first, then room for the function's own temporaries.
  std::uint32_t slot_count = 0;
};

/// A function that tests `checks` in order, reading and computing nothing before a check needs it, and then writes
/// `results[i]` to slot i. `sources` is indexed by symbol number.
ShapeProgram make_shape_program(std::span<const SymbolSource> sources, std::span<const Dim> checks,
                                std::span<const Dim> results);

/// Returns 0, or one more than the index of the check that was false or overflowed. A result that overflows counts as
/// a check after the last.
using ShapeFunction = int (*)(const Object* const* inputs, std::int64_t* slots);

/// Does what the compiled ShapeFunction does.
int interpret(const ShapeProgram& program, const Object* const* inputs, std::int64_t* slots) noexcept;

/// One line of text per line of the program.
std::vector<std::string> listing(const ShapeProgram& program);

}  // namespace shapevm
