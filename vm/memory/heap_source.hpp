// A VM's heap as the source of new tensors.
#pragma once

#include "core/tensor_source.hpp"
#include "vm/memory/heap.hpp"

namespace shapevm::vm {

/// Puts the tensors that an operator makes under the VM's allocator and memory limit.
class HeapSource final : public TensorSource {
 public:
  explicit HeapSource(Heap& heap) noexcept : heap_(heap) {}

  Tensor allocate(DType dtype, Tensor::Shape shape, std::size_t bytes) override {
    return heap_.allocate(dtype, shape.size(), shape.data(), bytes);
  }

 private:
  Heap& heap_;
};

}  // namespace shapevm::vm
