#include "core/files/npy.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <optional>
#include <vector>

#include "core/elements.hpp"
#include "core/files/mapped_file.hpp"
#include "core/object.hpp"
#include "core/text.hpp"
#include "core/utf8.hpp"
#include "shapevm/error.hpp"

namespace shapevm::npy {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::pair<std::string_view, DType> type_codes[] = {
    {"b1", DType::boolean}, {"i1", DType::int8},    {"i2", DType::int16},    {"i4", DType::int32},
    {"i8", DType::int64},   {"u1", DType::uint8},   {"u2", DType::uint16},   {"u4", DType::uint32},
    {"u8", DType::uint64},  {"f2", DType::float16}, {"V2", DType::bfloat16}, {"f4", DType::float32},
    {"f8", DType::float64}};

[[noreturn]] void damaged(std::string_view message) { throw Error(ErrorCode::invalid_file, std::string(message)); }

struct Header {
  DType dtype = DType::float32;
  /// Strings lie in `characters` units each, padded with zeros. A unit is a byte or, for 4, a code point.
  std::int64_t characters = 0;
  std::size_t unit = 0;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<std::int64_t> shape;
};

/// Reads the header's Python dictionary.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, std::optional<DType> wanted) : rest_(text), wanted_(wanted) {}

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
      throw Error(ErrorCode::unsupported,
                  "the array holds pickled Python objects: save numbers, or text after astype(str)");
    }
    const char* const end = code.data() + code.size();
    if (code.starts_with('U') || code.starts_with('S')) {
      header_.dtype = DType::string;
      header_.unit = code[0] == 'U' ? 4 : 1;
      if (std::from_chars(code.data() + 1, end, header_.characters).ptr == end && header_.characters > 0) return;
    }
    // ml_dtypes saves all its numbers of one byte in these two ways.
    if (code == "V1" || code == "f1") {
      if (!wanted_ || !is_tiny(*wanted_)) {
        throw Error(ErrorCode::unsupported,
                    "the file does not say which dtype of 8 bits or fewer it holds: use safetensors");
      }
      header_.dtype = *wanted_;
      return;
    }
    const auto* found = std::ranges::find(type_codes, code, &std::pair<std::string_view, DType>::first);
    if (found == std::end(type_codes)) {
      throw Error(
          ErrorCode::unsupported,
          cat({"dtype ", quote(written), " is not supported: use bool, text, an integer or a float of up to 64 bits"}));
    }
    header_.dtype = found->second;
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
  std::optional<DType> wanted_;
  Header header_;
};

/// `element` is the bytes of one number or string.
void from_fortran_order(const Header& header, std::size_t element, const char* data, Tensor& tensor) {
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
}

/// `units` has the header's shape and then an axis of characters, in C order and native byte order.
Tensor to_strings(const Header& header, const Tensor& units) {
  const auto count = static_cast<std::size_t>(units.size() / header.characters);
  std::vector<std::string> texts(count);
  std::int64_t next = 0;
  for (std::string& text : texts) {
    for (const std::int64_t end = next + header.characters; next < end; ++next) {
      const std::int64_t character = integer_at(units, next);
      if (character > 0x10ffff || (character >= 0xd800 && character <= 0xdfff))
        damaged("a string is not valid Unicode");
      header.unit == 1 ? text.push_back(static_cast<char>(character))
                       : utf8::append(text, static_cast<char32_t>(character));
    }
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return Tensor::strings(header.shape, std::vector<std::string_view>(texts.begin(), texts.end()));
}

Tensor decode(const Tensor& bytes, std::optional<DType> wanted) {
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
  const Header header = HeaderParser(take(header_bytes), wanted).parse();

  const bool is_text = header.dtype == DType::string;
  const DType dtype = !is_text ? header.dtype : header.unit == 1 ? DType::uint8 : DType::uint32;
  std::vector<std::int64_t> shape = header.shape;
  if (is_text) shape.push_back(header.characters);
  const std::size_t needed = checked_bytes(dtype, shape);
  if (needed != rest.size()) {
    damaged(cat({needed > rest.size() ? "the file is truncated: " : "the file goes on after its array: ", header.dtype,
                 header.shape, " takes ", needed, " bytes, and ", rest.size(), " follow the header"}));
  }
  const std::size_t unit = size_of(dtype);
  const bool aligned = reinterpret_cast<std::uintptr_t>(rest.data()) % unit == 0;
  Tensor tensor;
  if (aligned && !header.fortran_order && !header.big_endian) {
    tensor = make_view(bytes, dtype, shape, rest.data());
  } else {
    tensor = Tensor::copy_of(dtype, shape, rest.data());
    if (header.fortran_order && needed > 0)
      from_fortran_order(header, unit * (is_text ? header.characters : 1), rest.data(), tensor);
    auto* data = static_cast<char*>(tensor.mutable_data());
    for (std::size_t at = 0; header.big_endian && at < needed; at += unit) std::reverse(data + at, data + at + unit);
  }
  return is_text ? to_strings(header, tensor) : tensor;
}

}  // namespace

