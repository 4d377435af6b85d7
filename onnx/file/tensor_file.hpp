// Files that hold one TensorProto, as ONNX's test data sets and `onnx.save_tensor` write them.
#pragma once

#include <string>

#include "shapevm/named_tensor.hpp"

namespace shapevm::onnx {

/// `bytes` is a uint8 vector. External data is looked for beside `path`, or refused if that is empty. The name may be.
NamedTensor parse_tensor_file(const Tensor& bytes, const std::string& path);

}  // namespace shapevm::onnx
