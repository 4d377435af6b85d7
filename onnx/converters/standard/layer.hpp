// What the converters of convolutions and pools share with other domains.
#pragma once

#include "onnx/converter.hpp"

namespace shapevm::onnx {

/// The VM's operator `name` on `args`, with those of the node's attributes that it has too.
Value emit_window(const Use& use, std::string_view name, Arguments args);

}  // namespace shapevm::onnx
