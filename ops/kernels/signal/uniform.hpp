// Kernels for random numbers: one draws a key from the VM, and one spreads a key over a tensor.
#pragma once

#include <optional>

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Has no input, and one uint64 scalar as its output.
KernelPlan plan_random_key(std::optional<std::uint64_t> seed);

/// The input is a key. The output is float32 or float64, and gets multiples of 2^-`bits` from 0 up to but without 1.
KernelPlan plan_uniform(const KernelRequest& request, int bits);

}  // namespace shapevm::ops
