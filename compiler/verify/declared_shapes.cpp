// Decides what each string in a declared shape is: a size, a free axis, an expression or a symbol.
#include <algorithm>
#include <unordered_set>

#include "compiler/verify/steps.hpp"
#include "core/text.hpp"
#include "shape/text.hpp"

namespace shapevm::compiler {
namespace {

void classify(const bytecode::Input& input, bytecode::Dimension& axis, const std::unordered_set<std::string>& bound) {
  std::vector<std::string> names;
  try {
    names = names_in_dim(axis.symbol);
  } catch (const Error&) {
    return;
  }
  if (!names.empty()) {
    const auto is_bound = [&](const std::string& name) { return bound.contains(name); };
    axis.is_expression = names[0] != axis.symbol && std::ranges::all_of(names, is_bound);
    return;
  }
  const Dim size = parse_dim(axis.symbol, {});
  if (!size.is_constant() || size.value() < 0) {
    refuse(cat({"input ", quote(input.name), " cannot have the size ", quote(axis.symbol),
                ": write null for a free dimension"}));
  }
  axis = {size.value()};
}

}  // namespace

void classify_dimensions(bytecode::Function& function) {
  std::unordered_set<std::string> bound;
  for (bytecode::Input& input : function.inputs) {
    if (!input.shape) continue;
    for (bytecode::Dimension& axis : *input.shape) {
      // This is how a free axis prints.
      if (axis.symbol == "?") axis = {};
      if (!axis.is_hint) bound.insert(axis.symbol);
    }
  }
  for (bytecode::Input& input : function.inputs) {
    if (!input.shape) continue;
    for (bytecode::Dimension& axis : *input.shape) {
      if (!axis.symbol.empty() && !axis.is_hint) classify(input, axis, bound);
    }
  }
}

}  // namespace shapevm::compiler
