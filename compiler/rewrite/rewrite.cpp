#include "compiler/rewrite/rewrite.hpp"

namespace shapevm::compiler {
namespace {

constexpr Rule rules[] = {
    keep_weight_narrow, keep_table_narrow, read_factor_in_place,   convolve_bytes,
    keep_image_narrow,  pool_bytes,        sum_squared_deviations,
};

}  // namespace

void rewrite(Rewriting context, const std::vector<ops::Value*>& roots) {
  const auto first_answer = [&](const Node& node) -> ops::Value {
    for (const Rule rule : rules) {
      if (const ops::Value replacement = rule(context, node)) return replacement;
    }
    return nullptr;
  };
  context.graph.replace_nodes(first_answer, roots);
}

}  // namespace shapevm::compiler
