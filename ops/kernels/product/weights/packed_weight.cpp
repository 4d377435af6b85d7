#include "ops/kernels/product/weights/packed_weight.hpp"

#include <algorithm>

#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// A product that waits for memory reads a panel in one go, up to a depth at which one running sum is still accurate.
constexpr int64_t longest_stream = 2048;
/// Each of its streams is prefetched this far ahead.
constexpr int64_t stream_reach = 512;
constexpr int64_t lone_tile_reach = 1024;
/// Streams shorter than this would spend much of their time starting, so each prefetches the one that follows it.
constexpr int64_t short_stream = 32 << 10;

}  // namespace

Dim PackedWeight::scratch_bytes(Dim rows, Dim /*columns*/) const {
  const auto row_bytes = [&](int64_t steps) { return padded_row(std::min(steps_, steps) * tiles_.element()); };
  return max(min(rows, tiles_.row_block()) * row_bytes(tiles_.max_depth()),
             jit::streaming_rows * row_bytes(longest_stream));
}

Matrix PackedWeight::left_steps(const WeightBlock& block, int64_t first, int64_t steps,
                                std::byte* scratch) const noexcept {
  return contiguous_rows(isa_, tiles_.element(), block.a.from(0, first), block.rows, steps, block.columns, scratch);
}

jit::TileArgs PackedWeight::tile_args(const WeightBlock& block, int64_t first, int64_t steps,
                                      std::byte* scratch) const noexcept {
  const Matrix a = left_steps(block, first, steps, scratch);
  return {.a = a.data,
          .a_row = a.row_stride,
          .b_row = tiles_.panel_bytes(),
          .b_panel = panel_stride_,
          .c = block.c,
          .c_row = block.c_row,
          .addend = first == 0 ? block.addend : block.c,
          .addend_row = first == 0 ? block.addend_row : block.c_row,
          .rows = block.rows,
          .width = block.columns * tiles_.element(),
          .depth = steps};
}

void PackedWeight::multiply(const WeightBlock& block, std::byte* scratch) const noexcept {
  const int64_t panel_width = 2 * tiles_.geometry().vector;
  const int64_t panels = divide_up(block.columns * tiles_.element(), panel_width);
  const int64_t start = block.column * tiles_.element() / panel_width * panel_stride_;
  const int64_t tile_count = divide_up(block.rows, tiles_.tile_rows());
  Pace pace;
  for (int64_t first = 0, steps = 0; first < steps_ && pace.spend(block.rows * block.columns * steps / 8);
       first += steps) {
    steps = block.has_few_rows ? std::min(steps_ - first, longest_stream) : tiles_.depth_block(steps_ - first);
    jit::TileArgs args = tile_args(block, first, steps, scratch);
    const int64_t offset = start + offset_of(first);
    args.b = data() + offset;
    // The tiles of one panel share the prefetching of the next.
    args.prefetch_step = divide_up(tiles_.panel_bytes(), tile_count);
    if (tile_count == 1 && steps == steps_) {
      args.prefetch_offset = !block.has_few_rows            ? std::min(lone_tile_reach, panel_stride_)
                             : panel_stride_ < short_stream ? jit::streaming_panels(block.rows) * panel_stride_
                                                            : stream_reach;
      tiles_.tiles(args);
      continue;
    }
    args.prefetch_offset = panel_stride_;
    const int64_t leading = block.has_few_rows ? 0 : panels - 1;
    if (leading > 0) {
      jit::TileArgs part = args;
      part.width = leading * panel_width;
      tiles_.tiles(part);
      args.b += leading * panel_stride_;
      args.c += part.width;
      if (args.addend != nullptr) args.addend += part.width;
      args.width -= part.width;
    }
    // After the last panel comes the first at the next depth, or else the next block of columns.
    const int64_t next = first + steps < steps_ ? start + offset_of(first + steps) : start + panels * panel_stride_;
    args.prefetch_offset = block.has_few_rows ? stream_reach : next < bytes() ? data() + next - args.b : 0;
    tiles_.tiles(args);
  }
}

std::shared_ptr<const PackedWeight> pack_weight(Planner& planner, const Weight& weight, LeftFormat left) {
  if (left == LeftFormat::bytes) return pack_integer_weight(planner, weight);
  if (left == LeftFormat::runs) return pack_nibble_weight(planner, weight);
  if (auto rounded = planner.allows_bfloat16() ? pack_rounded_weight(planner, weight) : nullptr) return rounded;
  return weight.values.bits() > 8 ? pack_plain_weight(planner, weight) : pack_scaled_weight(planner, weight);
}

}  // namespace shapevm::ops
