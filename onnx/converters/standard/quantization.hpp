// The integer product, which ONNX Runtime's quantized operators are built on too.
#pragma once

#include "onnx/body.hpp"

namespace shapevm::onnx {

/// MatMulInteger. A zero point may be omitted. As a vector, a's is for its rows and b's for its columns.
Value integer_product(Value a, Value a_zero, Value b, Value b_zero);

}  // namespace shapevm::onnx
