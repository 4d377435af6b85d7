// What the fuzz targets share. Each defines `fuzz`, from which shapevm::Error may escape and nothing else.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <string_view>

#include "shapevm/error.hpp"
#include "shapevm/tensor.hpp"

void fuzz(std::string_view bytes);

/// A copy of exactly that length, so that the sanitizer sees a read past its end.
inline shapevm::Tensor as_file(std::string_view bytes) {
  const std::int64_t shape[] = {std::ssize(bytes)};
  return shapevm::Tensor::copy_of(shapevm::DType::uint8, shape, bytes.data());
}

/// Reads every element.
inline void touch(const shapevm::Tensor& tensor) {
  for (const shapevm::Tensor& item : tensor.items()) touch(item);
  if (!tensor.is_sequence()) shapevm::Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.data());
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  try {
    fuzz({reinterpret_cast<const char*>(data), size});
  } catch (const shapevm::Error& error) {
    // Whatever a file holds, a message must be safe on a terminal.
    for (const char letter : std::string_view(error.what())) {
      if (letter != '\n' && static_cast<unsigned char>(letter) < 0x20) std::abort();
    }
  }
  return 0;
}
