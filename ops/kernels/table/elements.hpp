// Elementwise kernels for tiny numbers and strings. Every operand is dense.
#pragma once

#include "core/tiny.hpp"
#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// (x) -> the same bytes.
KernelPlan plan_byte_copy(const KernelRequest& request);
/// (bytes, table[256]) -> the table's entry for each byte.
KernelPlan plan_byte_table(const KernelRequest& request);
/// (float32 or float64) -> a tiny float.
KernelPlan plan_tiny_rounding(const KernelRequest& request, TinyRounding rounding);
/// (strings) -> int64, uint64, float32 or float64. Fails on what is no number.
KernelPlan plan_number_parsing(const KernelRequest& request);
/// (strings, strings) -> bool.
KernelPlan plan_string_equality(const KernelRequest& request);

}  // namespace shapevm::ops
