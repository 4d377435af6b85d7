#include "shapevm/files.hpp"

#include "bytecode/json.hpp"
#include "core/files/npy.hpp"
#include "core/files/safetensors.hpp"
#include "core/files/weight_memory.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

const Tensor& to_save(const Tensor& tensor, const std::string& path) {
  if (!tensor) throw Error(ErrorCode::invalid_argument, cat({"cannot save an empty handle to ", quote(path)}));
  return tensor;
}

/// What a host gets must outlive any change to the file.
void own(std::span<const Tensor> tensors) {
  track_weights(tensors);
  own_weights(tensors);
}

}  // namespace

Tensor load_npy(const std::string& path) {
  Tensor tensor = npy::read(path);
  own({&tensor, 1});
  return tensor;
}

void save_npy(const std::string& path, const Tensor& tensor) {
  OutputFile file(path);
  npy::write(file, to_save(tensor, path));
  file.commit();
}

std::vector<NamedTensor> load_safetensors(const std::string& path) {
  std::vector<NamedTensor> entries = safetensors::read(path);
  std::vector<Tensor> tensors;
  tensors.reserve(entries.size());
  for (const NamedTensor& entry : entries) tensors.push_back(entry.value);
  own(tensors);
  return entries;
}

void save_safetensors(const std::string& path, std::span<const NamedTensor> tensors) {
  for (const NamedTensor& tensor : tensors) to_save(tensor.value, path);
  OutputFile file(path);
  safetensors::write(file, tensors);
  file.commit();
}

Tensor parse_tensor(std::string_view json, std::optional<DType> dtype) {
  const vm::DefaultFloatMode mode;
  const bytecode::Literal literal = bytecode::parse_literal(json);
  try {
    return literal.to_tensor(dtype.value_or(literal.natural_dtype()));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_program) throw;
    throw Error(ErrorCode::invalid_input, error.summary());
  }
}

}  // namespace shapevm
