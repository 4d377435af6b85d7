// Gives a model's stored tensors their elements, in place wherever the file holds them as they lie in memory.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "onnx/body.hpp"
#include "onnx/file/model.hpp"
#include "shapevm/tensor.hpp"

namespace shapevm::onnx {

/// The bytes of a uint8 tensor.
std::string_view text_of(const Tensor& bytes);

/// Throws if `file` is the pointer that Git LFS leaves in place of a large file. `what` names it in the message.
void refuse_lfs_pointer(const Tensor& file, std::string_view what);

class Weights {
 public:
  /// `path` is empty for a model that came from memory.
  Weights(Tensor model_bytes, std::string path) : model_bytes_(std::move(model_bytes)), path_(std::move(path)) {}

  /// Decodes each tensor once, however often a function that holds it is inlined.
  Tensor load(const StoredTensor& stored);
  /// The tensor as a value of `code`. Elements of 4 and 2 bits stay packed, behind an instruction that unpacks them.
  Value add_to(Body& code, const StoredTensor& stored);

 private:
  Tensor decode(const StoredTensor& stored);
  /// The elements as the file holds them, seen with this dtype and shape.
  Tensor as_stored(const StoredTensor& stored, DType dtype, Tensor::Shape shape);
  std::string_view external_bytes(const StoredTensor& stored, std::size_t bytes);
  Tensor load_sparse(const StoredTensor& stored, DType dtype);
  const Tensor& external_file(const StoredTensor& stored);

  Tensor model_bytes_;
  std::string path_;
  std::map<std::string_view, Tensor> files_;
  std::map<const StoredTensor*, Tensor> loaded_, packed_;
};

}  // namespace shapevm::onnx
