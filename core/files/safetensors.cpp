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

namespace shapevm::safetensors {
namespace {

/// In the order of DType.
constexpr std::string_view type_codes[] = {"BOOL", "I8",  "I16", "I32",  "I64", "U8", "U16",
                                           "U32",  "U64", "F16", "BF16", "F32", "F64"};
constexpr std::string_view metadata_key = "__metadata__";

std::vector<std::int64_t> sizes_of(json::Value list) {
  std::vector<std::int64_t> sizes;
  for (const json::Value size : list.elements()) {
    sizes.push_back(size.integer());
    if (sizes.back() < 0) size.fail("a size or offset cannot be negative");
  }
  return sizes;
}

/// A view of `data`, aligned or not.
Tensor view_of(json::Value description, const Tensor& file, std::string_view data) {
  const auto field = [&](std::string_view key) {
    for (const json::Value member : description.members()) {
      if (member.key() == key) return member;
    }
    description.fail(cat({"missing key ", quote(key)}));
  };
  const json::Value code = field("dtype");
  const auto* found = std::find(std::begin(type_codes), std::end(type_codes), code.string());
  if (found == std::end(type_codes)) {
    code.fail(ErrorCode::unsupported, cat({"dtype ", quote(code.string()), " is not supported"}));
  }
  const auto dtype = static_cast<DType>(found - type_codes);
  const std::vector<std::int64_t> shape = sizes_of(field("shape"));
  std::size_t needed = 0;
  try {
    needed = checked_bytes(dtype, shape);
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
  return make_view(file, dtype, shape, data.data() + offsets[0]);
}

/// The format forbids it, and it would let a small file ask for many copies of its data.
void refuse_overlap(const std::vector<NamedTensor>& entries, std::string_view source) {
  std::vector<std::pair<const char*, const NamedTensor*>> starts;
  for (const NamedTensor& entry : entries) {
    if (entry.value.bytes() > 0) starts.emplace_back(static_cast<const char*>(entry.value.data()), &entry);
  }
  std::sort(starts.begin(), starts.end());
  for (std::size_t i = 1; i < starts.size(); ++i) {
    const auto [start, entry] = starts[i - 1];
    if (start + entry->value.bytes() <= starts[i].first) continue;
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
  std::vector<NamedTensor> entries;
  for (const json::Value member : header.root().members()) {
    if (member.key() == metadata_key) continue;
    entries.push_back({std::string(member.key()), view_of(member, bytes, rest.substr(header_bytes))});
  }
  refuse_overlap(entries, source);
  for (auto& [name, value] : entries) {
    if (reinterpret_cast<std::uintptr_t>(value.data()) % size_of(value.dtype()) == 0) continue;
    Tensor copy = Tensor::copy_of(value.dtype(), value.shape(), value.data());
    evict_pages(value, value.data(), value.bytes());
    value = std::move(copy);
  }
  return entries;
}

std::vector<NamedTensor> read(const std::string& path) { return parse(map_file(path), path); }

namespace {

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
      offsets[i] = std::exchange(end, end + entries[i].value.bytes());
    }
  }

  std::set<std::string> keys;
  std::string header = "{";
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto& [name, value] = entries[i];
    const std::string key = json::quoted(name);
    const char* obstacle = value.is_sequence()        ? "it is a sequence"
                           : name == metadata_key     ? "the name is reserved"
                           : !keys.insert(key).second ? "two tensors have that name"
                                                      : nullptr;
    if (obstacle != nullptr) {
      throw Error(ErrorCode::unsupported, cat({"a safetensors file cannot hold ", quote(name), ": ", obstacle}));
    }
    header += cat({i == 0 ? "" : ",", key, R"(:{"dtype":")", type_codes[static_cast<std::size_t>(value.dtype())],
                   R"(","shape":)", value.shape(), R"(,"data_offsets":[)", offsets[i], ",", offsets[i] + value.bytes(),
                   "]}"});
  }
  header += '}';
  std::uint64_t header_bytes = header.size();
  header_bytes += -(sizeof header_bytes + header_bytes) % 64;  // The data then starts on a cache line.
  header.resize(header_bytes, ' ');
  expect(sizeof header_bytes + header.size() + end);
  put(&header_bytes, sizeof header_bytes);
  put(header.data(), header.size());
  for (const Tensor* tensor : stored) put(borrow_weight(*tensor).data(), tensor->bytes());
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
