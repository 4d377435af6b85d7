// Files as read-only memory, so that a load reads only what it needs. weight_memory.hpp says what outlives the load.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "shapevm/tensor.hpp"

namespace shapevm {

/// The file's bytes as a uint8 vector. Views of it (`make_view`) keep the mapping alive.
Tensor map_file(const std::string& path);
/// The same for a copy of `bytes`.
Tensor map_copy(std::string_view bytes);

/// The path of the file that `tensor` was read from, or nothing.
std::string file_behind(const Tensor& tensor);

/// Lets the system drop the pages behind part of `tensor`, if it is a view of a mapped file. They are read again on
/// demand, so this is always safe. Packing calls it to keep one resident copy of a weight.
void evict_pages(const Tensor& tensor, const void* data, std::size_t bytes) noexcept;

/// The absolute path without links, or nothing if there is no such file.
std::string resolved_path(const std::string& path);

/// The path of the file that the model at `model_path` calls `written`. A model without a file gives its folder, with
/// a final slash. Refuses absolute paths, "..", and links that lead out of both the model's folder and the folder that
/// the model's own file resolves to.
std::string path_beside(const std::string& model_path, const std::string& written);

}  // namespace shapevm
