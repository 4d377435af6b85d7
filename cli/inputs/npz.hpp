// NumPy's .npz files: zip archives of .npy files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/inputs/tensor_files.hpp"

namespace shapevm::cli::npz {

/// How much larger than the archive its arrays may be in all. An archive that claims more is refused unread.
inline constexpr std::uint64_t most_growth = std::uint64_t{4} << 30;

/// `bytes` is a uint8 vector. `source` names the file in errors.
std::vector<NamedTensor> parse(const Tensor& bytes, std::string_view source, const DTypeOf& dtype_of);

/// Uncompressed, as `numpy.savez` writes it.
void save(const std::string& path, std::span<const NamedTensor> tensors);

}  // namespace shapevm::cli::npz
