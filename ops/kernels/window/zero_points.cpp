#include "ops/kernels/window/zero_points.hpp"

#include <algorithm>

#include "ops/kernels/avx2.hpp"

namespace shapevm::ops {
namespace {

using avx2::load_integers;
using std::int64_t;

SHAPEVM_AVX2 inline void store_integers(std::byte* at, __m256i value, int64_t count = avx2::lanes) {
  avx2::store(at, _mm256_castsi256_ps(value), count);
}

/// The remainders are already in the first row of `totals`.
SHAPEVM_AVX2 void total_panel(const FilterLayout& layout, const std::byte* panel, std::byte* totals) {
  const int64_t row = layout.columns * 4;
  const int64_t steps = layout.steps();
  for (int64_t column = 0; column < row; column += 32) {
    const __m256i of_tap =
        _mm256_mullo_epi32(load_integers(totals + column), _mm256_set1_epi32(static_cast<int>(4 * steps)));
    __m256i sum = _mm256_setzero_si256();
    store_integers(totals + row + column, sum);
    const std::byte* from = panel + column;
    for (int64_t tap = 0; tap < layout.taps; ++tap) {
      for (int64_t step = 0; step < steps; ++step, from += row) {
        const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), load_integers(from));
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
      }
      sum = _mm256_add_epi32(sum, of_tap);
      store_integers(totals + (tap + 2) * row + column, sum);
    }
  }
}

/// -zero * sum (w + r), for whole panels.
SHAPEVM_AVX2 void weigh_zero(const FilterLayout& layout, const std::byte* totals, int zero, const jit::TileArgs& args,
                             std::byte* to) {
  const int64_t row = layout.columns * 4;
  const int64_t steps = layout.steps();
  const int64_t joined = args.depth / steps * row;
  const int64_t width = round_up(args.width, row);
  const int64_t panel_bytes = total_bytes(layout);
  std::fill_n(to, width, std::byte{0});
  for (const jit::Tap& tap : std::span(args.taps, zero != 0 ? args.tap_count : 0)) {
    const std::byte* before = totals + row + tap.b / steps;
    for (int64_t first = 0; first < width; first += row, before += panel_bytes) {
      for (int64_t i = 0; i < row; i += 32) {
        const __m256i negated = _mm256_sub_epi32(load_integers(before + i), load_integers(before + joined + i));
        store_integers(to + first + i, _mm256_add_epi32(load_integers(to + first + i), negated));
      }
    }
  }
  for (int64_t i = 0; i < width; i += 32) {
    store_integers(to + i, _mm256_mullo_epi32(load_integers(to + i), _mm256_set1_epi32(zero)));
  }
}

/// sum x for one output, in every lane.
SHAPEVM_AVX2 inline __m256i sum_pixels(const std::byte* x, const jit::TileArgs& args) {
  const int64_t whole = args.depth / avx2::lanes * 32;
  const __m256i tail = avx2::first_lanes(args.depth % avx2::lanes);
  const __m256i none = _mm256_setzero_si256();
  __m256i sums = none;
  for (const jit::Tap& tap : std::span(args.taps, args.tap_count)) {
    const std::byte* at = x + tap.a;
#pragma GCC unroll 4
    for (int64_t i = 0; i < whole; i += 32) sums = _mm256_add_epi64(sums, _mm256_sad_epu8(load_integers(at + i), none));
    if (whole == args.depth * 4) continue;
    sums = _mm256_add_epi64(sums, _mm256_sad_epu8(_mm256_castps_si256(avx2::load(at + whole, tail)), none));
  }
  const __m128i half = _mm_add_epi64(_mm256_castsi256_si128(sums), _mm256_extracti128_si256(sums, 1));
  return _mm256_broadcastd_epi32(_mm_add_epi64(half, _mm_unpackhi_epi64(half, half)));
}

/// Each row of the result becomes `start` + r * sum x.
SHAPEVM_AVX2 void weigh_remainders(const FilterLayout& layout, const std::byte* totals, const std::byte* start,
                                   const jit::TileArgs args) {
  const int64_t row = layout.columns * 4;
  const int64_t panel_bytes = total_bytes(layout);
  for (int64_t r = 0; r < args.rows; ++r) {
    const __m256i sum = sum_pixels(args.a + r * args.a_row, args);
    const std::byte* remainders = totals;
    for (int64_t first = 0; first < args.width; first += row, remainders += panel_bytes) {
      for (int64_t i = first; i < std::min(first + row, args.width); i += 32) {
        const __m256i share = _mm256_mullo_epi32(load_integers(remainders + (i - first)), sum);
        store_integers(args.c + r * args.c_row + i, _mm256_add_epi32(load_integers(start + i), share),
                       (args.width - i) / 4);
      }
    }
  }
}

}  // namespace

void total_filters(const FilterLayout& layout, const void* zeros, int64_t first, int64_t count, const std::byte* panels,
                   std::byte* to) noexcept {
  for (int64_t panel = first; panel < first + count; ++panel) {
    const int64_t group = panel / layout.panels_in_group();
    const int64_t filter = panel % layout.panels_in_group() * layout.columns;
    for (int64_t i = 0; i < layout.columns; ++i) {
      const bool is_used = filter + i < layout.filters;
      store_at<std::int32_t>(to, i, is_used ? remainder_of(layout, zeros, group * layout.filters + filter + i) : 0);
    }
    total_panel(layout, panels, to);
    panels += layout.panel_bytes();
    to += total_bytes(layout);
  }
}

void start_sums(const FilterLayout& layout, const std::byte* totals, ZeroPoints zeros, std::byte* row,
                jit::TileArgs& args) noexcept {
  args.addend = nullptr;
  if (args.depth == 0 || (zeros.image == 0 && !zeros.has_remainders)) return;
  weigh_zero(layout, totals, zeros.image, args, row);
  if (zeros.has_remainders) weigh_remainders(layout, totals, row, args);
  args.addend = zeros.has_remainders ? args.c : row;
  args.addend_row = zeros.has_remainders ? args.c_row : 0;
}

}  // namespace shapevm::ops
