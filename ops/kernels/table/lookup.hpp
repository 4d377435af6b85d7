// Hash tables over the rows of a tensor of keys. Every operand is dense.
//
// Building one is a kernel of its own, so that for constant keys it runs once, at load.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// The length of the index for that many keys.
inline Dim index_size(Dim keys) { return keys * 2 + 1; }

/// (keys[count] or int64 keys[count, width]) -> int32 index. Keys are int64, float64 or strings.
KernelPlan plan_key_index(const KernelRequest& request);
/// (x, keys[count], index) -> int64: for each element, the position of the last equal key, or -1.
KernelPlan plan_lookup(const KernelRequest& request);
/// (tokens[rows, length], ngrams[count, width], index, columns[count]) -> float32[rows, size].
KernelPlan plan_ngram_counts(const KernelRequest& request, std::int64_t max_skip);

}  // namespace shapevm::ops
