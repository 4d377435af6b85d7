#include "ops/kernels/product/matrix.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/half.hpp"
#include "ops/kernels/avx2.hpp"

namespace shapevm::ops {
namespace {

using avx2::lanes;

/// Eight elements of 4 bytes, or of float16.
template <int element>
SHAPEVM_AVX2 inline __m256 load_vector(const std::byte* at) {
  return element == 4 ? avx2::load(at) : avx2::load_halves(at);
}

/// Fewer than eight, and zeros.
template <int element>
SHAPEVM_AVX2 inline __m256 load_part(const std::byte* at, std::int64_t count) {
  if (element == 4) return avx2::load(at, avx2::first_lanes(count));
  std::byte halves[2 * lanes] = {};
  std::memcpy(halves, at, 2 * count);
  return avx2::load_halves(halves);
}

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

/// Makes contiguous rows of 4-byte elements from contiguous columns. Columns past the last repeat it.
template <int element>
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
      for (int i = 0; i < lanes; ++i) v[i] = load_vector<element>(sources[i] + row * element);
      transpose_vectors(v);
#pragma GCC unroll 8
      for (int i = 0; i < lanes; ++i, target += to_row) avx2::store(target, v[i]);
    }
    if (row == rows) continue;
#pragma GCC unroll 8
    for (int i = 0; i < lanes; ++i) v[i] = load_part<element>(sources[i] + row * element, rows - row);
    transpose_vectors(v);
#pragma GCC unroll 8
    for (int i = 0; i < lanes; ++i) {
      if (row + i < rows) avx2::store(target + i * to_row, v[i]);
    }
  }
}

/// `pack_panels` for contiguous rows. A few rows at a time, so that both sides move in whole runs of cache lines.
template <int element>
SHAPEVM_AVX2 void pack_rows(const Matrix& from, std::int64_t rows, std::int64_t width, std::int64_t panel,
                            std::byte* to) {
  constexpr std::int64_t run = 8;
  for (std::int64_t first = 0; first < rows; first += run) {
    const std::int64_t count = std::min(run, rows - first);
    const std::int64_t ahead = first + 2 * run <= rows ? run * from.row_stride : 0;
    for (std::int64_t column = 0; column < width; column += 64) {
      const std::byte* source = from.data + first * from.row_stride + column / 4 * element;
      std::byte* target = to + (column & -panel) * rows + first * panel + (column & (panel - 1));
      if (column + 64 <= width) {
        for (std::int64_t i = 0; i < count; ++i, source += from.row_stride, target += panel) {
          __builtin_prefetch(source + ahead);
          avx2::store(target, load_vector<element>(source));
          avx2::store(target + 32, load_vector<element>(source + lanes * element));
        }
        continue;
      }
      const std::int64_t whole = (width - column) & 32;
      const std::int64_t rest = (width - column) % 32 / 4;
      for (std::int64_t i = 0; i < count; ++i, source += from.row_stride, target += panel) {
        if (whole != 0) avx2::store(target, load_vector<element>(source));
        if (rest != 0) avx2::store(target + whole, load_part<element>(source + whole / 4 * element, rest));
      }
    }
  }
}

template <typename Word>
void copy_words(const Matrix& from, std::int64_t rows, std::int64_t columns, std::byte* to, std::int64_t to_row) {
  const std::int64_t padded = round_up(columns, 32 / sizeof(Word));
  for (std::int64_t row = 0; row < rows; ++row, to += to_row) {
    for (std::int64_t column = 0; column < padded; ++column) {
      store_at(to + column * sizeof(Word), 0, column < columns ? load_at<Word>(from.from(row, column).data) : Word{0});
    }
  }
}

void widen_halves(const Matrix& from, std::int64_t rows, std::int64_t columns, std::byte* to, std::int64_t to_row) {
  for (std::int64_t row = 0; row < rows; ++row, to += to_row) {
    for (std::int64_t column = 0; column < round_up(columns, lanes); ++column) {
      store_at(to, column, column < columns ? from_float16(load_at<std::uint16_t>(from.from(row, column).data)) : 0);
    }
  }
}

/// As integers, magnitudes are in order, and NaNs come last.
template <int element>
SHAPEVM_AVX2 float largest_in_rows(const Matrix& x, std::int64_t rows, std::int64_t columns) {
  __m256i largest = _mm256_setzero_si256();
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; column += lanes) {
      const std::byte* at = x.from(row, column).data;
      const __m256 values =
          column + lanes <= columns ? load_vector<element>(at) : load_part<element>(at, columns - column);
      largest = _mm256_max_epi32(largest, _mm256_castps_si256(values) & _mm256_set1_epi32(0x7fffffff));
    }
  }
  std::int32_t bits[lanes];
  std::memcpy(bits, &largest, sizeof bits);
  return std::bit_cast<float>(*std::max_element(bits, bits + lanes));
}

constexpr int dot_columns = 4;

