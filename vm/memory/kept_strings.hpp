// The tensors whose text a run's other tensors may point into. See core/strings.hpp.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "shapevm/tensor.hpp"

namespace shapevm::vm {

class KeptStrings {
 public:
  /// `value` is a tensor of strings, or a list that may hold some.
  void keep(const Tensor& value);
  /// Drops those that no register points into, once enough were added to pay for the search.
  void collect(std::span<const Tensor> registers);
  void clear() noexcept {
    if (!tensors_.empty()) [[unlikely]] {
      forget();
    }
  }

 private:
  static constexpr std::size_t least_growth = 64 << 10;

  void forget() noexcept;

  std::vector<Tensor> tensors_;
  std::size_t growth_ = 0;  ///< In bytes, since the last search.
  std::size_t allowed_growth_ = least_growth;
};

}  // namespace shapevm::vm
