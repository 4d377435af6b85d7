#include "bytecode/weights_file.hpp"

#include <sys/stat.h>

#include <functional>

#include "core/files/mapped_file.hpp"
#include "core/files/safetensors.hpp"
#include "core/files/weight_memory.hpp"
#include "core/json.hpp"
#include "core/text.hpp"

namespace shapevm::bytecode {
namespace {

std::string_view bytes_of(const Tensor& tensor) { return {static_cast<const char*>(tensor.data()), tensor.bytes()}; }

/// The weights that an earlier save wrote for the program at `program_path`, or nothing.
std::string earlier_weights(const std::string& program_path, const std::string& stem) {
  struct stat status {};
  if (stat(program_path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  try {
    const Tensor text = map_file(program_path);
    const json::Document document(bytes_of(text), program_path, ErrorCode::invalid_program);
    std::string_view name, digest;
    for (const json::Value member : document.root().members()) {
      if (member.key() == "weights") name = member.string();
      if (member.key() == "weights_digest") digest = member.string();
    }
    std::string path = cat({program_path.substr(0, program_path.rfind('/') + 1), name});
    // A copy of another program's JSON file names that program's weights.
    if (!path.starts_with(stem + ".") || !path.ends_with(".safetensors")) return {};
    const std::string_view number = std::string_view(path).substr(stem.size(), path.rfind('.') - stem.size());
    if (number.find_first_not_of("0123456789", 1) != std::string_view::npos) return {};
    if (digest.empty() || lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
    return digest_of(safetensors::read(path)) == digest ? path : std::string();
  } catch (const Error&) {
    return {};  // What cannot be read proves nothing.
  }
}

}  // namespace

std::string digest_of(std::span<const NamedTensor> weights) {
  const std::hash<std::string_view> hash;
  std::size_t digest = 0;
  for (const auto& [name, value] : weights) {
    digest =
        hash(cat({digest, json::quoted(name), value.dtype(), value.shape(), hash(bytes_of(borrow_weight(value)))}));
  }
  return std::to_string(digest);
}

std::string weights_path_for(const std::string& program_path) {
  const std::string stem = program_path.substr(0, program_path.size() - (program_path.ends_with(".json") ? 5 : 0));
  std::string path = earlier_weights(program_path, stem);
  if (!path.empty()) return path;
  path = stem + ".safetensors";
  struct stat status {};
  for (int number = 1; lstat(path.c_str(), &status) == 0; ++number) path = cat({stem, ".", number, ".safetensors"});
  return path;
}

}  // namespace shapevm::bytecode