/// `rows` rows of c from `row` on, at the columns from `first` on. Those past the last repeat it.
template <int element, int rows>
[[gnu::always_inline]] SHAPEVM_AVX2 inline void dot_tile(const Dots& dots, std::int64_t row, std::int64_t first,
                                                         std::int64_t ahead) {
  const std::int64_t count = std::min<std::int64_t>(dots.b_rows - first, dot_columns);
  const std::byte* a = dots.a.from(row, 0).data;
  const std::byte* sources[dot_columns];
#pragma GCC unroll 4
  for (int j = 0; j < dot_columns; ++j) sources[j] = dots.b.from(first + std::min<std::int64_t>(j, count - 1), 0).data;
  __m256 sums[rows][dot_columns] = {};
  __m256 x[rows];
  std::int64_t k = 0;
  for (; k + lanes <= dots.depth; k += lanes) {
#pragma GCC unroll 3
    for (int i = 0; i < rows; ++i) x[i] = avx2::load(a + i * dots.a.row_stride + k * 4);
#pragma GCC unroll 4
    for (int j = 0; j < dot_columns; ++j) {
      __builtin_prefetch(sources[j] + k * element + ahead, 0, 2);
      const __m256 y = load_vector<element>(sources[j] + k * element);
#pragma GCC unroll 3
      for (int i = 0; i < rows; ++i) sums[i][j] = _mm256_fmadd_ps(x[i], y, sums[i][j]);
    }
  }
  if (k < dots.depth) {
#pragma GCC unroll 4
    for (int j = 0; j < dot_columns; ++j) {
      const __m256 y = load_part<element>(sources[j] + k * element, dots.depth - k);
#pragma GCC unroll 3
      for (int i = 0; i < rows; ++i) {
        sums[i][j] = _mm256_fmadd_ps(load_part<4>(a + i * dots.a.row_stride + k * 4, dots.depth - k), y, sums[i][j]);
      }
    }
  }
#pragma GCC unroll 3
  for (int i = 0; i < rows; ++i) {
    const __m256 halves =
        _mm256_hadd_ps(_mm256_hadd_ps(sums[i][0], sums[i][1]), _mm256_hadd_ps(sums[i][2], sums[i][3]));
    __m128 result = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
    if (dots.addend.data != nullptr) {
      result += _mm256_castps256_ps128(load_part<4>(dots.addend.from(row + i, first).data, count));
    }
    std::byte* to = dots.c + (row + i) * dots.c_row + first * 4;
    if (count == dot_columns) _mm_storeu_ps(reinterpret_cast<float*>(to), result);
    if (count < dot_columns) avx2::store(to, _mm256_castps128_ps256(result), count);
  }
}

template <int element>
SHAPEVM_AVX2 void all_dot_products(const Dots& given) {
  const Dots dots = given;  // Which no store can change.
  const std::int64_t rows_ahead = round_up(divide_up(4096, dots.depth * element + 1), dot_columns);
  for (std::int64_t first = 0; first < dots.b_rows; first += dot_columns) {
    const std::int64_t ahead = first + rows_ahead < dots.b_rows ? rows_ahead * dots.b.row_stride : 0;
    std::int64_t row = 0;
    for (; row + 3 <= dots.a_rows; row += 3) dot_tile<element, 3>(dots, row, first, ahead);
    if (row + 2 == dots.a_rows) dot_tile<element, 2>(dots, row, first, ahead);
    if (row + 1 == dots.a_rows) dot_tile<element, 1>(dots, row, first, ahead);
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
  } else if (element == 2) {
    copy_words<std::uint16_t>(from, rows, columns, to, to_row);
  } else if (from.row_stride == 4 && isa != Isa::portable) {
    transpose_words<4>(from, rows, columns, to, to_row);
  } else {
    copy_words<std::uint32_t>(from, rows, columns, to, to_row);
  }
}

void pack_panels(Isa isa, int element, const Matrix& from, std::int64_t rows, std::int64_t columns,
                 std::byte* to) noexcept {
  const int panel = jit::panel_bytes(isa);
  if (from.column_stride == element && isa != Isa::portable) {
    (element == 2 ? pack_rows<2> : pack_rows<4>)(from, rows, columns * std::max(element, 4), panel, to);
    return;
  }
  const std::int64_t step = element == 8 ? panel / 8 : panel / 4;
  for (std::int64_t column = 0; column < columns; column += step, to += rows * panel) {
    const std::int64_t count = std::min(step, columns - column);
    if (element != 2) {
      copy_matrix(isa, element, from.from(0, column), rows, count, to, panel);
    } else {
      (from.row_stride == 2 && isa != Isa::portable ? transpose_words<2> : widen_halves)(from.from(0, column), rows,
                                                                                         count, to, panel);
    }
  }
}

float largest_magnitude(Isa isa, int element, const Matrix& x, std::int64_t rows, std::int64_t columns) noexcept {
  if (isa == Isa::portable || (x.column_stride != element && x.row_stride != element)) return INFINITY;
  const auto largest = element == 2 ? largest_in_rows<2> : largest_in_rows<4>;
  return x.column_stride == element ? largest(x, rows, columns) : largest(x.transposed(), columns, rows);
}

void dot_products(const Dots& dots) noexcept {
  (dots.b.column_stride == 2 ? all_dot_products<2> : all_dot_products<4>)(dots);
}

}  // namespace shapevm::ops