Tensor parse(const Tensor& bytes, std::string_view source, std::optional<DType> wanted) {
  try {
    return decode(bytes, wanted);
  } catch (const Error& error) {
    const ErrorCode code = error.code() == ErrorCode::shape ? ErrorCode::invalid_file : error.code();
    throw Error(code, cat({printable(source), ": ", error.summary()}));
  }
}

Tensor read(const std::string& path) { return parse(map_file(path), path); }

namespace {

/// Gives the next character, and drops it from `text`.
char32_t take_character(std::string_view& text) {
  const std::optional<char32_t> character = utf8::take(text);
  if (!character) throw Error(ErrorCode::unsupported, "a .npy file cannot hold a string that is not valid UTF-8");
  return *character;
}

/// The characters of the longest string, and at least 1.
std::size_t string_width(const Tensor& strings) {
  std::size_t width = 1;
  for (std::int64_t i = 0; i < strings.size(); ++i) {
    std::string_view rest = strings.string_at(i);
    if (rest.ends_with('\0'))
      throw Error(ErrorCode::unsupported, "a .npy file cannot hold a string that ends in a zero byte");
    std::size_t length = 0;
    for (; !rest.empty(); ++length) take_character(rest);
    width = std::max(width, length);
  }
  return width;
}

std::string descriptor_of(DType dtype, std::size_t width) {
  if (dtype == DType::string) return cat({"<U", width});
  if (is_tiny(dtype)) return "|V1";
  return cat({size_of(dtype) == 1 ? "|" : "<",
              std::ranges::find(type_codes, dtype, &std::pair<std::string_view, DType>::second)->first});
}

template <typename File>
void write_to(File& file, const Tensor& tensor) {
  if (tensor.is_sequence()) throw Error(ErrorCode::unsupported, "a .npy file cannot hold a sequence of tensors");
  const std::size_t width = tensor.dtype() == DType::string ? string_width(tensor) : 0;
  std::string sizes;
  for (const std::int64_t size : tensor.shape()) sizes += cat({size, ", "});
  std::string header = cat(
      {"{'descr': '", descriptor_of(tensor.dtype(), width), "', 'fortran_order': False, 'shape': (", sizes, "), }"});
  constexpr std::size_t preamble = magic.size() + 4;
  header.append(63 - (preamble + header.size()) % 64, ' ');
  header += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size()),
                                          static_cast<char>(header.size() >> 8)};
  file.write(cat({magic, version_and_length, header}));
  if (width == 0) return file.write(tensor.data(), tensor.bytes());
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    std::u32string characters;
    for (std::string_view rest = tensor.string_at(i); !rest.empty();) characters += take_character(rest);
    characters.resize(width);
    file.write(characters.data(), width * sizeof(char32_t));
  }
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
