// Loads a JSON program or an ONNX model, and runs it under a budget.
#include "tests/fuzz/run_limited.hpp"

void fuzz(std::string_view bytes) { run_limited(bytes, bytes.size()); }
