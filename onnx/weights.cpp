#include "onnx/weights.hpp"

#include <charconv>
#include <cstring>

#include "core/files/mapped_file.hpp"
#include "core/object.hpp"
#include "core/text.hpp"
#include "onnx/wire.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

constexpr std::size_t copied_bytes = 16 << 10;

[[noreturn]] void refuse(const StoredTensor& stored, std::string_view fault) {
  throw Error(ErrorCode::invalid_file, cat({"tensor ", quote(stored.name), " ", fault}));
}

void check_length(const StoredTensor& stored, DType dtype, std::size_t given, std::size_t needed) {
  if (given != needed) refuse(stored, cat({"has ", given, " bytes, but ", dtype, stored.shape, " needs ", needed}));
}

std::size_t decimal(const StoredTensor& stored, std::string_view key, std::string_view text) {
  std::size_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    refuse(stored, cat({"has the external data ", key, " ", quote(text), ", which is not a count of bytes"}));
  }
  return value;
}

/// The field of TensorProto that holds such elements when `raw_data` does not.
std::uint32_t typed_field(DType dtype) {
  if (dtype == DType::float32) return 4;
  if (dtype == DType::int64) return 7;
  if (dtype == DType::float64) return 10;
  return dtype == DType::uint32 || dtype == DType::uint64 ? 11 : 5;
}

Tensor load_typed(const Tensor& model_bytes, const StoredTensor& stored, DType dtype, std::size_t bytes) {
  const std::size_t width = size_of(dtype);
  std::string elements;
  for (Message message(stored.message, "TensorProto"); message.next();) {
    if (message.field() != typed_field(dtype)) {
      message.skip();
    } else if (dtype == DType::float32 || dtype == DType::float64) {
      const std::string_view run = message.fixed_width(width);
      if (run.size() == bytes && elements.empty()) return make_view(model_bytes, dtype, stored.shape, run.data());
      elements += run;
    } else {
      std::vector<std::int64_t> values;
      message.integers(values);
      for (std::int64_t value : values) {
        if (dtype == DType::boolean) value = value != 0 ? 1 : 0;
        elements.append(reinterpret_cast<const char*>(&value), width);  // The 16-bit floats are stored as their bits.
      }
    }
  }
  check_length(stored, dtype, elements.size(), bytes);
  return Tensor::copy_of(dtype, stored.shape, elements.data());
}

}  // namespace

std::string_view text_of(const Tensor& bytes) { return {static_cast<const char*>(bytes.data()), bytes.bytes()}; }

void refuse_lfs_pointer(const Tensor& file, std::string_view what) {
  if (text_of(file).starts_with("version https://git-lfs.github.com/spec/")) {
    throw Error(ErrorCode::invalid_file,
                cat({what, " is a Git LFS pointer and not the data itself: fetch that with 'git lfs pull'"}));
  }
}

Tensor Weights::load(const StoredTensor& stored) {
  Tensor& tensor = loaded_[&stored];
  if (!tensor) tensor = decode(stored);
  return tensor;
}

Tensor Weights::decode(const StoredTensor& stored) {
  const std::optional<DType> dtype = dtype_of(stored.element_type);
  if (!dtype) {
    throw Error(ErrorCode::unsupported, cat({"tensor ", quote(stored.name), " has the unsupported dtype ",
                                             element_type_name(stored.element_type)}));
  }
  std::size_t bytes = 0;
  try {
    bytes = checked_bytes(*dtype, stored.shape);
  } catch (const Error& error) {
    throw Error(error.code(), cat({"tensor ", quote(stored.name), ": ", error.summary()}));
  }
  if (!stored.sparse.empty()) return load_sparse(stored, *dtype);
  if (stored.is_external) return load_external(stored, *dtype, bytes);
  if (!stored.raw) return load_typed(model_bytes_, stored, *dtype, bytes);
  check_length(stored, *dtype, stored.raw->size(), bytes);
  // A bias that stayed in the file would keep a huge page of the packed weights around it resident.
  if (bytes <= copied_bytes) return Tensor::copy_of(*dtype, stored.shape, stored.raw->data());
  return make_view(model_bytes_, *dtype, stored.shape, stored.raw->data());
}

const Tensor& Weights::external_file(const StoredTensor& stored) {
  if (stored.location.empty()) refuse(stored, "is marked as external data but names no file");
  Tensor& file = files_[stored.location];
  if (file) return file;
  const std::string what = cat({"the external data file ", quote(stored.location), " of tensor ", quote(stored.name)});
  if (path_.empty()) {
    throw Error(ErrorCode::io, cat({what, " cannot be found for a model in memory: load the model by its path"}));
  }
  try {
    file = map_file(path_beside(path_, std::string(stored.location)));
  } catch (const Error& error) {
    const char* fault = error.code() == ErrorCode::io ? " is missing or unreadable: " : " is refused: ";
    throw Error(error.code(), cat({what, fault, error.summary()}));
  }
  refuse_lfs_pointer(file, what);
  return file;
}

Tensor Weights::load_external(const StoredTensor& stored, DType dtype, std::size_t bytes) {
  const Tensor& file = external_file(stored);
  const std::size_t offset = stored.offset.empty() ? 0 : decimal(stored, "offset", stored.offset);
  if (!stored.length.empty()) check_length(stored, dtype, decimal(stored, "length", stored.length), bytes);
  if (offset > file.bytes() || bytes > file.bytes() - offset) {
    refuse(stored, cat({"needs ", bytes, " bytes at offset ", offset, " of the external data file ",
                        quote(stored.location), ", which has only ", file.bytes(), " and may be truncated"}));
  }
  return make_view(file, dtype, stored.shape, text_of(file).data() + offset);
}

Tensor Weights::load_sparse(const StoredTensor& stored, DType dtype) {
  const Tensor values = load(stored.sparse[0]);
  const Tensor indices = load(stored.sparse[1]);
  Tensor dense = Tensor::zeros(dtype, stored.shape);
  // An index is either a position in row-major order or one coordinate per axis.
  const std::vector<std::int64_t> bounds = indices.shape().size() == 2 ? stored.shape : std::vector{dense.size()};
  if (indices.dtype() != DType::int64 || indices.size() != values.size() * std::ssize(bounds)) {
    refuse(stored, "is sparse and needs one int64 index for each value");
  }
  const char* next_index = text_of(indices).data();
  const std::size_t width = size_of(dtype);
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::int64_t position = 0;
    for (const std::int64_t bound : bounds) {
      std::int64_t index = 0;
      std::memcpy(&index, next_index, sizeof index);
      next_index += sizeof index;
      if (index < 0 || index >= bound) refuse(stored, cat({"has the sparse index ", index, ", which is out of range"}));
      position = position * bound + index;
    }
    std::memcpy(static_cast<char*>(dense.mutable_data()) + position * width, text_of(values).data() + i * width, width);
  }
  return dense;
}

}  // namespace shapevm::onnx
