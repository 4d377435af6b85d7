// Dimension expressions as people write them: in declared shapes, `requires`, operands and a custom operator's rule.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "shape/dim.hpp"

namespace shapevm {

/// Gives the value of a name, or throws.
using NameLookup = std::function<Dim(std::string_view name)>;
/// Sees the two sizes of each `broadcast`. The result means something only where all such pairs are `broadcastable`.
using BroadcastCheck = std::function<void(Dim a, Dim b)>;

/// Parses text such as "total == past + seq". Throws ErrorCode::invalid_program with the column of a syntax error or,
/// without a `check`, of a `broadcast` whose sizes always clash.
Dim parse_dim(std::string_view text, const NameLookup& lookup, const BroadcastCheck& check = {});

/// The names that `text` reads, each once, in order. Throws on a syntax error.
std::vector<std::string> names_in_dim(std::string_view text);

}  // namespace shapevm
