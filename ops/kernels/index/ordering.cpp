#include "ops/kernels/index/ordering.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shapevm::ops {
namespace {

using std::int64_t;

/// Fewer entries are sorted by comparisons.
constexpr int64_t least_radix_entries = 256;
constexpr int skipped_block = 32;

/// Whether a block of floats, each times `sign`, all lie above `bar`. It has a fixed length, so it is vectorized.
bool lie_above(const std::byte* floats, float sign, float bar) {
  int exceptions = 0;
  for (int i = 0; i < skipped_block; ++i) exceptions |= load_at<float>(floats, i) * sign > bar ? 0 : -1;
  return exceptions == 0;
}

/// Up to this many of a line's first entries are kept in order as they come.
constexpr int64_t most_inserted = 16;

/// `select_first` for a few plain floats, each times `sign`. Gives false, for the general way, if it meets a NaN.
bool insert_floats(const Selection& selection, float sign, Entry* room, Effort& effort) {
  const auto [line, length, stride, wanted, after, before] = selection;
  float values[most_inserted];
  const auto insert = [&](int64_t place, float value, int64_t index) {
    for (; place > 0 && value < values[place - 1]; --place) {
      values[place] = values[place - 1];
      room[place].index = room[place - 1].index;
    }
    values[place] = value;
    room[place].index = index;
  };
  for (int64_t i = 0; i < wanted; ++i) {
    const float value = load_at<float>(line, i * stride) * sign;
    if (std::isnan(value)) return false;
    insert(i, value, i);
  }
  for (int64_t start = wanted; start < length; start += skipped_block) {
    effort.spend(skipped_block * (stride == 1 ? 4 : 30));
    const int64_t end = std::min(start + skipped_block, length);
    float bar = values[wanted - 1];
    if (stride == 1 && end - start == skipped_block && lie_above(line + 4 * start, sign, bar)) continue;
    for (int64_t i = start; i < end; ++i) {
      const float value = load_at<float>(line, i * stride) * sign;
      if (value >= bar) continue;
      if (std::isnan(value)) return false;
      insert(wanted - 1, value, i);
      bar = values[wanted - 1];
    }
  }
  return true;
}

}  // namespace

std::shared_ptr<const Kernel> ordering_kernel(std::string description,
                                              std::function<void(const KernelArgs&, Effort&)> run) {
  return fixed_kernel(std::move(description), [run = std::move(run)](const KernelArgs& args) {
    try {
      Effort effort;
      run(args, effort);
    } catch (const Effort::Ended&) {
      // The VM knows why, and throws the results away.
    }
    return true;
  });
}

void sort_entries(Entry* entries, Entry* spare, int64_t count, Effort& effort) {
  if (count < least_radix_entries) {
    effort.spend(count * 50);
    return std::sort(entries, entries + count);
  }
  std::uint64_t varying = 0;
  for (int64_t i = 0; i < count; ++i) {
    effort.spend(2);
    varying |= entries[i].key ^ entries[0].key;
  }
  // A stable pass for each byte in which the keys differ, from the lowest.
  Entry* from = entries;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & 0xff) == 0) continue;
    int64_t places[257] = {};
    for (int64_t i = 0; i < count; ++i) {
      effort.spend(4);
      ++places[(from[i].key >> shift & 0xff) + 1];
    }
    for (int digit = 1; digit < 256; ++digit) places[digit] += places[digit - 1];
    for (int64_t i = 0; i < count; ++i) {
      effort.spend(20);
      spare[places[from[i].key >> shift & 0xff]++] = from[i];
    }
    std::swap(from, spare);
  }
  if (from != entries) copy_run(entries, from, count * entry_bytes);
  effort.spend(count * 4);
}

int64_t select_first(const Selection& selection, const Keys& keys, Entry* room, Effort& effort) {
  const auto [line, length, stride, wanted, after, before] = selection;
  const int64_t capacity = std::min(length, 2 * wanted + 32);
  Entry* const spare = room + capacity;
  const bool skips_blocks = keys.dtype() == DType::float32 && stride == 1;
  const float sign = keys.descending() ? -1 : 1;
  if (keys.dtype() == DType::float32 && wanted <= std::min(most_inserted, length) && !after && !before &&
      insert_floats(selection, sign, room, effort)) {
    for (int64_t i = 0; i < wanted; ++i) room[i].key = keys.at(line, room[i].index * stride);
    return wanted;
  }
  // Nothing from here on can be among the first. The float is the same bar, times `sign`.
  Entry bar{~std::uint64_t{0}, length};
  float float_bar = std::numeric_limits<float>::infinity();
  if (before) {
    bar = {keys.at(&*before, 0), -1};
    float_bar = *before * sign;
  }

  int64_t count = 0;
  for (int64_t start = 0; start < length; start += skipped_block) {
    effort.spend(skipped_block * (stride == 1 ? 4 : 30));
    const int64_t end = std::min(start + skipped_block, length);
    if (skips_blocks && end - start == skipped_block && lie_above(line + 4 * start, sign, float_bar)) continue;
    for (int64_t i = start; i < end; ++i) {
      const Entry entry{keys.at(line, i * stride), i};
      if (!(entry < bar) || (after && !(*after < entry))) continue;
      if (count == capacity) {
        // The best stay, in the order of their indices, and set the bar for what follows.
        copy_run(spare, room, count * entry_bytes);
        std::nth_element(spare, spare + wanted - 1, spare + count, [&](const Entry& a, const Entry& b) {
          effort.spend(10);
          return a < b;
        });
        bar = spare[wanted - 1];
        if (skips_blocks) float_bar = load_at<float>(line, bar.index) * sign;
        count = 0;
        for (int64_t j = 0; j < capacity; ++j) {
          effort.spend(4);
          room[count] = room[j];
          count += bar < room[j] ? 0 : 1;
        }
      }
      room[count++] = entry;
    }
  }
  sort_entries(room, spare, count, effort);
  return std::min(count, wanted);
}

}  // namespace shapevm::ops
