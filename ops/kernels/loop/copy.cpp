// The dense run at the end of a copy's axes is its item, whatever its length. The other axes only place items.
#include "ops/kernels/loop/copy.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/kernels/loop/copy_planes.hpp"
#include "ops/kernels/loop/planes.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using std::byte;
using std::int64_t;

/// A block that is copied to many places stays in the first-level cache meanwhile.
constexpr int64_t block_bytes = 16384;
/// Below this, gathering a block again is as cheap as copying it.
constexpr int64_t least_block_bytes = 256;

/// A longer copy asks between its pieces whether the run goes on.
constexpr int64_t elements_per_poll = 1 << 20;
constexpr int64_t bytes_per_poll = 1 << 23;

/// Calls `visit(to offset, from offset)` at every index of the axes.
template <typename Visit>
void for_each_index(const CopyAxis* axes, int rank, Visit visit) {
  int64_t index[max_loop_rank];
  for (int axis = 0; axis < rank; ++axis) index[axis] = 0;
  int64_t to = 0;
  int64_t from = 0;
  for (int axis = 0; axis >= 0;) {
    visit(to, from);
    for (axis = rank - 1; axis >= 0; --axis) {
      if (++index[axis] < axes[axis].size) {
        to += axes[axis].to;
        from += axes[axis].from;
        break;
      }
      index[axis] = 0;
      to -= (axes[axis].size - 1) * axes[axis].to;
      from -= (axes[axis].size - 1) * axes[axis].from;
    }
  }
}

void copy_items(byte* to, const byte* from, const CopyAxis* axes, int rank, int64_t item) {
  static constexpr CopyAxis single{1, 0, 0};
  const CopyAxis& inner = rank > 0 ? axes[rank - 1] : single;
  const CopyAxis& outer = rank > 1 ? axes[rank - 2] : single;
  const PlaneCopy copy = choose_plane_copy(outer, inner, item);
  if (rank <= 2) return copy(to, from, outer, inner, item);
  for_each_index(axes, rank - 2, [&](int64_t out, int64_t in) { copy(to + out, from + in, outer, inner, item); });
}

/// Builds each distinct block of the output once, and copies it to its other places while it is in the cache.
/// Returns false, having done nothing, if no block of a useful size repeats.
bool copy_repeats(byte* to, const byte* from, const CopyAxis* axes, int rank, int64_t item) {
  // The axes from `first` on fill a dense block.
  int first = rank;
  int64_t bytes = item;
  while (first > 1 && axes[first - 1].to == bytes && bytes * axes[first - 1].size <= block_bytes) {
    bytes *= axes[--first].size;
  }
  // A block may also take several steps of the axis before those.
  const CopyAxis cut = axes[first - 1];
  const bool cut_repeats = cut.from == 0;
  const int64_t target = cut_repeats ? std::min(block_bytes / 4, cut.size * bytes / 8) : block_bytes;
  const int64_t steps = cut.to == bytes ? std::clamp<int64_t>(target / bytes, 1, cut.size) : 1;
  if (steps * bytes < least_block_bytes) return false;

  CopyAxis moving[max_loop_rank];
  CopyAxis repeating[max_loop_rank];
  int moving_rank = 0;
  int repeating_rank = 0;
  for (int axis = 0; axis < first - 1; ++axis) {
    (axes[axis].from == 0 ? repeating[repeating_rank++] : moving[moving_rank++]) = axes[axis];
  }
  if (repeating_rank == 0 && !cut_repeats) return false;

  CopyAxis block[max_loop_rank];
  std::copy(axes + first - 1, axes + rank, block);
  for_each_index(moving, moving_rank, [&](int64_t out, int64_t in) {
    const byte* built = nullptr;
    for (int64_t step = 0; step < cut.size; step += steps) {
      byte* place = to + out + step * cut.to;
      block[0].size = std::min(steps, cut.size - step);
      if (built == nullptr || !cut_repeats) {
        copy_items(place, from + in + step * cut.from, block, rank - first + 1, item);
        built = place;
      }
      for_each_index(repeating, repeating_rank, [&](int64_t offset, int64_t) {
        if (place + offset != built) copy_run(place + offset, built, block[0].size * bytes);
      });
    }
  });
  return true;
}

