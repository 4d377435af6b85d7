// The command's readers of .npz, ONNX tensor and JSON files. The first byte chooses the extension.
#include "cli/inputs/tensor_files.hpp"

#include "tests/fuzz/fuzz.hpp"

using namespace shapevm;

void fuzz(std::string_view bytes) {
  if (bytes.empty()) return;
  const char* const paths[] = {"/nowhere/file.npz", "/nowhere/file.pb", "/nowhere/file.json"};
  const auto dtype_of = [](std::string_view name) {
    return name.empty() ? std::nullopt
                        : std::optional(static_cast<DType>(static_cast<unsigned char>(name[0]) % dtype_count));
  };
  for (const NamedTensor& tensor :
       cli::parse_tensors(as_file(bytes.substr(1)), paths[static_cast<unsigned char>(bytes[0]) % 3], dtype_of)) {
    touch(tensor.value);
  }
}
