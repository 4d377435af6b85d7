// Turns an ONNX model into bytecode.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "bytecode/program.hpp"
#include "ops/definition/operator.hpp"

namespace shapevm::onnx {

/// `bytes` is a uint8 vector. The program's weights are views of it, or of the external data files beside `path`.
/// With an empty `path`, external data is refused. A node outside ONNX's own domain runs the custom operator named
/// "DOMAIN.TYPE" or, failing that, "TYPE".
/// Throws ErrorCode::invalid_file, invalid_program, unsupported, io or limit.
bytecode::Program import_model(const Tensor& bytes, const std::string& path,
                               std::span<const std::shared_ptr<const ops::Operator>> custom_operators = {});

}  // namespace shapevm::onnx
