#include "ops/kernels/index/suppression.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kernels/index/ordering.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

enum Operand { boxes, scores, max_per_class, iou_threshold, score_threshold, output };

template <typename T>
struct SuppressionSlots {
  T batches, classes, box_count;
  T capacity;  ///< The rows of the output, or -1 to count them.
};

struct Box {
  float low[2];
  float high[2];

  Box(const std::byte* data, int64_t index, bool is_centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const auto first = load_at<float>(data, 4 * index + axis);
      const auto second = load_at<float>(data, 4 * index + 2 + axis);
      low[axis] = is_centered ? first - second / 2 : std::min(first, second);
      high[axis] = is_centered ? first + second / 2 : std::max(first, second);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

/// Kept boxes, field by field, so that a candidate meets them in vectors.
struct BoxGroup {
  static constexpr int size = 16;

  float low[2][size];
  float high[2][size];
  float area[size];

  /// The first box fills the group: its copies change no outcome.
  void put(int place, const Box& box) {
    for (int i = place; i < (place == 0 ? size : place + 1); ++i) {
      for (int axis = 0; axis < 2; ++axis) {
        low[axis][i] = box.low[axis];
        high[axis][i] = box.high[axis];
      }
      area[i] = box.area();
    }
  }

  /// Whether, for any box here, the area of the intersection over that of the union is above the threshold.
  bool suppresses(const Box& candidate, float threshold) const {
    const Box box = candidate;
    const float box_area = box.area();
    const int if_apart = 0 > threshold ? -1 : 0;
    int found = 0;
    for (int i = 0; i < size; ++i) {
      const auto extent = [&](int axis) {
        const float end = high[axis][i], start = low[axis][i];
        return (end < box.high[axis] ? end : box.high[axis]) - (start > box.low[axis] ? start : box.low[axis]);
      };
      const float height = extent(0), width = extent(1), shared = height * width;
      const int is_apart = (height <= 0 ? -1 : 0) | (width <= 0 ? -1 : 0);
      const int is_above = shared / (box_area + area[i] - shared) > threshold ? -1 : 0;
      found |= (is_apart & if_apart) | (~is_apart & is_above);
    }
    return found != 0;
  }
};

/// Calls `keep` with each box that one class keeps. Few of the candidates are ever reached, so they are put in order
/// a round at a time, and each round takes more.
template <typename Keep>
void select_boxes(const KernelArgs& args, Suppression how, const std::byte* corners, Selection round, Effort& effort,
                  Keep keep) {
  const int64_t most = std::min(load_at<int64_t>(args.data[max_per_class]), round.length);
  const auto threshold = load_at<float>(args.data[iou_threshold]);
  if (how.has_score_threshold) round.before = load_at<float>(args.data[score_threshold]);
  auto* entries = reinterpret_cast<Entry*>(args.scratch);
  auto* groups = reinterpret_cast<BoxGroup*>(entries + 2 * round.length);
  int64_t kept = 0;
  for (round.count = 2 * std::max<int64_t>(most, 0) + 16; kept < most; round.count *= 8) {
    const int64_t found = select_first(round, Keys(DType::float32, true), entries, effort);
    for (int64_t i = 0; i < found && kept < most; ++i) {
      // NaN sorts first, but is above no threshold.
      if (round.before && std::isnan(load_at<float>(round.line, entries[i].index))) continue;
      const Box box(corners, entries[i].index, how.has_centered_boxes);
      effort.spend(50 + 2 * kept);
      const auto suppresses = [&](const BoxGroup& group) { return group.suppresses(box, threshold); };
      if (std::any_of(groups, groups + divide_up(kept, BoxGroup::size), suppresses)) continue;
      groups[kept / BoxGroup::size].put(static_cast<int>(kept % BoxGroup::size), box);
      ++kept;
      keep(entries[i].index);
    }
    if (found < round.count) return;
    round.after = entries[found - 1];
  }
}

void suppress(const KernelArgs& args, Suppression how, Effort& effort) {
  const auto slots = read_slots<SuppressionSlots>(args);
  auto* out = static_cast<int64_t*>(args.data[output]);
  int64_t count = 0;
  for (int64_t line = 0; slots.box_count > 0 && line < slots.batches * slots.classes; ++line) {
    const int64_t batch = line / slots.classes;
    const Selection all{bytes_of(args, scores) + line * slots.box_count * 4, slots.box_count, 1, 1};
    effort.spend(50);
    select_boxes(args, how, bytes_of(args, boxes) + batch * slots.box_count * 16, all, effort, [&](int64_t box) {
      if (count < slots.capacity) store_at(out, count, std::array{batch, line % slots.classes, box});
      ++count;
    });
  }
  if (slots.capacity < 0) *out = count;
  if (count < slots.capacity) std::fill(out + 3 * count, out + 3 * slots.capacity, 0);
}

}  // namespace

KernelPlan plan_suppression(const KernelRequest& request, Suppression how) {
  const Dims& shape = request.inputs[scores].shape;
  const Dims& result = request.outputs[0].shape;
  const Dim box_count = unless_empty(shape, shape[2]);
  const auto run = [how](const KernelArgs& args, Effort& effort) { suppress(args, how, effort); };
  return {
      .kernel = ordering_kernel("non-max suppression", run),
      .slots = pack_slots(SuppressionSlots<Dim>{shape[0], shape[1], shape[2], result.empty() ? -1 : result[0]}),
      .unit_cost = product(shape) * 20,
      .scratch_bytes = box_count * (2 * entry_bytes) + ceil_div(box_count, BoxGroup::size) * int64_t{sizeof(BoxGroup)}};
}

}  // namespace shapevm::ops
