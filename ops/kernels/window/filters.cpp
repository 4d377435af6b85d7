#include "ops/kernels/window/filters.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/files/mapped_file.hpp"
#include "core/text.hpp"
#include "ops/kernels/product/weights/weight.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// Calls `visit(position in the source, position in the panel, filter)` for each weight of one panel.
template <typename Visit>
[[gnu::always_inline]] inline void for_each_weight(const FilterLayout layout, int64_t panel, Visit visit) {
  const int64_t group = panel / layout.panels_in_group();
  const int64_t first = panel % layout.panels_in_group() * layout.columns;
  const int64_t columns = std::min(layout.columns, layout.filters - first);
  const int64_t filter_stride = layout.is_transposed ? layout.taps : layout.depth * layout.taps;
  const int64_t depth_stride = layout.is_transposed ? layout.filters * layout.taps : layout.taps;
  const int64_t start = group * layout.filters * layout.depth * layout.taps + first * filter_stride;
  const int64_t step_depth = layout.step_depth();
  const int64_t step = layout.columns * step_depth;
  const int64_t steps = layout.steps();
  const int64_t filter = group * layout.filters + first;
  for (int64_t depth = 0; depth < layout.depth; ++depth) {
    const int64_t row = depth / step_depth * step + depth % step_depth;
    for (int64_t tap = 0; tap < layout.taps; ++tap) {
      const int64_t from = start + depth * depth_stride + (layout.is_transposed ? layout.taps - 1 - tap : tap);
      const int64_t to = tap * steps * step + row;
      for (int64_t i = 0; i < columns; ++i) visit(from + i * filter_stride, to + i * step_depth, filter + i);
    }
  }
}

template <typename Source, typename Packed>
struct Packing {
  static void pack(const FilterLayout& layout, FilterSource source, int64_t panel, std::byte* to) {
    for_each_weight(layout, panel, [=](int64_t from, int64_t at, int64_t filter) {
      Packed value = load_at<Source>(source.weights, from);  // NOLINT(bugprone-signed-char-misuse)
      if constexpr (sizeof(Source) == 1) value = static_cast<Packed>(value - load_at<Source>(source.zeros, filter));
      store_at(to, at, value);
    });
  }

  static void restore(const FilterLayout& layout, const void* zeros, int64_t panel, const std::byte* packed, void* to) {
    for_each_weight(layout, panel, [=](int64_t at, int64_t from, int64_t filter) {
      Packed value = load_at<Packed>(packed, from);
      if constexpr (sizeof(Source) == 1) value = static_cast<Packed>(value + load_at<Source>(zeros, filter));
      store_at(to, at, static_cast<Source>(value));
    });
  }
};

template <typename Use>
void with_packing(const FilterLayout& layout, Use use) {
  if (layout.source == DType::float32) return use(Packing<std::uint32_t, std::uint32_t>());
  if (layout.source == DType::float64) return use(Packing<std::uint64_t, std::uint64_t>());
  if (layout.packed == DType::int8) return use(Packing<std::uint8_t, std::uint8_t>());  // The low byte of either sign.
  if (layout.source == DType::int8) return use(Packing<std::int8_t, std::int16_t>());
  use(Packing<std::uint8_t, std::int16_t>());
}

/// Returns whether there were any.
bool flush_subnormals(std::byte* floats, int64_t count) {
  constexpr std::uint32_t magnitude = 0x7fffffff;
  constexpr std::uint32_t largest_subnormal = 0x007fffff;
  constexpr int64_t run = 16;  // A constant count lets the search be vectorized.
  const auto is_subnormal = [&](int64_t i) {
    return (load_at<std::uint32_t>(floats, i) & magnitude) - 1 < largest_subnormal;
  };
  bool has_flushed = false;
  for (int64_t first = 0; first < count; first += run) {
    int found = first + run > count ? 1 : 0;
    if (found == 0) {
      for (int64_t i = 0; i < run; ++i) found |= is_subnormal(first + i) ? 1 : 0;
    }
    for (int64_t i = first; found != 0 && i < std::min(first + run, count); ++i) {
      if (!is_subnormal(i)) continue;
      store_at(floats, i, 0.0F);
      has_flushed = true;
    }
  }
  return has_flushed;
}

}  // namespace

void pack_filters(const FilterLayout& layout, const FilterSource& source, int64_t first, int64_t count,
                  std::byte* to) noexcept {
  const bool has_gaps = layout.filters % layout.columns != 0 || layout.depth % layout.step_depth() != 0;
  if (has_gaps) std::fill_n(to, count * layout.panel_bytes(), std::byte{0});
  for (int64_t i = 0; i < count; ++i) {
    with_packing(layout, [&](auto packing) { packing.pack(layout, source, first + i, to + i * layout.panel_bytes()); });
  }
}

Tensor packed_filters(Planner& planner, const FilterLayout& layout, const Strided& weights, const Strided* zeros) {
  const auto* first = static_cast<const std::byte*>(weights.constant_data);
  const auto* first_zero = static_cast<const char*>(zeros != nullptr ? zeros->constant_data : nullptr);
  const int64_t sizes[] = {layout.columns, layout.groups, layout.filters, layout.depth, layout.taps};
  const std::string key =
      cat({layout.is_transposed ? "transposed filters " : "filters ", reinterpret_cast<std::uintptr_t>(first), " ",
           reinterpret_cast<std::uintptr_t>(first_zero), layout.source, layout.packed, sizes});
  return planner.packed_weight(weights.constant, key, [&] {
    const int64_t panels = layout.groups * layout.panels_in_group();
    const int64_t filter_bytes = layout.depth * layout.taps * static_cast<int64_t>(size_of(layout.source));
    const int64_t bytes = layout.groups * layout.filters * filter_bytes;
    Packed packed{allocate_weight(panels * layout.panel_bytes())};
    auto* to = static_cast<std::byte*>(packed.tensor.mutable_data());
    bool is_whole = first == weights.constant.data() && bytes == static_cast<int64_t>(weights.constant.bytes());
    for (int64_t panel = 0; panel < panels; ++panel, to += layout.panel_bytes()) {
      pack_filters(layout, {first, first_zero}, panel, 1, to);
      if (layout.source == DType::float32 && flush_subnormals(to, layout.panel_bytes() / 4)) is_whole = false;
    }
    evict_pages(weights.constant, first, bytes);
    if (!is_whole) return packed;
    const std::string points = zeros != nullptr ? std::string(first_zero, layout.groups * layout.filters) : "";
    packed.restore = [layout, panels, points](const Tensor& tensor, void* restored) {
      const auto* from = static_cast<const std::byte*>(tensor.data());
      for (int64_t panel = 0; panel < panels; ++panel, from += layout.panel_bytes()) {
        with_packing(layout, [&](auto packing) { packing.restore(layout, points.data(), panel, from, restored); });
      }
    };
    return packed;
  });
}

}  // namespace shapevm::ops
