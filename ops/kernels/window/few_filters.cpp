#include "ops/kernels/window/few_filters.hpp"

#include <algorithm>

#include "core/bytes.hpp"
#include "ops/kernels/avx2.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

constexpr int rows_at_once = 8;

/// Lane i is the sum of the lanes of `sums[i]`.
SHAPEVM_AVX2 inline __m256 totals(const __m256* sums) {
  const __m256 low = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
  const __m256 high = _mm256_hadd_ps(_mm256_hadd_ps(sums[4], sums[5]), _mm256_hadd_ps(sums[6], sums[7]));
  return _mm256_add_ps(_mm256_permute2f128_ps(low, high, 0x20), _mm256_permute2f128_ps(low, high, 0x31));
}

SHAPEVM_AVX2 inline __m256 dot_products(const jit::TileArgs& args, const std::byte* const* rows,
                                        const std::byte* filter) {
  const int64_t whole = args.depth / avx2::lanes * 32;
  const __m256i tail = avx2::first_lanes(args.depth % avx2::lanes);
  __m256 sums[rows_at_once] = {};
  for (const jit::Tap* tap = args.taps; tap != args.taps + args.tap_count; ++tap) {
    const std::byte* weights = filter + tap->b;
    const int64_t end = tap->a + whole;
    for (int64_t at = tap->a; at < end; at += 32) {
      const __m256 weight = avx2::load(weights + (at - tap->a));
#pragma GCC unroll 8
      for (int r = 0; r < rows_at_once; ++r) sums[r] = _mm256_fmadd_ps(avx2::load(rows[r] + at), weight, sums[r]);
    }
    if (whole == args.depth * 4) continue;
    const __m256 weight = avx2::load(weights + whole, tail);
#pragma GCC unroll 8
    for (int r = 0; r < rows_at_once; ++r) sums[r] = _mm256_fmadd_ps(avx2::load(rows[r] + end, tail), weight, sums[r]);
  }
  return totals(sums);
}

SHAPEVM_AVX2 void dot_rows(const jit::TileArgs& args) {
  for (int64_t first = 0; first < args.rows; first += rows_at_once) {
    const int64_t count = std::min<int64_t>(rows_at_once, args.rows - first);
    const std::byte* rows[rows_at_once];  // The last one stands in for those past it.
    for (int r = 0; r < rows_at_once; ++r) rows[r] = args.a + (first + std::min<int64_t>(r, count - 1)) * args.a_row;
    for (int64_t filter = 0; filter < args.width / 4; ++filter) {
      float results[rows_at_once];
      _mm256_storeu_ps(results, dot_products(args, rows, args.b + filter * args.b_panel));
      for (int r = 0; r < count; ++r) store_at(args.c + (first + r) * args.c_row, filter, results[r]);
    }
  }
}

}  // namespace

void dot_tiles(const jit::TileArgs& args) noexcept { dot_rows(args); }

}  // namespace shapevm::ops
