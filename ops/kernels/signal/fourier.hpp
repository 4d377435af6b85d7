// The discrete Fourier transform along one axis of a dense float32 or float64 tensor.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

struct Fourier {
  int axis = 0;
  bool is_inverse = false;
  /// The input holds only the first half of a real signal's spectrum.
  bool is_half_given = false;
};

/// The last axis of the input and of the output has the constant size 1 for real numbers or 2 for complex ones. Along
/// `how.axis`, the input is cut or padded to `length`, which is positive, and the output takes the first results.
KernelPlan plan_fourier(const KernelRequest& request, Fourier how, Dim length);

}  // namespace shapevm::ops
