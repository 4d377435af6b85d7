// What a breakpoint stands for, and the tests that watches and `break nan` make on values.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "api/expression/syntax.hpp"
#include "bytecode/short_names.hpp"
#include "shapevm/debugger.hpp"

namespace shapevm::api {

/// A function and a position in its code, as written.
using Place = std::pair<std::uint32_t, std::uint32_t>;

struct Trigger {
  Breakpoint info;
  Stop::Reason reason = Stop::Reason::breakpoint;
  std::vector<Place> places;  ///< Sorted.
  std::optional<expression::Node> condition;
  std::string function;  ///< The one in which it was set.
};

/// The instructions that `where` names, never labels. A bare position is in function `current`. Throws if there is
/// none.
std::vector<Place> find_places(const bytecode::Program& program, const bytecode::ShortNames& names,
                               std::uint32_t current, std::string_view where);

/// The names of all registers, in all functions.
std::vector<std::string> register_names(const bytecode::Program& program);

bool holds_nan(const Tensor& value);
bool holds_infinity(const Tensor& value);
/// In shape and in every bit. Either may be an empty handle.
bool are_identical(const Tensor& a, const Tensor& b);

}  // namespace shapevm::api
