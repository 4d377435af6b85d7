// Convolutions and pools on channels-last images, as the graph records them.
#pragma once

#include "ops/window.hpp"

namespace shapevm::ops {

/// The inputs are a dense image [batch, sizes..., channels] and dense weights as the operator has them. The output is
/// [batch, sizes..., filters].
///
/// For 8-bit weights the output is int32, and a third input has their zero point for each filter. The image is then
/// int16 with values from -255 to 255 or, where `takes_bytes` allows it, uint8 with its zero point as a fourth input.
/// Channels that stand for 0 fill each of its groups up to a multiple of 4 bytes.
struct Convolution final : Descriptor {
  WindowAxes axes;
  std::int64_t groups = 1;
  bool is_transposed = false;
  /// Each channel is a group with one filter. Only for float32 weights. The image is float32 too, or uint8 with its
  /// zero point as a third input.
  bool is_depthwise = false;

  KernelPlan plan(const KernelRequest& request) const override;
};

/// The same for one input, of float32 or, for a maximum, of 8 bits. It gives no indices.
struct ChannelPool final : Descriptor {
  WindowAxes axes;
  Pooling pooling = Pooling::max;

  KernelPlan plan(const KernelRequest& request) const override;
};

/// Below this, the channels of a pixel do not fill a vector.
inline constexpr std::int64_t vector_channel_bytes = 32;

KernelPlan plan_depthwise(const KernelRequest& request, const Convolution& convolution);

/// `x` is channels last, with any strides, and `shape` is that of the result. This sets `is_depthwise`.
Value convolve(Builder& builder, Convolution convolution, Value x, Value weights, const Dims& shape);

/// An 8-bit tensor less its zero point, which is null, a scalar or, for weights, a vector.
struct ShiftedBytes {
  Value values;
  Value zero;
};

/// The float32 result of a convolution that `is_depthwise`.
Value filter_bytes(Builder& builder, const Convolution& convolution, ShiftedBytes x, Value weights, const Dims& shape);

/// Whether the CPU multiplies bytes without saturating.
bool takes_bytes(Isa isa);

/// The same with exact int32 sums. `keeps_bytes` says that the kernel `takes_bytes`.
Value convolve_integers(Builder& builder, Convolution convolution, ShiftedBytes x, ShiftedBytes weights,
                        const Dims& shape, bool keeps_bytes = false);

/// The result is float32, or has the dtype of an 8-bit `x` with many channels.
Value pool_channels(Builder& builder, const WindowAxes& axes, Pooling pooling, Value x, const Dims& shape);

}  // namespace shapevm::ops
