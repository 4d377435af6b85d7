// The command's readers of tensor files and of maps. The first byte chooses one.
#include "cli/inputs/tensor_files.hpp"

#include "cli/inputs/maps.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace shapevm;

void fuzz(std::string_view bytes) {
  if (bytes.empty()) return;
  constexpr const char* paths[] = {"/nowhere/a.npz", "/nowhere/a.pb", "/nowhere/a.json", "/nowhere/a.safetensors",
                                   "/nowhere/a.npy"};
  constexpr ValueKind maps[] = {ValueKind::integer_map, ValueKind::string_map, ValueKind::integer_maps,
                                ValueKind::string_maps};
  const std::size_t choice = static_cast<unsigned char>(bytes[0]) % (std::size(paths) + std::size(maps));
  const auto wanted = static_cast<DType>(bytes.size() % dtype_count);
  bytes.remove_prefix(1);
  if (choice >= std::size(paths)) {
    return touch(cli::parse_map(bytes, "a.json", {.dtype = wanted, .kind = maps[choice - std::size(paths)]}));
  }
  const auto dtype_of = [&](std::string_view name) { return name == "x" ? std::nullopt : std::optional(wanted); };
  for (const NamedTensor& tensor : cli::parse_tensors(as_file(bytes), paths[choice], dtype_of)) touch(tensor.value);
}
