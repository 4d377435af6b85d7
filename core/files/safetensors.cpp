#include "core/files/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <set>

#include "core/files/mapped_file.hpp"
#include "core/files/weight_memory.hpp"
#include "core/json.hpp"
#include "core/object.hpp"
#include "core/text.hpp"
#include "core/tiny.hpp"

namespace shapevm::safetensors {
namespace {

struct TypeCode {
  std::string_view code;
  DType dtype;
};

constexpr TypeCode type_codes[] = {{"BOOL", DType::boolean},
                                   {"I8", DType::int8},
                                   {"I16", DType::int16},
                                   {"I32", DType::int32},
                                   {"I64", DType::int64},
                                   {"U8", DType::uint8},
                                   {"U16", DType::uint16},
                                   {"U32", DType::uint32},
                                   {"U64", DType::uint64},
                                   {"F16", DType::float16},
                                   {"BF16", DType::bfloat16},
                                   {"F32", DType::float32},
                                   {"F64", DType::float64},
                                   {"F8_E4M3", DType::float8_e4m3fn},
                                   {"F8_E4M3FNUZ", DType::float8_e4m3fnuz},
                                   {"F8_E5M2", DType::float8_e5m2},
                                   {"F8_E5M2FNUZ", DType::float8_e5m2fnuz},
                                   {"F8_E8M0", DType::float8_e8m0fnu},
                                   {"F6_E2M3", DType::float6_e2m3fn},
                                   {"F6_E3M2", DType::float6_e3m2fn},
                                   {"F4", DType::float4_e2m1fn}};
/// Read as float32, with a last axis for the real and the imaginary part.
constexpr std::string_view complex_code = "C64";
constexpr std::string_view metadata_key = "__metadata__";

std::vector<std::int64_t> sizes_of(json::Value list) {
  std::vector<std::int64_t> sizes;
  for (const json::Value size : list.elements()) {
    sizes.push_back(size.integer());
    if (sizes.back() < 0) size.fail("a size or offset cannot be negative");
  }
  return sizes;
}

/// A tensor as the file holds it.
struct Stored {
  std::string_view name;
  DType dtype;
  std::vector<std::int64_t> shape;
  std::string_view bytes;
};

Stored locate(json::Value description, std::string_view data) {
  const auto field = [&](std::string_view key) {
    for (const json::Value member : description.members()) {
      if (member.key() == key) return member;
    }
    description.fail(cat({"missing key ", quote(key)}));
  };
  const json::Value code = field("dtype");
  const bool is_complex = code.string() == complex_code;
  const auto* found = std::ranges::find(type_codes, is_complex ? "F32" : code.string(), &TypeCode::code);
  if (found == std::end(type_codes)) {
    code.fail(ErrorCode::unsupported, cat({"dtype ", quote(code.string()), " is not supported"}));
  }
  const DType dtype = found->dtype;
  std::vector<std::int64_t> shape = sizes_of(field("shape"));
  if (is_complex) shape.push_back(2);
  std::size_t needed = 0;
  try {
    needed = packed_bytes(dtype, shape);
  } catch (const Error& error) {
    field("shape").fail(error.summary());
  }
  const json::Value written = field("data_offsets");
  const std::vector<std::int64_t> offsets = sizes_of(written);
  if (offsets.size() != 2) written.fail("expected a start and an end");
  if (offsets[1] - offsets[0] != static_cast<std::int64_t>(needed)) {
    written.fail(cat({dtype, shape, " takes ", needed, " bytes, not ", offsets[1] - offsets[0]}));
  }
  if (static_cast<std::size_t>(offsets[1]) > data.size()) {
    written.fail(cat({"the file is truncated: the tensor ends at byte ", offsets[1], " of ", data.size()}));
  }
  return {description.key(), dtype, std::move(shape), data.substr(static_cast<std::size_t>(offsets[0]), needed)};
}

/// The format forbids it, and it would let a small file ask for many copies of its data.
void refuse_overlap(const std::vector<Stored>& entries, std::string_view source) {
  std::vector<std::pair<const char*, const Stored*>> starts;
  for (const Stored& entry : entries) {
    if (!entry.bytes.empty()) starts.emplace_back(entry.bytes.data(), &entry);
  }
  std::sort(starts.begin(), starts.end());
  for (std::size_t i = 1; i < starts.size(); ++i) {
    const auto [start, entry] = starts[i - 1];
    if (start + entry->bytes.size() <= starts[i].first) continue;
    throw Error(ErrorCode::invalid_file, cat({printable(source), ": the data of ", quote(entry->name), " and ",
                                              quote(starts[i].second->name), " overlap"}));
  }
}

}  // namespace

std::vector<NamedTensor> parse(const Tensor& bytes, std::string_view source) {
  const std::string_view file(static_cast<const char*>(bytes.data()), bytes.bytes());
  const auto refuse = [&](std::string_view message) {
    throw Error(ErrorCode::invalid_file, cat({printable(source), ": ", message}));
  };
  if (file.starts_with("version https://git-lfs")) refuse("this is a Git LFS pointer: run 'git lfs pull' for the file");
  std::uint64_t header_bytes = 0;
  if (file.size() <= sizeof header_bytes) refuse("the file is too short to be a safetensors file");
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  const std::string_view rest = file.substr(sizeof header_bytes);
  if (header_bytes > rest.size()) {
    refuse(rest[0] == '{' ? "the file is truncated inside its header" : "this is not a safetensors file");
  }

  const json::Document header(rest.substr(0, header_bytes), cat({source, ", header"}), ErrorCode::invalid_file);
  std::vector<Stored> located;
  for (const json::Value member : header.root().members()) {
    if (member.key() != metadata_key) located.push_back(locate(member, rest.substr(header_bytes)));
  }
  refuse_overlap(located, source);
  std::vector<NamedTensor> entries;
  for (const auto& [name, dtype, shape, data] : located) {
    Tensor& value = entries.emplace_back(NamedTensor{std::string(name), {}}).value;
    if (!is_packed_in_files(dtype) && reinterpret_cast<std::uintptr_t>(data.data()) % size_of(dtype) == 0) {
      value = make_view(bytes, dtype, shape, data.data());
      continue;
    }
    value = is_packed_in_files(dtype) ? unpack(dtype, shape, data.data()) : Tensor::copy_of(dtype, shape, data.data());
    evict_pages(bytes, data.data(), data.size());
  }
  return entries;
}

bool can_hold(const Tensor& tensor) {
  const bool has_code = std::ranges::count(type_codes, tensor.dtype(), &TypeCode::dtype) > 0;
  return !tensor.is_sequence() && has_code && tensor.size() % 8 * traits_of(tensor.dtype()).bits % 8 == 0;
}

std::vector<NamedTensor> read(const std::string& path) { return parse(map_file(path), path); }

namespace {

std::size_t stored_bytes(const Tensor& tensor) { return packed_bytes(tensor.dtype(), tensor.shape()); }

/// Gives the file's pieces to `put(data, bytes)`, in order, after its whole size to `expect(bytes)`.
template <typename Expect, typename Put>
void encode(std::span<const NamedTensor> entries, const Expect& expect, const Put& put) {
  // The format allows no padding, so wider elements go first.
  std::vector<const Tensor*> stored;
  std::vector<std::size_t> offsets(entries.size());
  std::size_t end = 0;
  for (const std::size_t element : {8, 4, 2, 1}) {
    for (std::size_t i = 0; i < entries.size(); ++i) {
      if (size_of(entries[i].value.dtype()) != element) continue;
      stored.push_back(&entries[i].value);
      offsets[i] = std::exchange(end, end + stored_bytes(entries[i].value));
    }
  }

  std::set<std::string> keys;
  std::string header = "{";
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto& [name, value] = entries[i];
    const std::string key = json::quoted(name);
    const std::string obstacle = value.kind() == ValueKind::sequence ? "it is a sequence"
                                 : value.is_sequence()               ? "it is not a tensor"
                                 : !can_hold(value) ? cat({"the format has no form for ", value.dtype(), value.shape()})
                                 : name == metadata_key     ? "the name is reserved"
                                 : !keys.insert(key).second ? "two tensors have that name"
                                                            : "";
    if (!obstacle.empty()) {
      throw Error(ErrorCode::unsupported, cat({"a safetensors file cannot hold ", quote(name), ": ", obstacle}));
    }
    header += cat({i == 0 ? "" : ",", key, R"(:{"dtype":")",
                   std::ranges::find(type_codes, value.dtype(), &TypeCode::dtype)->code, R"(","shape":)", value.shape(),
                   R"(,"data_offsets":[)", offsets[i], ",", offsets[i] + stored_bytes(value), "]}"});
  }
  header += '}';
  std::uint64_t header_bytes = header.size();
  header_bytes += -(sizeof header_bytes + header_bytes) % 64;  // The data then starts on a cache line.
  header.resize(header_bytes, ' ');
  expect(sizeof header_bytes + header.size() + end);
  put(&header_bytes, sizeof header_bytes);
  put(header.data(), header.size());
  for (const Tensor* tensor : stored) {
    const Tensor loan = borrow_weight(*tensor);
    put((is_packed_in_files(loan.dtype()) ? pack(loan) : loan).data(), stored_bytes(loan));
  }
}

}  // namespace

void write(OutputFile& file, std::span<const NamedTensor> entries) {
  encode(
      entries, [](std::size_t) {}, [&](const void* data, std::size_t bytes) { file.write(data, bytes); });
}

void append(std::string& output, std::span<const NamedTensor> entries) {
  encode(
      entries, [&](std::size_t bytes) { output.reserve(output.size() + bytes); },
      [&](const void* data, std::size_t bytes) { output.append(static_cast<const char*>(data), bytes); });
}

}  // namespace shapevm::safetensors
