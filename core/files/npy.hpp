// NumPy's .npy files, versions 1 to 3.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/files/output_file.hpp"
#include "shapevm/tensor.hpp"

namespace shapevm::npy {

/// The array as an aligned, row-major, little-endian tensor: a view of `bytes` (a uint8 vector) where it is stored so,
/// and otherwise a copy. `source` names the file in errors. Two-byte void, as ml_dtypes saves it, is bfloat16.
/// `wanted` tells which tiny dtype a file of one-byte numbers holds, since that does not say.
Tensor parse(const Tensor& bytes, std::string_view source, std::optional<DType> wanted = {});
Tensor read(const std::string& path);

void write(OutputFile& file, const Tensor& tensor);
/// The same, onto the end of a string.
void append(std::string& output, const Tensor& tensor);

}  // namespace shapevm::npy
