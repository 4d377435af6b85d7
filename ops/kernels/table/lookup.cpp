#include "ops/kernels/table/lookup.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

#include "core/strings.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int32_t;
using std::int64_t;
using std::uint64_t;

constexpr int32_t vacant = -1;

/// A key is its bytes. Those of a float are first made the same for all NaNs and for both zeros.
class Keys {
 public:
  Keys(const void* data, DType dtype, int64_t width = 1)
      : data_(static_cast<const char*>(data)), dtype_(dtype), bytes_(8 * width) {}

  /// Valid until the next call.
  std::string_view at(int64_t position) {
    if (dtype_ == DType::string) return string_at(data_, position);
    if (dtype_ != DType::float64) return {data_ + position * bytes_, static_cast<std::size_t>(bytes_)};
    real_ = load_at<double>(data_, position);
    real_ = std::isnan(real_) ? NAN : real_ + 0.0;
    return {reinterpret_cast<const char*>(&real_), sizeof real_};
  }

 private:
  const char* data_;
  DType dtype_;
  int64_t bytes_;
  double real_ = 0;
};

/// Open addressing. An entry is the position of a key, and at least one is vacant.
struct Index {
  void* entries;
  int64_t size;
  Keys keys;

  /// The entry that has `key`, or else the vacant one where it belongs.
  int64_t place_of(std::string_view key) {
    auto place = static_cast<int64_t>((std::hash<std::string_view>()(key) >> 32) * static_cast<uint64_t>(size) >> 32);
    for (;; place = place + 1 == size ? 0 : place + 1) {
      const auto entry = load_at<int32_t>(entries, place);
      if (entry == vacant || keys.at(entry) == key) return place;
    }
  }
  int32_t find(std::string_view key) { return load_at<int32_t>(entries, place_of(key)); }
};

template <typename T>
struct IndexSlots {
  T size, count, width;
};

template <typename T>
struct NgramSlots {
  T index_size, width, length, columns;
};

bool count_ngrams(const KernelArgs& args, int64_t max_skip) {
  const auto [size, width, length, columns] = read_slots<NgramSlots>(args);
  Index index{args.data[2], size, {args.data[1], DType::int64, width}};
  auto* ngram = reinterpret_cast<int64_t*>(args.scratch);
  const std::string_view key(reinterpret_cast<const char*>(ngram), static_cast<std::size_t>(width) * sizeof *ngram);
  Pace pace;
  for (int64_t row = args.begin; row < args.end; ++row) {
    float* counts = static_cast<float*>(args.data[4]) + row * columns;
    if (!pace.in_pieces(0, columns, 1,
                        [&](int64_t first, int64_t last) { std::fill(counts + first, counts + last, 0.0F); }))
      return true;
    for (int64_t start = 0; start < length; ++start) {
      const int64_t widest_step = width < 2 ? 1 : std::min(max_skip, length - start - 1) + 1;
      for (int64_t step = 1; step <= widest_step; ++step) {
        if (!pace.spend(50 * (width + 1))) return true;
        std::fill_n(ngram, width, -1);
        for (int64_t n = 0, at = start; n < width && at < length; ++n, at += step) {
          ngram[n] = load_at<int64_t>(args.data[0], row * length + at);
          if (ngram[n] < 0) break;
          // A single token has no gaps, so it counts for one step only.
          const int32_t found = n > 0 || step == 1 ? index.find(key) : vacant;
          if (found == vacant) continue;
          const auto column = load_at<int64_t>(args.data[3], found);
          if (column < 0 || column >= columns) {
            *args.fault = {.code = ErrorCode::shape, .message = "the column of an n-gram is not below 'size'"};
            return false;
          }
          counts[column] += 1;
        }
      }
    }
  }
  return true;
}

}  // namespace

KernelPlan plan_key_index(const KernelRequest& request) {
  const Strided& keys = request.inputs[0];
  const auto run = [dtype = keys.dtype](const KernelArgs& args) {
    const auto [size, count, width] = read_slots<IndexSlots>(args);
    Index index{args.data[1], size, {args.data[0], dtype, width}};
    Keys added = index.keys;
    std::fill_n(static_cast<int32_t*>(index.entries), size, vacant);
    Pace pace;
    for (int64_t i = 0; i < count && pace.spend(200 + 4 * width); ++i) {
      store_at(index.entries, index.place_of(added.at(i)), static_cast<int32_t>(i));
    }
    return true;
  };
  const Dim width = keys.shape.size() == 2 ? keys.shape[1] : 1;
  return {.kernel = fixed_kernel("index of keys", run),
          .slots = pack_slots(IndexSlots<Dim>{request.outputs[0].shape[0], keys.shape[0], width}),
          .unit_cost = keys.shape[0] * 60 + 1};
}

KernelPlan plan_lookup(const KernelRequest& request) {
  const auto run = [dtype = request.inputs[0].dtype](const KernelArgs& args) {
    Index index{args.data[2], args.slots[0], {args.data[1], dtype}};
    Keys sought(args.data[0], dtype);
    for (int64_t i = args.begin; i < args.end; ++i) store_at<int64_t>(args.data[3], i, index.find(sought.at(i)));
    return true;
  };
  return {.kernel = fixed_kernel("lookup", run),
          .slots = request.inputs[2].shape,
          .work = product(request.outputs[0].shape),
          .unit_cost = 60};
}

KernelPlan plan_ngram_counts(const KernelRequest& request, int64_t max_skip) {
  const Dims& result = request.outputs[0].shape;
  const NgramSlots<Dim> slots{.index_size = request.inputs[2].shape[0],
                              .width = request.inputs[1].shape[1],
                              .length = request.inputs[0].shape[1],
                              .columns = result[1]};
  return {
      .kernel = fixed_kernel("counts of n-grams", [=](const KernelArgs& args) { return count_ngrams(args, max_skip); }),
      .slots = pack_slots(slots),
      .work = unless_empty(result, result[0]),
      .unit_cost = slots.length * slots.width * 60 * (std::min<int64_t>(max_skip, 1000) + 1) + slots.columns,
      .scratch_bytes = slots.width * 8};
}

}  // namespace shapevm::ops
