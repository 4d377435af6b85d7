// Lets a scope choose where its thread's new tensors get their storage.
#pragma once

#include <cstddef>

#include "shapevm/tensor.hpp"

namespace shapevm {

/// While one exists, it serves `Tensor::zeros` and `Tensor::copy_of` on the thread that made it.
class TensorSource {
 public:
  TensorSource(const TensorSource&) = delete;
  TensorSource& operator=(const TensorSource&) = delete;

  /// With arbitrary contents.
  virtual Tensor allocate(DType dtype, Tensor::Shape shape, std::size_t bytes) = 0;

 protected:
  TensorSource() noexcept;
  ~TensorSource();

 private:
  TensorSource* outer_;
};

/// `Tensor::zeros` without the zeros, for a caller that writes every element.
Tensor make_unfilled(DType dtype, Tensor::Shape shape);

}  // namespace shapevm
