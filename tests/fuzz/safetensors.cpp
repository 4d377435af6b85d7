#include "core/files/safetensors.hpp"

#include "tests/fuzz/fuzz.hpp"

void fuzz(std::string_view bytes) {
  for (const auto& [name, value] : shapevm::safetensors::parse(as_file(bytes), "file")) touch(value);
}
