#include "compiler/verify/verify.hpp"
#include "onnx/import.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace shapevm;

void fuzz(std::string_view bytes) {
  const vm::Executable executable = compiler::verify(onnx::import_model(as_file(bytes), ""), {});
  for (const Tensor& constant : executable.constants) touch(constant);
}
