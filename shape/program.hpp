// A shape function as straight-line code over int64: the form that is both interpreted and compiled.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/object.hpp"
#include "shape/dim.hpp"

namespace shapevm {

/// Where a shape function reads one symbol.
struct SymbolSource {
  std::uint32_t input = 0;
  std::uint32_t index = 0;  ///< An axis or, if `is_element`, a position in the tensor's data.
  bool is_element = false;
  DType dtype = DType::int64;  ///< Of the element: bool, or any integer dtype but uint64.
};

struct ShapeProgram {
  /// a, b and c are the operands. A result outside int64 is a failure.
  enum class Operation : std::uint8_t {
    axis,     // size b of input a
    element,  // element b of input a, which has dtype c
    copy,     // a; the only operation whose target is a result's slot
    add,
    subtract,
    multiply,
    floor_div,  // these four give 0 if b is 0
    ceil_div,
    trunc_div,
    floor_mod,
    min,
    max,
    select,     // a != 0 ? b : c
    broadcast,  // a == 1 ? b : a
    both,       // a & b
    either,     // a | b

    equal,  // these five may be required
    not_equal,
    less,
    less_equal,
    broadcastable,

    // An exact 128-bit total, whose lines follow one another.
    total_start,     // total = a
    total_add,       // total += a
    total_subtract,  // total -= a
    total_value,     // total
    total_sign,      // -1, 0 or 1
  };

  struct Line {
    static constexpr std::uint32_t no_target = UINT32_MAX;

    Operation operation = Operation::copy;
    /// Bit i is set if operand i is a slot, and clear if it is the number itself.
    std::uint8_t slot_operands = 0;
    /// The slot that it writes, which no other line does. A comparison without one is required to hold.
    std::uint32_t target = no_target;
    /// What the function returns if this line fails.
    std::int32_t failure = 0;
    std::int64_t operands[3] = {};

    bool reads_slot(int operand) const { return ((slot_operands >> operand) & 1) != 0; }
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
