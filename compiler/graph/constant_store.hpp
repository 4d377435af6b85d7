// Tensors that the compiler derives from a program's constants: folded values and packed weights.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <unordered_map>

#include "shapevm/tensor.hpp"

namespace shapevm::compiler {

/// Keys may hold the addresses of the program's constants and of this store's tensors. Such an address stays in use
/// as long as the key does, because what one compilation adds is kept or dropped as a whole.
class ConstantStore {
 public:
  /// Folding stops once the store holds `budget` bytes.
  explicit ConstantStore(std::size_t budget = 0) : budget_(budget) {}

  /// The tensor under `key`, or what `make` gives. A null tensor is not stored.
  Tensor get(const std::string& key, const std::function<Tensor()>& make) {
    for (const auto* table : {&kept_, &pending_}) {
      if (const auto found = table->find(key); found != table->end()) return found->second;
    }
    Tensor tensor = make();
    if (tensor) {
      pending_.emplace(key, tensor);
      pending_bytes_ += tensor.bytes();
    }
    return tensor;
  }

  /// Keeps `tensor` alive under `key`, or gives the one that is there. It does not count against the budget.
  Tensor hold(const std::string& key, const Tensor& tensor) {
    const auto found = kept_.find(key);
    return found != kept_.end() ? found->second : pending_.try_emplace(key, tensor).first->second;
  }

  bool has_room(std::size_t bytes) const { return kept_bytes_ + pending_bytes_ + bytes <= budget_; }

  void keep_pending() {
    kept_.merge(pending_);
    kept_bytes_ += std::exchange(pending_bytes_, 0);
  }

  void drop_pending() noexcept {
    pending_.clear();
    pending_bytes_ = 0;
  }

 private:
  std::unordered_map<std::string, Tensor> kept_;
  std::unordered_map<std::string, Tensor> pending_;
  std::size_t budget_;
  std::size_t kept_bytes_ = 0;
  std::size_t pending_bytes_ = 0;
};

}  // namespace shapevm::compiler
