#include "ops/kernels/window/filters.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/files/mapped_file.hpp"
#include "core/text.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/loop/copy.hpp"
#include "ops/kernels/product/weights/weight.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/window/zero_points.hpp"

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
  Pace pace;
  for (int64_t depth = 0; depth < layout.depth; ++depth) {
    const int64_t row = depth / step_depth * step + depth % step_depth;
    for (int64_t tap = 0; tap < layout.taps; ++tap) {
      const int64_t from = start + depth * depth_stride + (layout.is_transposed ? layout.taps - 1 - tap : tap);
      const int64_t to = tap * steps * step + row;
      for (int64_t i = 0; i < columns; ++i) visit(from + i * filter_stride, to + i * step_depth, filter + i);
      if (!pace.spend(4 * layout.columns)) return;
    }
  }
}

/// Packs a panel of quads by two transposes. Returns false for a layout that does not suit those.
bool transpose_quads(const FilterLayout& layout, const void* weights, int64_t panel, std::byte* to) {
  std::uint64_t words[2048];
  const int64_t columns = layout.columns;
  const int64_t quad_bytes = layout.taps * layout.step_bytes();
  if (!layout.has_quads || layout.is_transposed || layout.depth % 4 != 0 || quad_bytes == 0 ||
      quad_bytes > int64_t{sizeof words})
    return false;
  const int64_t first = panel % layout.panels_in_group() * columns;
  const int64_t used = std::min(columns, layout.filters - first);
  const int64_t filter_bytes = layout.depth * layout.taps;
  const std::byte* from = static_cast<const std::byte*>(weights) +
                          (panel / layout.panels_in_group() * layout.filters + first) * filter_bytes;
  const int64_t most = int64_t{sizeof words} / quad_bytes;
  for (int64_t step = 0; step < layout.steps(); step += most) {
    const int64_t steps = std::min(most, layout.steps() - step);
    if (used < columns) std::ranges::fill(words, 0);
    CopyAxis apart[] = {{steps * 4 * layout.taps, columns, 1}, {used, 1, filter_bytes}};
    copy_box(words, from + step * 4 * layout.taps, apart, 2, 1);
    if (layout.source == DType::uint8) {
      for (std::uint64_t& word : std::span(words, steps * quad_bytes / 8)) word ^= 0x8080808080808080;
    }
    CopyAxis together[] = {{layout.taps, layout.tap_bytes(), columns},
                           {steps, layout.step_bytes(), quad_bytes},
                           {used, 4, 1},
                           {4, 1, layout.taps * columns}};
    copy_box(to + step * layout.step_bytes(), words, together, 4, 1);
  }
  return true;
}

int middle_of(DType bytes) { return bytes == DType::uint8 ? 128 : 0; }

template <typename Source, typename Packed>
struct Packing {
  static int lost(const FilterLayout& layout, const void* zeros, int64_t filter) {
    return sizeof(Packed) == 1 ? middle_of(layout.source) : load_at<Source>(zeros, filter);
  }

  static void pack(const FilterLayout& layout, FilterSource source, int64_t panel, std::byte* to) {
    for_each_weight(layout, panel, [=](int64_t from, int64_t at, int64_t filter) {
      Packed value = load_at<Source>(source.weights, from);  // NOLINT(bugprone-signed-char-misuse)
      if constexpr (sizeof(Source) == 1) value = static_cast<Packed>(value - lost(layout, source.zeros, filter));
      store_at(to, at, value);
    });
  }

  static void restore(const FilterLayout& layout, const void* zeros, int64_t panel, const std::byte* packed, void* to) {
    const RunContext::Scope to_the_end(nullptr);  // The restored weights are kept.
    for_each_weight(layout, panel, [=](int64_t at, int64_t from, int64_t filter) {
      Packed value = load_at<Packed>(packed, from);
      if constexpr (sizeof(Source) == 1) value = static_cast<Packed>(value + lost(layout, zeros, filter));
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

/// Smaller weights are widened once, at load.
constexpr int64_t least_widened_bytes = 256 << 10;

/// `count` and `step` are multiples of 16.
SHAPEVM_AVX2 void widen(const std::byte* from, int64_t count, const std::int16_t* offsets, int64_t step,
                        std::byte* to) {
  for (int64_t first = 0; first < count; first += step) {
    for (int64_t i = 0; i < step; i += 16) {
      const __m256i words = _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + first + i)));
      const __m256i offset = avx2::load_integers(reinterpret_cast<const std::byte*>(offsets + i));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + 2 * (first + i)), _mm256_add_epi16(words, offset));
    }
  }
}

