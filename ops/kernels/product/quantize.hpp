// The kernels that make and open narrow factors. All take dense operands.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// Spreads the fields of each byte over bytes of their own, lowest first. The output's dtype says if they are signed.
struct UnpackBits final : Descriptor {
  explicit UnpackBits(int field_bits) : bits(field_bits) {}
  KernelPlan plan(const KernelRequest& request) const override;

  int bits;
};

/// Dynamic quantization works on pieces of this many elements, or on `most_pieces` longer ones.
inline constexpr std::int64_t quantized_piece = 16384;
inline constexpr std::int64_t most_pieces = 4096;

/// From float32 to [pieces, 2]: the least and the greatest of each piece and 0. A NaN reaches at least one of them.
KernelPlan plan_piece_ranges(const KernelRequest& request);
/// From float32 and those ranges to uint8, the scale and the zero point.
KernelPlan plan_dynamic_quantize(const KernelRequest& request);

}  // namespace shapevm::ops
