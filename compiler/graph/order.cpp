// Storage orders. A convolution asks for its result's order to be kept, and that spreads forwards through the region.
// Other transposes do not spread, since a program that transposes before a product usually wants the new order.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "compiler/graph/graph.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;

/// Stands for every symbol when strides are ranked. It stays above 1 through all the strides and windows of a net.
constexpr double large_size = 1 << 20;

bool repeats_elements(const Layout& layout) {
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.strides[axis] == 0 && layout.shape[axis] != 1) return true;
  }
  return false;
}

}  // namespace

void Graph::keep_order(Value x) {
  // Inference computes nothing, and a constant is laid out at load in whichever order it is read.
  if (options_.speculate && !edge_of(x)->node->foldable) ordered_.insert(edge_of(x)->node);
}

std::vector<int> Graph::kept_order(Value x) {
  if (!ordered_.contains(edge_of(x)->node)) return {};
  const Layout& layout = edge_of(refreshed(x))->layout;
  std::vector<int> order(layout.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (edge_of(x)->view == nullptr) return order;

  // An axis that does not move goes first, so that the innermost one always has elements to vectorize.
  std::vector<double> reach;
  std::vector<double> moving;
  for (const Dim stride : layout.strides) {
    reach.push_back(stride == 0 ? std::numeric_limits<double>::infinity()
                                : std::abs(pool_.estimate(stride, large_size)));
    if (std::isnan(reach.back())) return order;
    if (stride != 0) moving.push_back(reach.back());
  }
  if (std::is_sorted(moving.rbegin(), moving.rend())) return order;
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return reach[a] > reach[b]; });
  return order;
}

Value Graph::leading_operand(const Values& operands) {
  for (const Value x : operands) {
    if (ordered_.contains(edge_of(x)->node) && !repeats_elements(edge_of(refreshed(x))->layout)) return x;
  }
  return nullptr;
}

}  // namespace shapevm::compiler
