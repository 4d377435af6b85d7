// The pass between tracing and fusion: small rules that each give a node's value in a cheaper way.
#pragma once

#include <unordered_map>

#include "compiler/graph/graph.hpp"

namespace shapevm::compiler {

/// What a rule works with.
struct Rewriting {
  Graph& graph;
  DimPool& pool;
  jit::CodeCache& code;
  /// Values that rules have made, so that two rules which need the same one share it.
  std::unordered_map<std::string, ops::Value> made = {};
};

/// Sees each node after its arguments, and builds what replaces it: a value of its dtype and element count, or null.
/// A kernel's work is replaced at its only result. What a rule builds is not shown to rules.
using Rule = ops::Value (*)(Rewriting&, const Node&);

/// Applies the first rule that answers to each node, and updates `roots`.
void rewrite(Rewriting context, const std::vector<ops::Value*>& roots);

/// The descriptor of the call that has `node` as its only result, if it is a T.
template <typename T>
const T* producer_as(const Node& node) {
  if (node.producer == nullptr || node.producer->results.size() != 1) return nullptr;
  return dynamic_cast<const T*>(node.producer->descriptor.get());
}

/// Lets a product take in the nodes that widen its weight.
ops::Value keep_weight_narrow(Rewriting& context, const Node& node);
/// Lets a lookup in a widened table widen only the rows that it takes.
ops::Value keep_table_narrow(Rewriting& context, const Node& node);
/// Lets a product of two run-time tensors read its right factor where it lies.
ops::Value read_factor_in_place(Rewriting& context, const Node& node);
/// Lets a convolution of two dequantized tensors sum their integers, and scale the sums.
ops::Value convolve_bytes(Rewriting& context, const Node& node);
/// Lets an integer convolution read the bytes of its image, on a CPU that multiplies those.
ops::Value keep_image_narrow(Rewriting& context, const Node& node);
/// Lets a max pool of a dequantized tensor compare its bytes.
ops::Value pool_bytes(Rewriting& context, const Node& node);
/// Lets a sum down columns take in the subtraction and the square before it.
ops::Value sum_squared_deviations(Rewriting& context, const Node& node);

}  // namespace shapevm::compiler
