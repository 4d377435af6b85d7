// Files as read-only memory, so that weights are used where they lie.
#pragma once

#include <cstddef>
#include <string>

#include "shapevm/tensor.hpp"

namespace shapevm {

/// The file's bytes as a uint8 vector. Views of it (`make_view`) keep the mapping alive.
Tensor map_file(const std::string& path);

/// Lets the system drop the pages behind part of `tensor`, if it is a view of a mapped file. They are read again on
/// demand, so this is always safe. Packing calls it to keep one resident copy of a weight.
void evict_pages(const Tensor& tensor, const void* data, std::size_t bytes) noexcept;

/// The path of the file that the model at `model_path` calls `written`. Refuses absolute paths and "..".
std::string path_beside(const std::string& model_path, const std::string& written);

}  // namespace shapevm
