#include "onnx/file/weights.hpp"

#include <charconv>
#include <cstring>

#include "core/elements.hpp"
#include "core/files/mapped_file.hpp"
#include "core/object.hpp"
#include "core/text.hpp"
#include "core/tiny.hpp"
#include "onnx/compose.hpp"
#include "onnx/file/wire.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

constexpr std::size_t copied_bytes = 16 << 10;

[[noreturn]] void refuse(const StoredTensor& stored, std::string_view fault) {
  throw Error(ErrorCode::invalid_file, cat({"tensor ", quote(stored.name), " ", fault}));
}

/// Also checks the shape.
DType dtype_for(const StoredTensor& stored) {
  const std::optional<DType> dtype = dtype_of(stored.element_type);
  if (!dtype) {
    throw Error(ErrorCode::unsupported, cat({"tensor ", quote(stored.name), " has the unsupported dtype ",
                                             element_type_name(stored.element_type)}));
  }
  try {
    checked_bytes(*dtype, stored.shape);
  } catch (const Error& error) {
    throw Error(error.code(), cat({"tensor ", quote(stored.name), ": ", error.summary()}));
  }
  return *dtype;
}

void check_length(const StoredTensor& stored, std::size_t given, std::size_t needed) {
  if (given != needed)
    refuse(stored, cat({"has ", given, " bytes, but ", element_type_name(stored.element_type), stored.shape, " needs ",
                        needed}));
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

Tensor load_typed(const Tensor& model_bytes, const StoredTensor& stored, DType dtype, Tensor::Shape shape) {
  const std::size_t bytes = checked_bytes(dtype, shape);
  const std::size_t width = size_of(dtype);
  std::string elements;
  for (Message message(stored.message, "TensorProto"); message.next();) {
    if (message.field() != typed_field(dtype)) {
      message.skip();
    } else if (dtype == DType::float32 || dtype == DType::float64) {
      const std::string_view run = message.fixed_width(width);
      if (run.size() == bytes && elements.empty()) return make_view(model_bytes, dtype, shape, run.data());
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
  check_length(stored, elements.size(), bytes);
  return Tensor::copy_of(dtype, shape, elements.data());
}

Tensor load_strings(const StoredTensor& stored) {
  constexpr std::uint32_t string_data = 6;
  std::vector<std::string_view> texts;
  for (Message message(stored.message, "TensorProto"); message.next();) {
    if (message.field() == string_data) {
      texts.push_back(message.bytes());
    } else {
      message.skip();
    }
  }
  const std::size_t needed = checked_bytes(DType::uint8, stored.shape);
  if (texts.size() != needed)
    refuse(stored, cat({"has ", texts.size(), " strings, but the shape ", stored.shape, " needs ", needed}));
  return Tensor::strings(stored.shape, texts);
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

Value Weights::add_to(Body& code, const StoredTensor& stored) {
  const DType dtype = dtype_for(stored);
  const int bits = traits_of(dtype).bits;
  const auto count = static_cast<std::int64_t>(checked_bytes(dtype, stored.shape));
  if (bits > 4 || count <= 1 || !stored.sparse.empty()) return code.add_constant(load(stored));
  Tensor& packed = packed_[&stored];
  if (!packed)
    packed = as_stored(stored, DType::uint8, Integers{static_cast<std::int64_t>(packed_bytes(dtype, stored.shape))});
  Value elements = emit("unpack_bits", {code.add_constant(packed)},
                        {{"bits", bits}, {"signed", family_of(dtype) == DTypeFamily::tiny_signed}});
  if (count % (8 / bits) != 0) elements = slice(elements, 0, 0, count);
  elements = reshape(elements, stored.shape);
  if (is_tiny_float(dtype)) return emit("bit_cast", {elements}, {{"dtype", std::string(name_of(dtype))}});
  elements.stands_for = dtype;
  return elements;
}

Tensor Weights::decode(const StoredTensor& stored) {
  const DType dtype = dtype_for(stored);
  if (!stored.sparse.empty()) return load_sparse(stored, dtype);
  if (dtype == DType::string) return load_strings(stored);
  // In their typed field, 6-bit elements have an entry each.
  const bool is_packed = is_packed_in_files(dtype) && (traits_of(dtype).bits != 6 || stored.raw || stored.is_external);
  if (!is_packed) return as_stored(stored, dtype, stored.shape);
  const Integers bytes{static_cast<std::int64_t>(packed_bytes(dtype, stored.shape))};
  return unpack(dtype, stored.shape, as_stored(stored, DType::uint8, bytes).data());
}

Tensor Weights::as_stored(const StoredTensor& stored, DType dtype, Tensor::Shape shape) {
  const std::size_t bytes = checked_bytes(dtype, shape);
  if (stored.is_external) return make_view(external_file(stored), dtype, shape, external_bytes(stored, bytes).data());
  if (!stored.raw) return load_typed(model_bytes_, stored, dtype, shape);
  check_length(stored, stored.raw->size(), bytes);
  // A bias that stayed in the file would keep a huge page of the packed weights around it resident.
  if (bytes <= copied_bytes) return Tensor::copy_of(dtype, shape, stored.raw->data());
  return make_view(model_bytes_, dtype, shape, stored.raw->data());
}

const Tensor& Weights::external_file(const StoredTensor& stored) {
  if (stored.location.empty()) refuse(stored, "is marked as external data but names no file");
  Tensor& file = files_[stored.location];
  if (file) return file;
  const std::string what = cat({"the external data file ", quote(stored.location), " of tensor ", quote(stored.name)});
  if (path_.empty()) {
    throw Error(ErrorCode::io, cat({what,
                                    " cannot be found for a model in memory: load the model by its path, or give the "
                                    "file's folder as directory="}));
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

std::string_view Weights::external_bytes(const StoredTensor& stored, std::size_t bytes) {
  const Tensor& file = external_file(stored);
  const std::size_t offset = stored.offset.empty() ? 0 : decimal(stored, "offset", stored.offset);
  if (!stored.length.empty()) check_length(stored, decimal(stored, "length", stored.length), bytes);
  if (offset > file.bytes() || bytes > file.bytes() - offset) {
    refuse(stored, cat({"needs ", bytes, " bytes at offset ", offset, " of the external data file ",
                        quote(stored.location), ", which has only ", file.bytes(), " and may be truncated"}));
  }
  return text_of(file).substr(offset, bytes);
}

Tensor Weights::load_sparse(const StoredTensor& stored, DType dtype) {
  const Tensor values = load(stored.sparse[0]);
  const Tensor indices = load(stored.sparse[1]);
  Tensor dense = Tensor::zeros(dtype, stored.shape);
  // An index is either a position in row-major order or one coordinate per axis.
  const std::vector<std::int64_t> bounds = indices.shape().size() == 2 ? stored.shape : std::vector{dense.size()};
  if (!is_integer(indices.dtype()) || indices.size() != values.size() * std::ssize(bounds)) {
    refuse(stored, "is sparse and needs one integer index for each value");
  }
  std::int64_t next_index = 0;
  const std::size_t width = size_of(dtype);
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::int64_t position = 0;
    for (const std::int64_t bound : bounds) {
      const std::int64_t index = integer_at(indices, next_index++);
      if (index < 0 || index >= bound) refuse(stored, cat({"has the sparse index ", index, ", which is out of range"}));
      position = position * bound + index;
    }
    std::memcpy(static_cast<char*>(dense.mutable_data()) + position * width, text_of(values).data() + i * width, width);
  }
  return dtype == DType::string ? Tensor::copy_of(dtype, stored.shape, dense.data()) : dense;
}

}  // namespace shapevm::onnx
