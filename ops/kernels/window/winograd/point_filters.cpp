// Takes packed filters to the points of a Winograd scheme.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/text.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/product/weights/weight.hpp"
#include "ops/kernels/window/winograd/winograd.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

using Share = FilterTransform::Share;

std::vector<Share> shares_of(const PointLayout& points, const FilterLayout& layout, int point, int64_t chunk) {
  const WinogradScheme& scheme = points.scheme;
  const auto factor = [&](int at, int64_t tap) {
    return scheme.of_filter[at][tap] / (is_float(layout.source) ? static_cast<double>(scheme.divisors[at]) : 1.0);
  };
  std::vector<Share> shares;
  for (int64_t tap = 0; tap < layout.taps; ++tap) {
    double share = 0;
    if (points.axes == 2) {
      share = factor(point / scheme.points(), tap / scheme.taps) * factor(point % scheme.points(), tap % scheme.taps);
    } else if (std::min(tap / scheme.outputs, points.chunks - 1) == chunk) {
      share = factor(point, tap - chunk * scheme.outputs);
    }
    if (share != 0)
      shares.push_back({tap * layout.steps() * layout.columns * layout.step_depth(), static_cast<float>(share)});
  }
  return shares;
}

// Winograd's method runs only where code is generated, so AVX2 is there.

template <int vectors>
SHAPEVM_AVX2 inline void add_shares(const float* from, std::span<const Share> shares, float* to) {
  __m256 sums[vectors] = {};
  for (const Share& share : shares) {
    const __m256 factor = _mm256_set1_ps(share.factor);
#pragma GCC unroll 8
    for (int i = 0; i < vectors; ++i) {
      sums[i] = _mm256_fmadd_ps(_mm256_loadu_ps(from + share.offset + 8 * i), factor, sums[i]);
    }
  }
  const __m256 least = _mm256_set1_ps(std::numeric_limits<float>::min());
#pragma GCC unroll 8
  for (int i = 0; i < vectors; ++i) {
    const __m256 is_subnormal = _mm256_cmp_ps(_mm256_andnot_ps(_mm256_set1_ps(-0.0F), sums[i]), least, _CMP_LT_OQ);
    _mm256_storeu_ps(to + 8 * i, _mm256_andnot_ps(is_subnormal, sums[i]));
  }
}

SHAPEVM_AVX2 inline __m256i load_words(const std::int16_t* at) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
}
SHAPEVM_AVX2 inline __m256i load_words(const std::int8_t* at) {
  return _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
}

template <int vectors, typename From>
SHAPEVM_AVX2 inline void add_shares(const From* from, std::span<const Share> shares, std::int16_t* to) {
  __m256i sums[vectors] = {};
  for (const Share& share : shares) {
    const __m256i factor = _mm256_set1_epi16(static_cast<std::int16_t>(share.factor));
#pragma GCC unroll 8
    for (int i = 0; i < vectors; ++i) {
      sums[i] = _mm256_add_epi16(sums[i], _mm256_mullo_epi16(load_words(from + share.offset + 16 * i), factor));
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < vectors; ++i) _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + 16 * i), sums[i]);
}

/// One chunk of one panel, a few vectors at a time for all its points. A tap's `count` weights fill pairs of vectors.
template <typename From, typename To>
SHAPEVM_AVX2 void transform_chunk(const From* from, int64_t count, std::span<const std::vector<Share>> points,
                                  int64_t point_stride, To* to) {
  constexpr int64_t lanes = 32 / sizeof(To);
  for (int64_t first = 0; first < count;) {
    const bool is_long = first + 8 * lanes <= count;
    To* place = to + first;
    for (const std::vector<Share>& shares : points) {
      is_long ? add_shares<8>(from + first, shares, place) : add_shares<2>(from + first, shares, place);
      place += point_stride;
    }
    first += (is_long ? 8 : 2) * lanes;
  }
}

