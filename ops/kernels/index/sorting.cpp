#include "ops/kernels/index/sorting.hpp"

#include <algorithm>

#include "ops/kernels/fixed.hpp"

namespace shapevm::ops {
namespace {

/// Turns elements into unsigned keys that have the same order.
class Keys {
 public:
  explicit Keys(DType dtype) : dtype_(dtype), size_(element_bytes(dtype)), sign_(std::uint64_t{1} << (8 * size_ - 1)) {
    const int fraction_bits = dtype == DType::float16    ? 10
                              : dtype == DType::bfloat16 ? 7
                              : dtype == DType::float32  ? 23
                                                         : 52;
    infinity_ = (sign_ - 1) >> fraction_bits << fraction_bits;
  }

  std::int64_t size() const { return size_; }

  std::uint64_t at(const std::byte* data, std::int64_t position) const {
    const std::uint64_t bits = size_ == 4   ? load_at<std::uint32_t>(data, position)
                               : size_ == 8 ? load_at<std::uint64_t>(data, position)
                               : size_ == 2 ? load_at<std::uint16_t>(data, position)
                                            : load_at<std::uint8_t>(data, position);
    if (is_float(dtype_)) {
      const std::uint64_t magnitude = bits & (sign_ - 1);
      if (magnitude > infinity_) return ~std::uint64_t{0};
      const std::uint64_t flip = (bits & sign_) != 0 ? ~std::uint64_t{0} : 0;
      return sign_ + ((magnitude ^ flip) - flip);
    }
    if (dtype_ == DType::boolean) return bits != 0 ? 1 : 0;
    return is_unsigned(dtype_) ? bits : bits ^ sign_;
  }

 private:
  DType dtype_;
  std::int64_t size_;
  std::uint64_t sign_;
  std::uint64_t infinity_;
};

struct Entry {
  std::uint64_t key;
  std::int64_t index;

  bool operator<(const Entry& other) const { return key != other.key ? key < other.key : index < other.index; }
};

constexpr std::int64_t entry_bytes = sizeof(Entry);

/// A unit is one line along the axis. Slots: its length, the distance between its elements, and k.
bool top_k(const KernelArgs& args, const Keys& keys, bool largest) {
  const auto [length, inner, k] = first_slots<3>(args);
  auto* entries = reinterpret_cast<Entry*>(args.scratch);
  const std::int64_t capacity = std::min(length, 2 * k + 32);
  const std::uint64_t flip = largest ? ~std::uint64_t{0} : 0;
  for (std::int64_t unit = args.begin; unit < args.end; ++unit) {
    const std::int64_t outer = unit / inner;
    const std::byte* line = bytes_of(args, 0) + (outer * length * inner + unit % inner) * keys.size();
    // Whenever the entries fill up, the best k stay and set the bar for what follows.
    std::int64_t count = 0;
    std::uint64_t bar = ~std::uint64_t{0};
    for (std::int64_t i = 0; i < length; ++i) {
      const std::uint64_t key = keys.at(line, i * inner) ^ flip;
      if (key > bar) continue;
      if (count == capacity) {
        std::nth_element(entries, entries + k - 1, entries + count);
        count = k;
        bar = entries[k - 1].key;
      }
      entries[count++] = {key, i};
    }
    std::sort(entries, entries + count);
    for (std::int64_t i = 0; i < k; ++i) {
      const std::int64_t position = (outer * k + i) * inner + unit % inner;
      copy_bytes(bytes_of(args, 1) + position * keys.size(), line + entries[i].index * inner * keys.size(),
                 keys.size());
      store_at(args.data[2], position, entries[i].index);
    }
  }
  return true;
}

/// The slices of the input in order, and for each the first slice that equals it. Lives in the scratch.
class Groups {
 public:
  static Dim scratch_bytes(Dim slices, Dim width) { return (slices * 3 + slices * width) * 8; }

