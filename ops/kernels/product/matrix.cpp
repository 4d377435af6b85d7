#include "ops/kernels/product/matrix.hpp"

#include <algorithm>

#include "ops/kernels/avx2.hpp"

namespace shapevm::ops {
namespace {

using avx2::lanes;

SHAPEVM_AVX2 inline void transpose_vectors(__m256 (&v)[lanes]) {
  __m256 pairs[lanes];
  __m256 quads[lanes];
#pragma GCC unroll 4
  for (int i = 0; i < lanes; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(v[i], v[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(v[i], v[i + 1]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const int first = i / 2 * 4 + i % 2;
    quads[2 * i] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0x44);
    quads[2 * i + 1] = _mm256_shuffle_ps(pairs[first], pairs[first + 2], 0xee);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    v[i] = _mm256_insertf128_ps(quads[i], _mm256_castps256_ps128(quads[i + 4]), 1);
    v[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

/// `copy_matrix` for 4-byte elements whose columns are contiguous. Columns past the last repeat it.
SHAPEVM_AVX2 void transpose_words(const Matrix& from, std::int64_t rows, std::int64_t columns, std::byte* to,
                                  std::int64_t to_row) {
  for (std::int64_t column = 0; column < columns; column += lanes) {
    const std::byte* sources[lanes];
#pragma GCC unroll 8
    for (int i = 0; i < lanes; ++i) sources[i] = from.data + std::min(column + i, columns - 1) * from.column_stride;
    std::byte* target = to + column * 4;
    __m256 v[lanes];
    std::int64_t row = 0;
    for (; row + lanes <= rows; row += lanes) {
#pragma GCC unroll 8
      for (int i = 0; i < lanes; ++i) v[i] = avx2::load(sources[i] + row * 4);
      transpose_vectors(v);
#pragma GCC unroll 8
      for (int i = 0; i < lanes; ++i, target += to_row) avx2::store(target, v[i]);
    }
    if (row == rows) continue;
    const __m256i mask = avx2::first_lanes(rows - row);
#pragma GCC unroll 8
    for (int i = 0; i < lanes; ++i) v[i] = avx2::load(sources[i] + row * 4, mask);
    transpose_vectors(v);
#pragma GCC unroll 8
    for (int i = 0; i < lanes; ++i) {
      if (row + i < rows) avx2::store(target + i * to_row, v[i]);
    }
  }
}

/// `pack_panels` for contiguous rows. A few rows at a time, so that both sides move in whole runs of cache lines.
SHAPEVM_AVX2 void pack_rows(const Matrix& from, std::int64_t rows, std::int64_t width, std::int64_t panel,
                            std::byte* to) {
  constexpr std::int64_t run = 8;
  for (std::int64_t first = 0; first < rows; first += run) {
    const std::int64_t count = std::min(run, rows - first);
    const std::int64_t ahead = first + 2 * run <= rows ? run * from.row_stride : 0;
    for (std::int64_t column = 0; column < width; column += 64) {
      const std::byte* source = from.data + first * from.row_stride + column;
      std::byte* target = to + (column & -panel) * rows + first * panel + (column & (panel - 1));
      if (column + 64 <= width) {
        for (std::int64_t i = 0; i < count; ++i, source += from.row_stride, target += panel) {
          __builtin_prefetch(source + ahead);
          avx2::store(target, avx2::load(source));
          avx2::store(target + 32, avx2::load(source + 32));
        }
        continue;
      }
      const std::int64_t whole = (width - column) & 32;
      const __m256i mask = avx2::first_lanes((width - column) % 32 / 4);
      for (std::int64_t i = 0; i < count; ++i, source += from.row_stride, target += panel) {
        if (whole != 0) avx2::store(target, avx2::load(source));
        if (column + whole < width) avx2::store(target + whole, avx2::load(source + whole, mask));
      }
    }
  }
}

template <typename Word>
void copy_words(const Matrix& from, std::int64_t rows, std::int64_t columns, std::byte* to, std::int64_t to_row) {
  const std::int64_t padded = round_up(columns, 32 / sizeof(Word));
  for (std::int64_t row = 0; row < rows; ++row, to += to_row) {
    for (std::int64_t column = 0; column < padded; ++column) {
      store_at(to + column * sizeof(Word), 0, column < columns ? load_at<Word>(from.from(row, column).data) : 0);
    }
  }
}

/// Lane i of the result is the sum of the lanes of v[i].
SHAPEVM_AVX2 inline __m256 sum_each(const __m256 (&v)[lanes]) {
  const __m256 low = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
  const __m256 high = _mm256_hadd_ps(_mm256_hadd_ps(v[4], v[5]), _mm256_hadd_ps(v[6], v[7]));
  return _mm256_add_ps(_mm256_blend_ps(low, high, 0xf0), _mm256_permute2f128_ps(low, high, 0x21));
}

SHAPEVM_AVX2 void vector_dot_products(const std::byte* vector, const Matrix& rows, std::int64_t count,
                                      std::int64_t depth, const std::byte* addend, std::byte* to) {
  const std::int64_t whole = depth / lanes * 32;
  const __m256i tail = avx2::first_lanes(depth % lanes);
  for (std::int64_t first = 0; first < count; first += lanes) {
    const std::byte* sources[lanes];
    __m256 sums[lanes];
#pragma GCC unroll 8
    for (int i = 0; i < lanes; ++i) {
      sources[i] = rows.data + std::min(first + i, count - 1) * rows.row_stride;
      sums[i] = _mm256_setzero_ps();
    }
    // Consecutive rows are prefetched a group ahead, as one stream.
    const bool streams = rows.row_stride == depth * 4 && first + 2 * lanes <= count;
    const std::byte* ahead = streams ? sources[0] + lanes * rows.row_stride : vector;
    const std::int64_t ahead_step = streams ? 256 : 0;
    for (std::int64_t at = 0; at < whole; at += 32, ahead += ahead_step) {
      const __m256 x = avx2::load(vector + at);
#pragma GCC unroll 8
      for (int i = 0; i < lanes; ++i) {
        if (i % 2 == 0) __builtin_prefetch(ahead + i * 32, 0, 2);
        sums[i] = _mm256_fmadd_ps(x, avx2::load(sources[i] + at), sums[i]);
      }
    }
    if (depth % lanes != 0) {
      const __m256 x = avx2::load(vector + whole, tail);
#pragma GCC unroll 8
      for (int i = 0; i < lanes; ++i) sums[i] = _mm256_fmadd_ps(x, avx2::load(sources[i] + whole, tail), sums[i]);
    }
    __m256 result = sum_each(sums);
    const std::int64_t left = std::min<std::int64_t>(count - first, lanes);
    if (addend != nullptr) {
      const std::byte* at = addend + first * 4;
      result = _mm256_add_ps(result, left == lanes ? avx2::load(at) : avx2::load(at, avx2::first_lanes(left)));
    }
    avx2::store(to + first * 4, result, left);
  }
}

}  // namespace

void copy_matrix(Isa isa, int element, const Matrix& from, std::int64_t rows, std::int64_t columns, std::byte* to,
                 std::int64_t to_row) noexcept {
  if (from.column_stride == element) {
    // Rows may be a page or more apart, and the CPU prefetches only within a page.
    constexpr std::int64_t ahead = 4;
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t at = 0; row + ahead < rows && at < columns * element; at += 64) {
        __builtin_prefetch(from.from(row + ahead, 0).data + at, 0, 2);
      }
      std::memcpy(to + row * to_row, from.from(row, 0).data, columns * element);
    }
  } else if (element == 8) {
    copy_words<std::uint64_t>(from, rows, columns, to, to_row);
  } else if (from.row_stride == 4 && isa != Isa::portable) {
    transpose_words(from, rows, columns, to, to_row);
  } else {
    copy_words<std::uint32_t>(from, rows, columns, to, to_row);
  }
}

void pack_panels(Isa isa, int element, const Matrix& from, std::int64_t rows, std::int64_t columns,
                 std::byte* to) noexcept {
  const int panel = jit::panel_bytes(isa);
  if (from.column_stride == element && isa != Isa::portable) {
    pack_rows(from, rows, columns * element, panel, to);
    return;
  }
  const std::int64_t step = element == 4 ? panel / 4 : panel / 8;
  for (std::int64_t column = 0; column < columns; column += step, to += rows * panel) {
    copy_matrix(isa, element, from.from(0, column), rows, std::min(step, columns - column), to, panel);
  }
}

void dot_products(const std::byte* vector, const Matrix& rows, std::int64_t count, std::int64_t depth,
                  const std::byte* addend, std::byte* to) noexcept {
  vector_dot_products(vector, rows, count, depth, addend, to);
}

}  // namespace shapevm::ops
