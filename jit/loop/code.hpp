// Compiles a fused loop to AVX2 or AVX-512.
#pragma once

#include <cstddef>
#include <cstdint>

#include "jit/code_cache.hpp"
#include "jit/loop/pattern.hpp"

namespace shapevm::jit {

/// `data` has a pointer per operand and `sizes` an entry per axis, of which only the last may be 0.
/// `strides[axis * operands + operand]` counts elements. The last axis's are not read.
using LoopFunction = void (*)(void* const* data, const std::int64_t* sizes, const std::int64_t* strides,
                              std::byte* scratch);

struct LoopCode {
  const Code* code = nullptr;  ///< Of type LoopFunction.
  /// The scratch that it needs, with the columns rounded up to a multiple of 16.
  int scratch_bytes_per_column = 0;
  int least_scratch_columns = 0;
};

/// No step may be Motion::any. Gives no code where the cache generates none, or the formula has a term with no vector
/// form. A long row with reductions calls `may_continue` now and then, and the code returns if that gives false.
LoopCode compile_loop(CodeCache& cache, const LoopPattern& pattern, bool (*may_continue)());

}  // namespace shapevm::jit
