// Tensors in files and in text. A write that fails leaves an existing file as it was.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/named_tensor.hpp"

namespace shapevm {

SHAPEVM_API Tensor load_npy(const std::string& path);
SHAPEVM_API void save_npy(const std::string& path, const Tensor& tensor);

SHAPEVM_API std::vector<NamedTensor> load_safetensors(const std::string& path);
SHAPEVM_API void save_safetensors(const std::string& path, std::span<const NamedTensor> tensors);

/// A JSON number, boolean or nested list. Without `dtype` it is bool, int64 or float32, as in a program.
SHAPEVM_API Tensor parse_tensor(std::string_view json, std::optional<DType> dtype = std::nullopt);

}  // namespace shapevm