  Groups(const KernelArgs& args, const Keys& keys)
      : slices_(args.slots[0]),
        width_(args.slots[1]),
        order_(reinterpret_cast<Entry*>(args.scratch)),
        leaders_(reinterpret_cast<std::int64_t*>(order_ + slices_)),
        keys_(reinterpret_cast<std::uint64_t*>(leaders_ + slices_)) {
    for (std::int64_t i = 0; i < slices_ * width_; ++i) keys_[i] = keys.at(bytes_of(args, 0), i);
    for (std::int64_t i = 0; i < slices_; ++i) order_[i] = {width_ == 0 ? 0 : keys_[i * width_], i};
    if (width_ <= 1) {
      std::sort(order_, order_ + slices_);
    } else {
      std::sort(order_, order_ + slices_, [this](const Entry& a, const Entry& b) {
        const int relation = compare(a, b);
        return relation != 0 ? relation < 0 : a.index < b.index;
      });
    }
    for (std::int64_t i = 0; i < slices_; ++i) {
      const bool is_new = i == 0 || compare(order_[i - 1], order_[i]) != 0;
      leaders_[order_[i].index] = is_new ? order_[i].index : leaders_[order_[i - 1].index];
      count_ += is_new ? 1 : 0;
    }
  }

  std::int64_t count() const { return count_; }
  std::int64_t slices() const { return slices_; }
  std::int64_t in_order(std::int64_t place) const { return order_[place].index; }
  std::int64_t leader_of(std::int64_t slice) const { return leaders_[slice]; }

 private:
  int compare(const Entry& a, const Entry& b) const {
    if (a.key != b.key) return a.key < b.key ? -1 : 1;
    for (std::int64_t i = 1; i < width_; ++i) {
      const std::uint64_t left = keys_[a.index * width_ + i];
      const std::uint64_t right = keys_[b.index * width_ + i];
      if (left != right) return left < right ? -1 : 1;
    }
    return 0;
  }

  std::int64_t slices_;
  std::int64_t width_;
  Entry* order_;
  std::int64_t* leaders_;
  std::uint64_t* keys_;
  std::int64_t count_ = 0;
};

bool unique(const KernelArgs& args, const Keys& keys, bool sorted) {
  const Groups groups(args, keys);
  const std::int64_t capacity = args.slots[2];
  auto* firsts = static_cast<std::int64_t*>(args.data[1]);
  auto* group_of = static_cast<std::int64_t*>(args.data[2]);
  auto* sizes = static_cast<std::int64_t*>(args.data[3]);
  std::fill_n(firsts, capacity, 0);
  std::fill_n(sizes, capacity, 0);
  std::int64_t next_group = 0;
  for (std::int64_t i = 0; i < groups.slices(); ++i) {
    // In either order, a leader comes before the rest of its group.
    const std::int64_t slice = sorted ? groups.in_order(i) : i;
    const std::int64_t leader = groups.leader_of(slice);
    const std::int64_t group = leader == slice ? next_group++ : group_of[leader];
    group_of[slice] = group;
    if (group >= capacity) continue;
    firsts[group] = leader;
    ++sizes[group];
  }
  return true;
}

KernelPlan plan_groups(const KernelRequest& request, std::shared_ptr<const Kernel> kernel) {
  const ThreeAxes axes(request.inputs[0].shape, 0, 1);
  return {.kernel = std::move(kernel),
          .slots = {axes.along, axes.inner, product(request.outputs[0].shape)},
          .unit_cost = axes.along * 100,
          .scratch_bytes = Groups::scratch_bytes(axes.along, axes.inner)};
}

struct Box {
  float low[2];
  float high[2];

  Box(const std::byte* boxes, std::int64_t index, bool is_centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const auto first = load_at<float>(boxes, 4 * index + axis);
      const auto second = load_at<float>(boxes, 4 * index + 2 + axis);
      low[axis] = is_centered ? first - second / 2 : std::min(first, second);
      high[axis] = is_centered ? first + second / 2 : std::max(first, second);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The area of the intersection over that of the union.
  float overlap(const Box& other) const {
    float shared = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const float extent = std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]);
      if (extent <= 0) return 0;
      shared *= extent;
    }
    return shared / (area() + other.area() - shared);
  }
};

