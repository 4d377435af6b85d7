// safetensors files: named tensors behind a JSON header.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/files/output_file.hpp"
#include "shapevm/named_tensor.hpp"

namespace shapevm::safetensors {

/// The tensors in the header's order, as views of `bytes` (a uint8 vector). One whose data is not aligned to its
/// element size is copied. `source` names the file in errors.
std::vector<NamedTensor> parse(const Tensor& bytes, std::string_view source);
std::vector<NamedTensor> read(const std::string& path);

/// Every tensor lands aligned. Refuses sequences, repeated names and names that the format cannot hold.
void write(OutputFile& file, std::span<const NamedTensor> entries);
/// The same, onto the end of a string.
void append(std::string& output, std::span<const NamedTensor> entries);

/// False for a list of tensors, for strings and tiny integers, and for packed elements that do not fill whole bytes.
bool can_hold(const Tensor& tensor);

}  // namespace shapevm::safetensors