/// One step of quads becomes two of int16 pairs, with each column's int32 remainder added.
SHAPEVM_AVX2 void split_quads(const std::byte* from, const std::byte* remainders, int64_t columns, std::byte* to) {
  for (int64_t i = 0; i < 4 * columns; i += 32) {
    const __m256i quads = avx2::load_integers(from + i);
    const __m256i remainder = avx2::load_integers(remainders + i);
    const __m256i twice = _mm256_blend_epi16(remainder, _mm256_slli_epi32(remainder, 16), 0xaa);
    const __m256i even = _mm256_srai_epi16(_mm256_slli_epi16(quads, 8), 8);
    const __m256i odd = _mm256_srai_epi16(quads, 8);
    const __m256i low = _mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xaa);
    const __m256i high = _mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xaa);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + i), _mm256_add_epi16(low, twice));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + 4 * columns + i), _mm256_add_epi16(high, twice));
  }
}

}  // namespace

int remainder_of(const FilterLayout& layout, const void* zeros, int64_t filter) noexcept {
  return layout.source == DType::int8 ? -load_at<std::int8_t>(zeros, filter)
                                      : 128 - load_at<std::uint8_t>(zeros, filter);
}

void pack_filters(const FilterLayout& layout, const FilterSource& source, int64_t first, int64_t count,
                  std::byte* to) noexcept {
  const bool has_gaps = layout.filters % layout.columns != 0 || layout.depth % layout.step_depth() != 0;
  const auto clear = [&](int64_t begin, int64_t end) { std::fill(to + begin, to + end, std::byte{0}); };
  if (has_gaps && !Pace().in_pieces(0, count * layout.panel_bytes(), 1, clear)) return;
  for (int64_t i = 0; i < count; ++i) {
    if (transpose_quads(layout, source.weights, first + i, to + i * layout.panel_bytes())) continue;
    with_packing(layout, [&](auto packing) { packing.pack(layout, source, first + i, to + i * layout.panel_bytes()); });
  }
}

Tensor packed_filters(Planner& planner, const FilterLayout& layout, const Strided& weights, const Strided* zeros) {
  const auto* first = static_cast<const std::byte*>(weights.constant_data);
  const auto* first_zero = static_cast<const char*>(zeros != nullptr ? zeros->constant_data : nullptr);
  const int64_t sizes[] = {layout.columns, layout.groups, layout.filters, layout.depth, layout.taps, layout.steps()};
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

ConstantFilters::ConstantFilters(Planner& planner, const FilterLayout& layout, const Strided& weights,
                                 const Strided* zeros)
    : layout_(layout) {
  const int64_t panels = layout.groups * layout.panels_in_group();
  FilterLayout kept = layout;
  if (layout.packed == DType::int16 && panels * layout.panel_bytes() >= least_widened_bytes &&
      planner.code().isa() != Isa::portable) {
    kept.packed = DType::int8;
    offsets_.resize(panels * layout.columns * 2);
    for (int64_t filter = 0; filter < layout.groups * layout.filters; ++filter) {
      const int64_t column =
          filter / layout.filters * layout.panels_in_group() * layout.columns + filter % layout.filters;
      offsets_[2 * column] = offsets_[2 * column + 1] =
          static_cast<std::int16_t>(remainder_of(layout, zeros->constant_data, filter));
    }
  }
  packed_ = packed_filters(planner, kept, weights, zeros);
  if (!layout.has_quads) return;
  totals_ = planner.derived_constant(cat({"totals ", reinterpret_cast<std::uintptr_t>(packed_.data())}), [&] {
    Tensor tensor = allocate_weight(panels * total_bytes(layout));
    total_filters(layout, zeros->constant_data, 0, panels, stored().data(),
                  static_cast<std::byte*>(tensor.mutable_data()));
    return tensor;
  });
}

const std::byte* ConstantFilters::panels(int64_t first, int64_t count, std::byte* room) const noexcept {
  const int64_t bytes = layout_.panel_bytes();
  if (!needs_widening()) return stored().data() + first * bytes;
  const int64_t step = layout_.columns * 2;
  for (int64_t i = 0; i < count; ++i) {
    widen(stored().data() + (first + i) * bytes / 2, bytes / 2, &offsets_[(first + i) * step], step, room + i * bytes);
  }
  return room;
}

const std::byte* ConstantFilters::totals(int64_t first) const noexcept {
  return static_cast<const std::byte*>(totals_.data()) + first * total_bytes(layout_);
}

FilterLayout ConstantFilters::paired_layout() const {
  FilterLayout paired = layout_;
  if (!layout_.has_quads) return paired;
  paired.packed = DType::int16;
  paired.depth = round_up(layout_.depth, 4);
  paired.has_quads = false;
  return paired;
}

const std::byte* ConstantFilters::paired_panels(int64_t first, int64_t count, std::vector<std::byte>& room) const {
  if (needs_widening() || layout_.has_quads) room.resize(count * paired_layout().panel_bytes());
  const std::byte* const kept = panels(first, count, room.data());
  if (!layout_.has_quads) return kept;
  const int64_t columns = layout_.columns;
  const int64_t steps = layout_.taps * layout_.steps();
  for (int64_t step = 0; step < count * steps; ++step) {
    const std::byte* remainders = totals(first + step / steps);
    const std::byte* from = kept + step * columns * 4;
    std::byte* to = room.data() + step * columns * 8;
    split_quads(from, remainders, columns, to);
  }
  return room.data();
}

}  // namespace shapevm::ops