/// Leaves the boxes that one class keeps at the front of the scratch, and gives their count.
std::int64_t select_boxes(const KernelArgs& args, Suppression how, const std::byte* boxes, const std::byte* scores) {
  const std::int64_t box_count = args.slots[2];
  const auto most = load_at<std::int64_t>(args.data[2]);
  const auto iou_threshold = load_at<float>(args.data[3]);
  const auto score_threshold = load_at<float>(args.data[4]);
  const Keys keys(DType::float32);
  auto* entries = reinterpret_cast<Entry*>(args.scratch);
  std::int64_t candidates = 0;
  for (std::int64_t i = 0; i < box_count; ++i) {
    if (!how.has_score_threshold || load_at<float>(scores, i) > score_threshold) {
      entries[candidates++] = {~keys.at(scores, i), i};
    }
  }
  std::sort(entries, entries + candidates);
  std::int64_t kept = 0;
  for (std::int64_t i = 0; i < candidates && kept < most; ++i) {
    const Box box(boxes, entries[i].index, how.has_centered_boxes);
    const auto suppresses = [&](const Entry& better) {
      return box.overlap(Box(boxes, better.index, how.has_centered_boxes)) > iou_threshold;
    };
    if (std::none_of(entries, entries + kept, suppresses)) entries[kept++] = entries[i];
  }
  return kept;
}

/// Slots: the batch size, the classes, the boxes, and the rows of the output or -1 to count them.
bool suppress(const KernelArgs& args, Suppression how) {
  const auto [batches, classes, box_count, capacity] = first_slots<4>(args);
  const auto* entries = reinterpret_cast<const Entry*>(args.scratch);
  auto* out = static_cast<std::int64_t*>(args.data[5]);
  std::int64_t count = 0;
  for (std::int64_t line = 0; line < batches * classes && box_count > 0; ++line) {
    const std::int64_t batch = line / classes;
    const std::int64_t kept =
        select_boxes(args, how, bytes_of(args, 0) + batch * box_count * 16, bytes_of(args, 1) + line * box_count * 4);
    for (std::int64_t i = 0; i < kept; ++i, ++count) {
      if (count < capacity) store_at(out, count, std::array{batch, line % classes, entries[i].index});
    }
  }
  if (capacity < 0) *out = count;
  if (count < capacity) std::fill(out + 3 * count, out + 3 * capacity, 0);
  return true;
}

}  // namespace

KernelPlan plan_top_k(const KernelRequest& request, int axis, bool largest) {
  const ThreeAxes axes(request.inputs[0].shape, axis, axis + 1);
  const Dims& output = request.outputs[0].shape;
  const auto run = [keys = Keys(request.inputs[0].dtype), largest](const KernelArgs& args) {
    return top_k(args, keys, largest);
  };
  const Dim k = unless_empty(output, output[axis]);
  return {.kernel = fixed_kernel("top k", run),
          .slots = {axes.along, axes.inner, k},
          .work = unless_empty(output, axes.outer * axes.inner),
          .unit_cost = unless_empty(output, axes.along) * 4 + k * 100,
          .scratch_bytes = (k * 2 + 32) * entry_bytes};
}

KernelPlan plan_unique_count(const KernelRequest& request) {
  const auto run = [keys = Keys(request.inputs[0].dtype)](const KernelArgs& args) {
    store_at(args.data[1], 0, Groups(args, keys).count());
    return true;
  };
  return plan_groups(request, fixed_kernel("count unique", run));
}

KernelPlan plan_unique(const KernelRequest& request, bool sorted) {
  const auto run = [keys = Keys(request.inputs[0].dtype), sorted](const KernelArgs& args) {
    return unique(args, keys, sorted);
  };
  return plan_groups(request, fixed_kernel("unique", run));
}

KernelPlan plan_suppression(const KernelRequest& request, Suppression how) {
  const Dims& scores = request.inputs[1].shape;
  const Dims& output = request.outputs[0].shape;
  return {.kernel = fixed_kernel("non-max suppression", [how](const KernelArgs& args) { return suppress(args, how); }),
          .slots = {scores[0], scores[1], scores[2], output.empty() ? -1 : output[0]},
          .unit_cost = product(scores) * 20,
          .scratch_bytes = unless_empty(scores, scores[2]) * entry_bytes};
}

}  // namespace shapevm::ops
