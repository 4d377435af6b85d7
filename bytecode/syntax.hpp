// The instructions that are not operators, and the keys that each has in a file.
#pragma once

#include <string_view>

namespace shapevm::bytecode {

struct Syntax {
  std::string_view op;
  std::string_view target_key;  ///< What a file calls Instruction::target. Empty if there is none.
  bool has_args = true;
  bool has_outs = true;
  bool has_attrs = true;
};

inline constexpr Syntax keywords[] = {
    {"jump", "to", false, false, false}, {"branch", "then", true, false, false},
    {"move", "", true, true, false},     {"call", "function", true, true, false},
    {"return", "", false, false, false}, {"shape_func", "of"},
    {"alloc", "", true, true, false},    {"kernel", "of"},
};

/// For any `op`: a keyword, an operator, or the empty one of a label.
constexpr Syntax syntax_of(std::string_view op) {
  if (op.empty()) return {op, "label", false, false, false};
  for (const Syntax& keyword : keywords) {
    if (keyword.op == op) return keyword;
  }
  return {op, ""};
}

}  // namespace shapevm::bytecode
