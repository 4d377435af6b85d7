#include "vm/memory/kept_strings.hpp"

#include <algorithm>

#include "core/object.hpp"
#include "core/strings.hpp"

namespace shapevm::vm {
namespace {

/// Calls `visit` on each tensor of strings in `value`.
template <typename Visit>
void for_each_tensor(const Tensor& value, const Visit& visit) {
  if (!value) return;
  if (!value.is_sequence() && value.dtype() == DType::string) visit(value);
  for (const Tensor& item : value.items()) {
    if (item.dtype() == DType::string) visit(item);
  }
}

}  // namespace

void KeptStrings::keep(const Tensor& value) {
  for_each_tensor(value, [&](const Tensor& tensor) {
    tensors_.push_back(tensor);
    growth_ += sizeof(Object) + tensor.bytes();
    for (std::int64_t i = 0, size = tensor.size(); i < size; ++i) growth_ += string_at(tensor.data(), i).size();
  });
}

void KeptStrings::collect(std::span<const Tensor> registers) {
  if (growth_ < allowed_growth_) return;
  const auto address = [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data()); };
  std::ranges::sort(tensors_, {}, address);
  std::vector<bool> is_needed(tensors_.size());
  std::size_t searched = registers.size() + tensors_.size();
  for (const Tensor& value : registers) {
    searched += value ? value.items().size() : 0;
    for_each_tensor(value, [&](const Tensor& tensor) {
      searched += static_cast<std::size_t>(tensor.size());
      for (std::int64_t i = 0, size = tensor.size(); i < size; ++i) {
        // Records follow their tensor's elements. One that lies elsewhere only keeps a tensor for longer.
        const auto after = std::ranges::upper_bound(tensors_, load_at<std::uintptr_t>(tensor.data(), i), {}, address);
        if (after != tensors_.begin()) is_needed[static_cast<std::size_t>(after - tensors_.begin() - 1)] = true;
      }
    });
  }
  std::size_t count = 0;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (is_needed[i]) std::swap(tensors_[count++], tensors_[i]);
  }
  tensors_.resize(count);
  growth_ = 0;
  allowed_growth_ = least_growth + 32 * searched;
}

void KeptStrings::forget() noexcept {
  tensors_.clear();
  growth_ = 0;
  allowed_growth_ = least_growth;
}

}  // namespace shapevm::vm
