// The name of the file that holds a saved program's weights. The user did not choose it, so it may destroy nothing.
#pragma once

#include <span>
#include <string>

#include "shapevm/named_tensor.hpp"

namespace shapevm::bytecode {

/// What a saved program records as its "weights_digest", to know the file later as its own.
std::string digest_of(std::span<const NamedTensor> weights);

/// For the program at "m.json": the file that it names, if that still has the digest that it records. Otherwise the
/// first of "m.safetensors", "m.1.safetensors", ... that does not exist.
std::string weights_path_for(const std::string& program_path);

}  // namespace shapevm::bytecode
