#include "core/files/npy.hpp"

#include "tests/fuzz/fuzz.hpp"

void fuzz(std::string_view bytes) { touch(shapevm::npy::parse(as_file(bytes), "file")); }
