#include "onnx/file/tensor_file.hpp"

#include "core/text.hpp"
#include "onnx/file/weights.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {

NamedTensor parse_tensor_file(const Tensor& bytes, const std::string& path) {
  try {
    const StoredTensor stored = read_lone_tensor(text_of(bytes));
    if (stored.element_type == 0) throw Error(ErrorCode::invalid_file, "it has no dtype");
    return {std::string(stored.name), Weights(bytes, path).load(stored)};
  } catch (const Error& error) {
    throw Error(error.code(), cat({quote(path), " cannot be read as an ONNX tensor: ", error.summary()}));
  }
}

}  // namespace shapevm::onnx