template <typename T>
SHAPEVM_AVX2 int64_t heaviest_in_panel(const FilterLayout& layout, const T* weights) {
  const int64_t width = 2 * layout.columns;
  const int64_t steps = layout.taps * layout.steps();
  int64_t most = 0;
  for (int64_t first = 0; first < width; first += 16) {
    __m256i sums = {};
    for (int64_t step = 0; step < steps; ++step) {
      const __m256i magnitudes = _mm256_abs_epi16(load_words(weights + step * width + first));
      sums = _mm256_add_epi32(sums, _mm256_madd_epi16(magnitudes, _mm256_set1_epi16(1)));
    }
    std::int32_t filters[avx2::lanes];
    std::memcpy(filters, &sums, sizeof filters);
    most = std::max<int64_t>(most, std::ranges::max(filters));
  }
  return most;
}

std::uintptr_t address_of(const ConstantFilters& filters) {
  return reinterpret_cast<std::uintptr_t>(filters.stored().data());
}

}  // namespace

FilterTransform::FilterTransform(const PointLayout& points, const FilterLayout& layout)
    : points_(points.points()), chunks_(points.chunks), block_panels_(points.panels), layout_(layout) {
  for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
    for (int point = 0; point < points_; ++point) shares_.push_back(shares_of(points, layout, point, chunk));
  }
}

template <typename From, typename To>
void FilterTransform::apply(const From* panels, int64_t count, To* to) const {
  const int64_t tap = layout_.steps() * layout_.columns * layout_.step_depth();
  for (int64_t panel = 0; panel < count; ++panel, panels += layout_.taps * tap) {
    for (int64_t chunk = 0; chunk < chunks_; ++chunk, to += tap) {
      transform_chunk(panels, tap, std::span(shares_).subspan(chunk * points_, points_), block_panels_ * chunks_ * tap,
                      to);
    }
  }
}

void FilterTransform::apply(const std::byte* panels, int64_t count, std::byte* to) const noexcept {
  if (layout_.packed == DType::float32) {
    apply(reinterpret_cast<const float*>(panels), count, reinterpret_cast<float*>(to));
  } else if (layout_.packed == DType::int8) {
    apply(reinterpret_cast<const std::int8_t*>(panels), count, reinterpret_cast<std::int16_t*>(to));
  } else {
    apply(reinterpret_cast<const std::int16_t*>(panels), count, reinterpret_cast<std::int16_t*>(to));
  }
}

Tensor transformed_filters(Planner& planner, const PointLayout& points, const ConstantFilters& filters) {
  const int64_t sizes[] = {points.axes, points.scheme.outputs, points.scheme.taps, points.panels};
  return planner.derived_constant(cat({"winograd ", address_of(filters), sizes}), [&] {
    const FilterLayout layout = filters.paired_layout();
    const FilterTransform transform(points, layout);
    const int64_t block_bytes = points.points() * points.point_bytes();
    Tensor tensor = allocate_weight(points.blocks() * block_bytes);
    std::vector<std::byte> room;
    auto* to = static_cast<std::byte*>(tensor.mutable_data());
    for (int64_t first = 0; first < layout.panels_in_group(); first += points.panels, to += block_bytes) {
      const int64_t count = std::min(points.panels, layout.panels_in_group() - first);
      transform.apply(filters.paired_panels(first, count, room), count, to);
    }
    return tensor;
  });
}

int64_t heaviest_filter(Planner& planner, const ConstantFilters& filters) {
  const Tensor found = planner.derived_constant(cat({"heaviest ", address_of(filters)}), [&] {
    const FilterLayout layout = filters.paired_layout();
    std::vector<std::byte> room;
    int64_t most = 0;
    for (int64_t i = 0; i < layout.panels_in_group(); ++i) {
      const void* panel = filters.paired_panels(i, 1, room);
      most = std::max(most, layout.packed == DType::int8
                                ? heaviest_in_panel(layout, static_cast<const std::int8_t*>(panel))
                                : heaviest_in_panel(layout, static_cast<const std::int16_t*>(panel)));
    }
    return Tensor::copy_of(DType::int64, {}, &most);
  });
  return load_at<int64_t>(found.data());
}

}  // namespace shapevm::ops
