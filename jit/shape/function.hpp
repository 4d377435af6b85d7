// Compiles shape programs to x86-64.
#pragma once

#include "jit/code_cache.hpp"
#include "shape/program.hpp"

namespace shapevm::jit {

/// Code of type ShapeFunction, or null where the cache generates none.
const Code* compile_shape_function(CodeCache& cache, const ShapeProgram& program);

}  // namespace shapevm::jit
