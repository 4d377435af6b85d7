// A window over a channels-last image at run time. Padding is never stored and patches are never copied: a box of
// outputs is cut into strips whose positions all have the same taps inside the image, and those taps are read in place.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/limits.hpp"
#include "jit/tiles/matmul_tiles.hpp"

namespace shapevm::ops {

/// One axis of positions, as slots. The batch is such an axis too, with one tap.
template <typename T>
struct SlidingAxis {
  T inputs;
  T outputs;
  T taps;
  T stride;
  T dilation;
  T pad_before;
  T pad_after;
  T input_stride;  ///< In bytes.
  T boxes;         ///< Into how many the outputs are cut.
  T grain;         ///< Each box starts at a multiple of this.
};

/// One unit of work: a box of output positions, and a range of channels.
struct WindowBlock {
  int rank;
  /// Output p gets tap t of input i where p = i * stride + t * dilation - pad_before. Taps are then numbered from the
  /// last.
  bool is_transposed;
  const SlidingAxis<std::int64_t>* axes;
  const std::byte* image;
  std::int64_t first[limits::rank];
  std::int64_t count[limits::rank];
  std::int64_t channel;
  std::int64_t channels;
  std::byte* result;                          ///< At the block's first position and channel.
  std::int64_t result_strides[limits::rank];  ///< In bytes.
  /// Whether the scratch has been used for another box, or for other channels, since the last block.
  bool is_new_box;
  bool has_new_channels;
  std::byte* scratch;

  std::int64_t positions() const {
    std::int64_t total = 1;
    for (int axis = 0; axis < rank; ++axis) total *= count[axis];
    return total;
  }
};

/// Evenly spaced outputs. Strides count bytes.
struct Strip {
  const std::byte* x;  ///< Channel 0 of the first output's first tap. Only valid if there are taps.
  std::int64_t x_row;
  std::byte* y;
  std::int64_t y_row;
  std::int64_t rows;
  const jit::Tap* taps;
  std::int64_t tap_count;
  std::int64_t joined;  ///< Each of `taps` stands for this many, which lie side by side in the image and the weights.
  double covered;       ///< The taps that lie inside the image or its padding.
};

struct TapSpacing {
  std::int64_t weight_bytes = 0;  ///< From one tap to the next.
  std::int64_t joined_bytes = 0;  ///< Taps that lie this far apart in the image are joined. None if 0.
  bool counts_padding = false;    ///< Whether Strip::covered is needed.
};

class StripVisitor {
 public:
  /// Returns false to end the walk.
  virtual bool visit(const Strip& strip) noexcept = 0;

 protected:
  ~StripVisitor() = default;
};

/// `table` has room for as many taps as can lie inside the image, once for each axis that has several.
void visit_strips(const WindowBlock& block, const TapSpacing& spacing, jit::Tap* table, StripVisitor& visitor) noexcept;

template <typename Visit>
void for_each_strip(const WindowBlock& block, const TapSpacing& spacing, std::byte* table, Visit visit) noexcept {
  struct Visitor final : StripVisitor {
    explicit Visitor(Visit& function) : function(function) {}
    bool visit(const Strip& strip) noexcept override { return function(strip); }
    Visit& function;
  } visitor(visit);
  visit_strips(block, spacing, reinterpret_cast<jit::Tap*>(table), visitor);
}

}  // namespace shapevm::ops
