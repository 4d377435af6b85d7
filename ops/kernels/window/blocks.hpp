// What all channels-last windows share: cutting the result into blocks, and the epilogue on each finished block.
#pragma once

#include "ops/kernels/window/strips.hpp"
#include "ops/window.hpp"

namespace shapevm::ops {

/// Computes the blocks of one kernel. Immutable.
class WindowMethod {
 public:
  virtual ~WindowMethod() = default;
  /// `args.slots` starts with the method's own.
  virtual void compute(const KernelArgs& args, const WindowBlock& block) const noexcept = 0;
  virtual std::string describe() const = 0;
  virtual std::vector<const jit::Code*> code() const = 0;
};

/// How a method wants its work cut. None of it depends on the number of threads, so neither do the results.
struct Blocking {
  /// The channels form spans, such as groups, and each span is cut into blocks.
  Dim span;
  Dim channels;
  /// A box has at most this many cells, each of `SlidingAxis::grain` positions along every axis.
  Dim cells;
  /// Whether consecutive blocks have the same channels. Otherwise they have the same box.
  bool keeps_channels = false;
  /// Operations for one element of the result, and how many of those fit in a cycle.
  Dim flops = 1;
  std::int64_t flops_per_cycle = 1;
  Dim scratch_bytes = 0;
};

/// The request's first input is [batch, sizes..., channels] with contiguous channels, and its output likewise.
class WindowPlanner {
 public:
  WindowPlanner(const KernelRequest& request, const WindowAxes& window, bool is_transposed);

  /// The batch and the spatial axes. Those of size 1 are gone, and neighbours without a window are joined.
  std::vector<SlidingAxis<Dim>>& axes() { return axes_; }
  static bool has_window(const SlidingAxis<Dim>& axis);
  /// The positions in one cell.
  Dim cell_size() const;
  /// The taps of one output.
  Dim taps() const;
  /// For the table of `visit_strips`. A multiple of 64.
  Dim table_bytes() const;

  /// The method's raw results are of `dtype`.
  KernelPlan plan(std::unique_ptr<const WindowMethod> method, Dims slots, DType dtype, const Blocking& blocking);

 private:
  void add_axis(const SlidingAxis<Dim>& axis, const Dims& strides);
  /// Whether the epilogue can run over several pixels as one row, and gains by it.
  bool has_short_pixels() const;

  const KernelRequest& request_;
  bool is_transposed_;
  std::vector<SlidingAxis<Dim>> axes_;
  std::vector<Dims> strides_;  ///< For each axis, those of the epilogue's operands and of the output.
};

}  // namespace shapevm::ops
