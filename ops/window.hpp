// The window that slides over the spatial axes in convolution and pooling: its shape rule, and the kernels' plans.
#pragma once

#include "ops/operator.hpp"

namespace shapevm::ops {

/// Along one axis, tap t of position p reads the element p * stride + t * dilation - pad_before.
struct WindowAxis {
  Dim size;  ///< Of the image that is read.
  Dim taps;
  Dim stride = 1;
  Dim dilation = 1;
  Dim pad_before = 0;
  Dim pad_after = 0;
  Dim positions;

  Dim span() const { return (taps - 1) * dilation + 1; }
};

using WindowAxes = std::vector<WindowAxis>;

/// `kernel_shape`, `strides`, `pads`, `dilations` and `auto_pad`, followed by `more`.
std::vector<AttributeSpec> window_attributes(bool needs_kernel_shape, const std::vector<AttributeSpec>& more);

/// The checked taps, strides, dilations and explicit pads for `x`. Without `weights`, `kernel_shape` gives the taps.
WindowAxes read_window(Builder& builder, const Attributes& attrs, Value x, Value weights);

/// `read_window` completed with the sizes of `x`, automatic pads and the number of positions.
WindowAxes slide_window(Builder& builder, const Attributes& attrs, Value x, Value weights);

/// [batch, channels, positions...]
Dims windowed_shape(Dim batch, Dim channels, const WindowAxes& axes);

/// Casts `x` to float32 unless it is float64: the two dtypes that the kernels take. The result is dense.
Value window_operand(Builder& builder, Value x);

// Inputs are dense. Those kernels that have one float32 output take an epilogue.

/// The inputs are weights [m, c / groups, taps...], x [n, c, sizes...] and perhaps a bias [m].
KernelPlan plan_conv(const KernelRequest& request, const WindowAxes& axes, std::int64_t groups);

enum class Pooling : std::uint8_t {
  weighted,  ///< A depthwise convolution, with the inputs of `plan_conv`. For the others, x is the only input.
  max,
  max_with_indices,  ///< Indices are the second output.
  max_with_column_major_indices,
  average,
  average_with_padding,
};

KernelPlan plan_pool(const KernelRequest& request, const WindowAxes& axes, Pooling pooling);

/// The second half of a transposed convolution: adds each of [n, m, taps, positions] to the element of
/// [n, m, sizes...] that a window would have read it from. A bias [m] may be the second input. Takes no epilogue.
KernelPlan plan_overlap_add(const KernelRequest& request, const WindowAxes& axes);

}  // namespace shapevm::ops
