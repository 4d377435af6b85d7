// The command's tensor files: .npy, .npz, safetensors, ONNX's .pb and JSON, whatever the case of the extension.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/named_tensor.hpp"

namespace shapevm::cli {

/// In lower case and with its dot, if it is that of a tensor file. Otherwise empty.
std::string_view tensor_extension(std::string_view path);

/// The dtype that a tensor of this name should have, if any, for the formats that leave it open.
using DTypeOf = std::function<std::optional<DType>(std::string_view name)>;

/// `bytes` is a uint8 vector, whose start or else the extension of `path` tells the format. The one tensor of a .npy
/// file or a JSON literal has no name, and that of a .pb file may have none.
std::vector<NamedTensor> parse_tensors(const Tensor& bytes, const std::string& path, const DTypeOf& dtype_of);

/// A file's only tensor, or else the one called `name`.
Tensor read_tensor(const std::string& path, std::string_view name, std::optional<DType> dtype);

/// Gives the name for the one tensor of a file, from the file's stem and the name inside it. Empty to leave it out.
using LoneName = std::function<std::string(const std::string& stem, const std::string& inside)>;

/// Those of a file, or of the .npy and .pb files in a folder.
std::vector<NamedTensor> read_tensors(const std::string& path, const DTypeOf& dtype_of, const LoneName& lone_name);

/// Such as "s[0]".
std::string item_name(std::string_view sequence, std::size_t index);

/// To one file if `destination` ends in ".safetensors", ".npz" or ".npy", and otherwise to .npy files in that folder.
/// Writes all or none.
void save_tensors(const std::string& destination, std::span<const NamedTensor> tensors);

}  // namespace shapevm::cli
