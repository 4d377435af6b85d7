#include "ops/kernels/index/sorting.hpp"

#include <algorithm>

#include "ops/kernels/index/ordering.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

template <typename T>
struct TopSlots {
  T length, inner, k;
};

/// A unit is one line along the axis.
void top_k(const KernelArgs& args, const Keys& keys, Effort& effort) {
  const auto [length, inner, k] = read_slots<TopSlots>(args);
  auto* entries = reinterpret_cast<Entry*>(args.scratch);
  const int64_t size = keys.size();
  for (int64_t unit = args.begin; unit < args.end; ++unit) {
    const int64_t outer = inner == 1 ? unit : unit / inner, column = unit - outer * inner;
    const std::byte* line = bytes_of(args, 0) + (outer * length * inner + column) * size;
    select_first({line, length, inner, k}, keys, entries, effort);
    for (int64_t i = 0, position = outer * k * inner + column; i < k; ++i, position += inner) {
      effort.spend(50);
      copy_bytes(bytes_of(args, 1) + position * size, line + entries[i].index * inner * size, size);
      store_at(args.data[2], position, entries[i].index);
    }
  }
}

template <typename T>
struct GroupSlots {
  T slices, width;
  T capacity;  ///< Of the outputs that have an element per group.
};

/// The slices of the input in order, and for each the first slice that equals it. Lives in the scratch.
class Groups {
 public:
  static Dim scratch_bytes(Dim slices) { return slices * (2 * entry_bytes); }

  Groups(const KernelArgs& args, const Keys& keys, Effort& effort)
      : data_(bytes_of(args, 0)),
        keys_(keys),
        effort_(effort),
        slices_(read_slots<GroupSlots>(args).slices),
        width_(read_slots<GroupSlots>(args).width),
        order_(reinterpret_cast<Entry*>(args.scratch)),
        leaders_(reinterpret_cast<int64_t*>(order_ + slices_)) {
    for (int64_t i = 0; i < slices_; ++i) {
      effort.spend(20);
      order_[i] = {width_ == 0 ? 0 : keys.at(data_, i * width_), i};
    }
    sort_entries(order_, order_ + slices_, slices_, effort);
    for (int64_t first = 0, last = 0; width_ > 1 && first < slices_; first = last) {
      for (; last < slices_ && order_[last].key == order_[first].key; ++last) effort.spend(4);
      // A heap stays in bounds even if a host changes the data under it.
      const auto precedes = [this](const Entry& a, const Entry& b) {
        const int relation = compare(a, b);
        return relation != 0 ? relation < 0 : a.index < b.index;
      };
      std::partial_sort(order_ + first, order_ + last, order_ + last, precedes);
    }
    int64_t leader = 0;
    for (int64_t i = 0; i < slices_; ++i) {
      if (i == 0 || compare(order_[i - 1], order_[i]) != 0) {
        leader = order_[i].index;
        ++count_;
      }
      leaders_[order_[i].index] = leader;
    }
  }

  int64_t count() const { return count_; }
  int64_t in_order(int64_t place) const { return order_[place].index; }
  int64_t leader_of(int64_t slice) const { return leaders_[slice]; }

 private:
  int compare(const Entry& a, const Entry& b) const {
    effort_.spend(50);
    if (a.key != b.key) return a.key < b.key ? -1 : 1;
    for (int64_t i = 1; i < width_; ++i) {
      effort_.spend(10);
      const std::uint64_t left = keys_.at(data_, a.index * width_ + i);
      const std::uint64_t right = keys_.at(data_, b.index * width_ + i);
      if (left != right) return left < right ? -1 : 1;
    }
    return 0;
  }

  const std::byte* data_;
  const Keys& keys_;
  Effort& effort_;
  int64_t slices_;
  int64_t width_;
  Entry* order_;
  int64_t* leaders_;  ///< Where the sort had its spare room.
  int64_t count_ = 0;
};

void unique(const KernelArgs& args, const Keys& keys, bool sorted, Effort& effort) {
  const Groups groups(args, keys, effort);
  const auto slots = read_slots<GroupSlots>(args);
  auto* firsts = static_cast<int64_t*>(args.data[1]);
  auto* group_of = static_cast<int64_t*>(args.data[2]);
  auto* sizes = static_cast<int64_t*>(args.data[3]);
  for (int64_t i = 0; i < slots.capacity; ++i) {
    effort.spend(20);
    firsts[i] = sizes[i] = 0;
  }
  // In either order, a leader comes before the rest of its group.
  int64_t next_group = 0;
  for (int64_t i = 0; i < slots.slices; ++i) {
    effort.spend(100);
    const int64_t slice = sorted ? groups.in_order(i) : i;
    const int64_t leader = groups.leader_of(slice);
    const int64_t group = leader == slice ? next_group++ : group_of[leader];
    group_of[slice] = group;
    if (static_cast<std::uint64_t>(group) >= static_cast<std::uint64_t>(slots.capacity)) continue;
    firsts[group] = leader;
    ++sizes[group];
  }
}

KernelPlan plan_groups(const KernelRequest& request, std::shared_ptr<const Kernel> kernel) {
  const ThreeAxes axes(request.inputs[0].shape, 0, 1);
  return {.kernel = std::move(kernel),
          .slots = pack_slots(GroupSlots<Dim>{axes.along, axes.inner, product(request.outputs[0].shape)}),
          .unit_cost = axes.along * 100,
          .scratch_bytes = Groups::scratch_bytes(axes.along)};
}

}  // namespace

KernelPlan plan_top_k(const KernelRequest& request, int axis, bool largest) {
  const ThreeAxes axes(request.inputs[0].shape, axis, axis + 1);
  const Dims& output = request.outputs[0].shape;
  const auto run = [keys = Keys(request.inputs[0].dtype, largest)](const KernelArgs& args, Effort& effort) {
    top_k(args, keys, effort);
  };
  const Dim k = unless_empty(output, output[axis]);
  return {.kernel = ordering_kernel("top k", run),
          .slots = pack_slots(TopSlots<Dim>{axes.along, axes.inner, k}),
          .work = unless_empty(output, axes.outer * axes.inner),
          .unit_cost = unless_empty(output, axes.along) * 4 + k * 100,
          .scratch_bytes = selection_room(axes.along, k) * entry_bytes};
}

KernelPlan plan_unique_count(const KernelRequest& request) {
  const auto run = [keys = Keys(request.inputs[0].dtype)](const KernelArgs& args, Effort& effort) {
    store_at(args.data[1], 0, Groups(args, keys, effort).count());
  };
  return plan_groups(request, ordering_kernel("count unique", run));
}

KernelPlan plan_unique(const KernelRequest& request, bool sorted) {
  const auto run = [keys = Keys(request.inputs[0].dtype), sorted](const KernelArgs& args, Effort& effort) {
    unique(args, keys, sorted, effort);
  };
  return plan_groups(request, ordering_kernel("unique", run));
}

}  // namespace shapevm::ops
