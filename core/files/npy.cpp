#include "core/files/npy.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <vector>

#include "core/files/mapped_file.hpp"
#include "core/object.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::npy {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// In the order of DType.
constexpr std::string_view type_codes[] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2",
                                           "u4", "u8", "f2", "V2", "f4", "f8"};

[[noreturn]] void damaged(std::string_view message) { throw Error(ErrorCode::invalid_file, std::string(message)); }

struct Header {
  DType dtype = DType::float32;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<std::int64_t> shape;
};

/// Reads the header's Python dictionary.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  Header parse() {
    std::vector<std::string_view> missing = {"descr", "fortran_order", "shape"};
    expect("{");
    while (!take("}")) {
      const std::string_view key = string();
      if (std::erase(missing, key) == 0) damaged(cat({"the header has a duplicate or unknown key ", quote(key)}));
      expect(":");
      if (key == "descr") {
        descriptor();
      } else if (key == "shape") {
        shape();
      } else {
        header_.fortran_order = take("True");
        if (!header_.fortran_order) expect("False");
      }
      take(",");
    }
    if (!missing.empty()) damaged(cat({"the header has no ", quote(missing.front())}));
    return header_;
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  [[noreturn]] void expected(std::string_view what) const {
    damaged(cat({"the header is damaged: expected ", what, " before ", quote(rest_.substr(0, 20))}));
  }

  void expect(std::string_view token) {
    if (!take(token)) expected(quote(token));
  }

  std::string_view string() {
    const char mark = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const std::size_t length = rest_.find(mark);
    if (mark == '\0' || length == std::string_view::npos) expected("a string");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }

  void descriptor() {
    if (take("[")) throw Error(ErrorCode::unsupported, "the array has a structured dtype: save one field at a time");
    const std::string_view written = string();
    header_.big_endian = written.starts_with('>');
    const std::string_view code = written.substr(written.find_first_of("<>|=") == 0 ? 1 : 0);
    if (code.starts_with('O')) {
      throw Error(ErrorCode::unsupported, "the array holds pickled Python objects: save it with a numeric dtype");
    }
    const auto* found = std::find(std::begin(type_codes), std::end(type_codes), code);
    if (found == std::end(type_codes)) {
      throw Error(ErrorCode::unsupported, cat({"dtype ", quote(written),
                                               " is not supported: use bool, an integer or a float of up to 64 bits"}));
    }
    header_.dtype = static_cast<DType>(found - type_codes);
  }

  void shape() {
    expect("(");
    while (!take(")")) {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc()) expected("a size");
      rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
      header_.shape.push_back(size);
      take("L");  // Python 2 wrote this after a long integer.
      if (!take(",")) return expect(")");
    }
  }

  std::string_view rest_;
  Header header_;
};

Tensor from_fortran_order(const Header& header, const char* data) {
  Tensor tensor = Tensor::zeros(header.dtype, header.shape);
  const std::size_t element = size_of(header.dtype);
  const std::size_t rank = header.shape.size();
  std::int64_t strides[limits::rank];
  std::int64_t index[limits::rank] = {};
  for (std::size_t axis = 0; axis < rank; ++axis) {
    strides[axis] = axis == 0 ? static_cast<std::int64_t>(element) : strides[axis - 1] * header.shape[axis - 1];
  }
  auto* out = static_cast<char*>(tensor.mutable_data());
  std::int64_t offset = 0;
  for (const char* end = out + tensor.bytes(); out != end; out += element) {
    std::memcpy(out, data + offset, element);
    for (std::size_t axis = rank; axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < header.shape[axis]) break;
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return tensor;
}

Tensor decode(const Tensor& bytes) {
  std::string_view rest(static_cast<const char*>(bytes.data()), bytes.bytes());
  if (rest.starts_with("PK")) damaged("this is a zip archive, such as .npz: save each array with numpy.save");
  if (rest.starts_with('\x80')) damaged("this is a pickled object: save the array with numpy.save");
  if (!rest.starts_with(magic)) damaged(rest.empty() ? "the file is empty" : "this is not a .npy file");
  const auto take = [&](std::size_t count) {
    if (count > rest.size()) damaged("the file is truncated inside its header");
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  const int version = static_cast<unsigned char>(take(magic.size() + 2)[magic.size()]);
  if (version < 1 || version > 3) {
    throw Error(ErrorCode::unsupported, cat({".npy version ", version, " is not supported, only 1 to 3"}));
  }
  std::uint32_t header_bytes = 0;
  const std::string_view length = take(version == 1 ? 2 : 4);
  std::memcpy(&header_bytes, length.data(), length.size());
  const Header header = HeaderParser(take(header_bytes)).parse();

  const std::size_t needed = checked_bytes(header.dtype, header.shape);
  if (needed != rest.size()) {
    damaged(cat({needed > rest.size() ? "the file is truncated: " : "the file goes on after its array: ", header.dtype,
                 header.shape, " takes ", needed, " bytes, and ", rest.size(), " follow the header"}));
  }
  const std::size_t element = size_of(header.dtype);
  const bool aligned = reinterpret_cast<std::uintptr_t>(rest.data()) % element == 0;
  if (aligned && !header.fortran_order && !header.big_endian) {
    return make_view(bytes, header.dtype, header.shape, rest.data());
  }
  Tensor tensor = header.fortran_order ? from_fortran_order(header, rest.data())
                                       : Tensor::copy_of(header.dtype, header.shape, rest.data());
  if (header.big_endian) {
    auto* data = static_cast<char*>(tensor.mutable_data());
    for (std::size_t at = 0; at < needed; at += element) std::reverse(data + at, data + at + element);
  }
  return tensor;
}

}  // namespace

Tensor parse(const Tensor& bytes, std::string_view source) {
  try {
    return decode(bytes);
  } catch (const Error& error) {
    const ErrorCode code = error.code() == ErrorCode::shape ? ErrorCode::invalid_file : error.code();
    throw Error(code, cat({printable(source), ": ", error.summary()}));
  }
}

Tensor read(const std::string& path) { return parse(map_file(path), path); }

namespace {

template <typename File>
void write_to(File& file, const Tensor& tensor) {
  if (tensor.is_sequence()) throw Error(ErrorCode::unsupported, "a .npy file cannot hold a sequence of tensors");
  std::string sizes;
  for (const std::int64_t size : tensor.shape()) sizes += cat({size, ", "});
  std::string header = cat({"{'descr': '", size_of(tensor.dtype()) == 1 ? "|" : "<",
                            type_codes[static_cast<std::size_t>(tensor.dtype())],
                            "', 'fortran_order': False, 'shape': (", sizes, "), }"});
  constexpr std::size_t preamble = magic.size() + 4;
  header.append(63 - (preamble + header.size()) % 64, ' ');
  header += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size()),
                                          static_cast<char>(header.size() >> 8)};
  file.write(cat({magic, version_and_length, header}));
  file.write(tensor.data(), tensor.bytes());
}

struct StringFile {
  void write(std::string_view text) { output += text; }
  void write(const void* data, std::size_t bytes) { write({static_cast<const char*>(data), bytes}); }

  std::string& output;
};

}  // namespace

void write(OutputFile& file, const Tensor& tensor) { write_to(file, tensor); }

void append(std::string& output, const Tensor& tensor) {
  StringFile file{output};
  write_to(file, tensor);
}

}  // namespace shapevm::npy
