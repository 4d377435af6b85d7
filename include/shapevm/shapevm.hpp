// The whole C++ interface of ShapeVM.
//
//   shapevm::VM vm(shapevm::Program::load("model.onnx"));
//   auto outputs = vm.run({{"x", shapevm::Tensor::borrow(shapevm::DType::float32, shape, data)}});
//
// Failures are thrown as shapevm::Error, or as std::bad_alloc where not even an Error can be built.
#pragma once

#include "shapevm/compare.hpp"
#include "shapevm/custom_operator.hpp"
#include "shapevm/debugger.hpp"
#include "shapevm/dtype.hpp"
#include "shapevm/error.hpp"
#include "shapevm/files.hpp"
#include "shapevm/isa.hpp"
#include "shapevm/library.hpp"
#include "shapevm/profile.hpp"
#include "shapevm/program.hpp"
#include "shapevm/stream.hpp"
#include "shapevm/tensor.hpp"
#include "shapevm/vm.hpp"
