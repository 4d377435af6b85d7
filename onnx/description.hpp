// What a model says about itself, which has no part in a run.
#pragma once

#include "bytecode/program.hpp"
#include "onnx/file/model.hpp"

namespace shapevm::onnx {

/// Gives the program that was made from `model` its metadata, its provenance and the declared shapes of its outputs.
void add_description(const Model& model, bytecode::Program& program);

}  // namespace shapevm::onnx
