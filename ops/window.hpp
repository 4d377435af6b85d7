// The window that slides over the spatial axes in convolution and pooling: its shape rule, and what it computes.
#pragma once

#include "ops/definition/operator.hpp"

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

/// Casts `x` to float32 unless it is float64: the two floats that the kernels take.
Value window_operand(Builder& builder, Value x);

enum class Pooling : std::uint8_t {
  weighted,  ///< A depthwise convolution, whose weights come before x. For the others, x is the only input.
  max,
  max_with_indices,  ///< Indices are the second output.
  max_with_column_major_indices,
  average,
  average_with_padding,
};

/// For dense operands in the program's own order, in which each channel is a plane. Only a single float32 output takes
/// an epilogue.
KernelPlan plan_planar(const KernelRequest& request, const WindowAxes& axes, Pooling pooling);

/// A call of `plan_planar`.
Values slide_over_planes(Builder& builder, Values inputs, const WindowAxes& axes, Pooling pooling);

}  // namespace shapevm::ops
