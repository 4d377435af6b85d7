// The order in which nodes run. ONNX asks for a topological one, but tools that edit models often leave another.
#pragma once

#include <vector>

#include "onnx/file/model.hpp"

namespace shapevm::onnx {

/// The nodes as written, except that each comes after those that it or its subgraphs read. In a cycle one cannot.
std::vector<const Node*> topological_order(const std::vector<Node>& nodes);

}  // namespace shapevm::onnx
