#include "cli/inputs/tensor_files.hpp"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <set>

#include "bytecode/json_literal.hpp"
#include "cli/inputs/npz.hpp"
#include "cli/words.hpp"
#include "core/files/mapped_file.hpp"
#include "core/files/npy.hpp"
#include "core/files/safetensors.hpp"
#include "onnx/file/tensor_file.hpp"
#include "shapevm/files.hpp"

namespace shapevm::cli {
namespace {

namespace fs = std::filesystem;

std::vector<NamedTensor> parse_json(std::string_view text, const std::string& path, const DTypeOf& dtype_of) {
  const json::Document document(text, path, ErrorCode::invalid_input);
  const json::Value root = document.root();
  if (root.kind() != json::Kind::object) return {{{}, bytecode::read_tensor(root, dtype_of({}))}};
  std::vector<NamedTensor> tensors;
  for (const json::Value member : root.members()) {
    const std::optional<DType> dtype = dtype_of(member.key());
    const bool is_comment = member.key() == "comment" && member.kind() == json::Kind::string && !dtype;
    if (!is_comment) tensors.push_back({std::string(member.key()), bytecode::read_tensor(member, dtype)});
  }
  return tensors;
}

/// The reverse of `file_name_for`.
std::string name_in(const fs::path& file) {
  const std::string stem = file.stem();
  std::string name;
  for (std::size_t i = 0; i < stem.size(); ++i) {
    unsigned code = 0;
    const bool is_escape = stem[i] == '%' && i + 2 < stem.size() &&
                           std::from_chars(&stem[i + 1], &stem[i + 1] + 2, code, 16).ptr == &stem[i + 1] + 2;
    name += is_escape ? static_cast<char>(code) : stem[i];
    if (is_escape) i += 2;
  }
  return name;
}

/// Files hold each name once, and no sequences. A map is the sequence of its keys and its values.
std::vector<NamedTensor> flattened(std::span<const NamedTensor> tensors) {
  std::vector<NamedTensor> flat;
  std::map<std::string, std::string> owners;
  const auto add = [&](const std::string& owner, const std::string& name, const Tensor& value) {
    const auto [entry, is_new] = owners.emplace(name, owner);
    if (entry->second != owner) refuse("{} is both an output and an item of a sequence", quote(name));
    if (is_new) flat.push_back({name, value});
  };
  for (const auto& [name, value] : tensors) {
    if (!value.is_sequence()) add(name, name, value);
    for (std::size_t i = 0; i < value.items().size(); ++i) add(name, item_name(name, i), value.items()[i]);
  }
  return flat;
}

}  // namespace

std::string_view tensor_extension(std::string_view path) {
  for (const std::string_view extension : {".npy", ".npz", ".safetensors", ".pb", ".json"}) {
    if (path.size() < extension.size()) continue;
    if (strncasecmp(path.data() + path.size() - extension.size(), extension.data(), extension.size()) == 0)
      return extension;
  }
  return {};
}

std::vector<NamedTensor> parse_tensors(const Tensor& bytes, const std::string& path, const DTypeOf& dtype_of) {
  const std::string_view text(static_cast<const char*>(bytes.data()), bytes.bytes());
  std::string_view format = tensor_extension(path);
  if (text.starts_with("\x93NUMPY")) format = ".npy";
  if (text.starts_with("PK\3\4")) format = ".npz";
  if (format == ".npy") return {{{}, npy::parse(bytes, path, dtype_of({}))}};
  if (format == ".npz") return npz::parse(bytes, path, dtype_of);
  if (format == ".pb") return {onnx::parse_tensor_file(bytes, path)};
  if (format == ".json") return parse_json(text, path, dtype_of);
  if (format.empty() && text.find('{', 8) != 8) {
    throw Error(ErrorCode::invalid_file,
                cat({quote(path), " is not a .npy, .npz or safetensors file, and does not end in .pb or .json"}));
  }
  return safetensors::parse(bytes, path);
}

Tensor read_tensor(const std::string& path, std::string_view name, std::optional<DType> dtype) {
  const auto dtype_of = [&](std::string_view each) { return each.empty() || each == name ? dtype : std::nullopt; };
  const std::vector<NamedTensor> tensors = parse_tensors(map_file(path), path, dtype_of);
  const auto named = tensors.size() == 1 ? tensors.begin() : std::ranges::find(tensors, name, &NamedTensor::name);
  if (named == tensors.end())
    refuse("{} holds {}, and none is called {}", quote(path), counted(tensors.size(), "tensor"), quote(name));
  return named->value;
}

std::vector<NamedTensor> read_tensors(const std::string& path, const DTypeOf& dtype_of, const LoneName& lone_name) {
  std::set<fs::path> files = {path};
  std::error_code problem;
  if (fs::is_directory(path, problem)) {
    files.clear();
    for (fs::directory_iterator entry(path, problem), end; !problem && entry != end; entry.increment(problem)) {
      const std::string_view format = tensor_extension(entry->path().native());
      if ((format == ".npy" || format == ".pb") && !entry->path().filename().native().starts_with('.'))
        files.insert(entry->path());
    }
    if (problem)
      throw Error(ErrorCode::io, fmt::format("cannot read the folder {}: {}", quote(path), problem.message()));
    if (files.empty()) refuse("the folder {} has no .npy or .pb file", quote(path));
  }
  std::vector<NamedTensor> all;
  for (const fs::path& file : files) {
    const std::string stem = name_in(file);
    const auto dtype_in_file = [&](std::string_view name) {
      return dtype_of(name.empty() ? lone_name(stem, {}) : name);
    };
    for (NamedTensor& tensor : parse_tensors(map_file(file), file, dtype_in_file)) {
      if (tensor.name.empty() || tensor_extension(file.native()) == ".pb") tensor.name = lone_name(stem, tensor.name);
      if (!tensor.name.empty()) all.push_back(std::move(tensor));
    }
  }
  return all;
}

std::string item_name(std::string_view sequence, std::size_t index) { return fmt::format("{}[{}]", sequence, index); }

void save_tensors(const std::string& destination, std::span<const NamedTensor> tensors) {
  const std::vector<NamedTensor> flat = flattened(tensors);
  const std::string_view format = tensor_extension(destination);
  if (format == ".safetensors") return save_safetensors(destination, flat);
  if (format == ".npz") return npz::save(destination, flat);
  if (format == ".json" || format == ".pb")
    refuse("tensors are written as .npy, .npz or .safetensors, not as {}", format);
  if (format == ".npy") {
    if (flat.size() != 1) refuse("a .npy file holds one tensor, not {}: use a .npz or .safetensors file", flat.size());
    return save_npy(destination, flat.front().value);
  }

  std::error_code problem;
  std::filesystem::create_directories(destination, problem);
  if (problem) {
    throw Error(ErrorCode::io, fmt::format("cannot make the folder {}: {}", quote(destination), problem.message()));
  }
  std::vector<OutputFile> files;
  for (const auto& [name, value] : flat) {
    OutputFile file(fmt::format("{}/{}.npy", destination, file_name_for(name, files.size())));
    npy::write(file, value);
    file.close();
    files.push_back(std::move(file));
  }
  for (OutputFile& file : files) file.commit();
}

}  // namespace shapevm::cli