/// Moves the last axis before `end` whose `stride` is `item`, if there is one, to just before `end`.
void move_dense_axis(CopyAxis* axes, int end, int64_t CopyAxis::*stride, int64_t item) {
  for (int axis = end - 1; axis >= 0; --axis) {
    if (axes[axis].*stride != item) continue;
    for (; axis + 1 < end; ++axis) std::swap(axes[axis], axes[axis + 1]);
    return;
  }
}

/// Halves the longest axis, which leaves the pieces their best tiles. But a piece that is spread over many fresh pages
/// waits for all their faults, so the axis that spreads it goes first while it has entries to spare.
[[gnu::noinline]] void copy_halves(byte* to, const byte* from, const CopyAxis* axes, int rank, int64_t element_bytes) {
  constexpr int64_t enough_for_tiles = 256;
  const auto spread = [](const CopyAxis& axis) { return axis.size * axis.to; };
  const CopyAxis* chosen = std::ranges::max_element(axes, axes + rank, {}, spread);
  if (chosen->size <= enough_for_tiles) chosen = std::ranges::max_element(axes, axes + rank, {}, &CopyAxis::size);
  const CopyAxis cut = *chosen;
  const int64_t middle = static_cast<int64_t>(std::bit_floor<std::uint64_t>(cut.size - 1));
  for (const int64_t first : {int64_t{0}, middle}) {
    if (!run_may_continue()) return;
    CopyAxis half[max_loop_rank];
    std::copy_n(axes, rank, half);
    half[chosen - axes].size = first == 0 ? middle : cut.size - middle;
    copy_box(to + first * cut.to, from + first * cut.from, half, rank, element_bytes);
  }
}

}  // namespace

void copy_run(void* to, const void* from, int64_t bytes) noexcept {
  auto* out = static_cast<byte*>(to);
  const auto* in = static_cast<const byte*>(from);
  // Above 2 KB, memcpy uses `rep movsb`. On Zen 3 that runs 12 times slower if the destination lies 1 to 31 bytes
  // further into its page than the source.
  const std::uintptr_t lead = reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
  const int64_t piece = (lead - 1) % 4096 < 31 ? 2048 : bytes_per_poll;
  for (int64_t done = 0; done < bytes; done += piece) {
    if (done % bytes_per_poll == 0 && done != 0 && !run_may_continue()) return;
    std::memcpy(out + done, in + done, std::min(piece, bytes - done));
  }
}

void copy_box(void* to, const void* from, CopyAxis* axes, int rank, int64_t element_bytes) noexcept {
  int kept = 0;
  int64_t total = element_bytes;
  bool repeats = false;
  for (int i = 0; i < rank; ++i) {
    const CopyAxis axis = axes[i];
    if (axis.size == 0) return;
    if (axis.size == 1) continue;
    total *= axis.size;
    repeats |= axis.from == 0;
    if (kept > 0 && axes[kept - 1].to == axis.size * axis.to && axes[kept - 1].from == axis.size * axis.from) {
      axes[kept - 1] = {axes[kept - 1].size * axis.size, axis.to, axis.from};
    } else {
      axes[kept++] = axis;
    }
  }
  auto* out = static_cast<byte*>(to);
  const auto* in = static_cast<const byte*>(from);
  if (kept > 0 && total > std::min(bytes_per_poll, elements_per_poll * element_bytes)) [[unlikely]] {
    return copy_halves(out, in, axes, kept, element_bytes);
  }
  int64_t item = element_bytes;
  if (kept > 0 && axes[kept - 1].to == item && axes[kept - 1].from == item) item *= axes[--kept].size;

  if (repeats && total >= 8 * least_block_bytes && copy_repeats(out, in, axes, kept, item)) return;
  if (item < 64 && kept > 1) {
    // Small items use whole cache lines only if the plane spans the dense axis of each side.
    move_dense_axis(axes, kept, &CopyAxis::to, item);
    if (axes[kept - 1].from != 0) move_dense_axis(axes, kept - 1, &CopyAxis::from, item);
  }
  copy_items(out, in, axes, kept, item);
}

}  // namespace shapevm::ops
