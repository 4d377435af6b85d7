#include "ops/kernels/product/weights/scaled_panels.hpp"

#include <algorithm>

#include "core/half.hpp"
#include "ops/kernels/avx512.hpp"

namespace shapevm::ops::scaled {
namespace {

constexpr int64_t stream_reach = 2048;

struct Parameters {
  __m256 scales[2];
  __m256 zeros[2];
};

SHAPEVM_AVX2 inline Parameters load_parameters(const Blocking& blocking, const std::byte* header) {
  Parameters loaded;
  const std::byte* zeros = header + blocking.zeros_offset();
#pragma GCC unroll 2
  for (int v = 0; v < 2; ++v) {
    loaded.scales[v] = blocking.has_half_scales ? avx2::load_halves(header + 16 * v) : avx2::load(header + 32 * v);
    if (blocking.zero_bytes == 1) {
      loaded.zeros[v] = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(zeros + 8 * v)));
    } else {
      loaded.zeros[v] = blocking.zero_bytes == 0 ? _mm256_set1_ps(blocking.zero) : avx2::load(zeros + 32 * v);
    }
  }
  return loaded;
}

/// Depth `k` of eight words, less the zero points.
template <int bits>
[[gnu::always_inline]] SHAPEVM_AVX2 inline __m256 centred(__m256i words, int k, __m256 zeros) {
  if constexpr (bits < 8) words = _mm256_srli_epi32(words, k / 4 * bits) & _mm256_set1_epi8((1 << bits) - 1);
  const int first = static_cast<int>(0x80808000U) + k % 4;
  const __m256i pick =
      _mm256_setr_epi32(first, first + 4, first + 8, first + 12, first, first + 4, first + 8, first + 12);
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(words, pick)) - zeros;
}

template <int bits>
SHAPEVM_AVX2 void unpack_panel(const Blocking& blocking, const std::byte* panel, int64_t ahead, int64_t k, int64_t end,
                               std::byte* to, int64_t to_row) {
  while (k < end) {
    const Parameters parameters = load_parameters(blocking, panel + blocking.header_offset(k));
    __builtin_prefetch(panel + blocking.header_offset(k) + ahead, 0, 2);
    const std::byte* row = panel + blocking.word_offset(k);
    for (const int64_t last = std::min(end, k - k % blocking.block + blocking.block); k < last; k += 32 / bits) {
      __builtin_prefetch(row + ahead, 0, 2);
      const __m256i words[] = {avx2::load_integers(row), avx2::load_integers(row + 32)};
#pragma GCC unroll 16
      for (int i = 0; i < 32 / bits; ++i, to += to_row) {
        avx2::store(to, centred<bits>(words[0], i, parameters.zeros[0]) * parameters.scales[0]);
        avx2::store(to + 32, centred<bits>(words[1], i, parameters.zeros[1]) * parameters.scales[1]);
      }
      row += word_row;
    }
  }
}

void unpack_portably(const Blocking& blocking, const std::byte* panel, int64_t /*ahead*/, int64_t k, int64_t end,
                     std::byte* to, int64_t to_row) {
  for (; k < end; ++k, to += to_row) {
    const std::byte* header = panel + blocking.header_offset(k);
    const std::byte* zeros = header + blocking.zeros_offset();
    for (int64_t n = 0; n < width; ++n) {
      const float scale =
          blocking.has_half_scales ? from_float16(load_at<std::uint16_t>(header, n)) : load_at<float>(header, n);
      const float zero = blocking.zero_bytes == 0   ? blocking.zero
                         : blocking.zero_bytes == 1 ? static_cast<float>(load_at<std::uint8_t>(zeros, n))
                                                    : load_at<float>(zeros, n);
      store_at(to, n, (static_cast<float>(blocking.value(panel, k, n)) - zero) * scale);
    }
  }
}

template <int bits>
SHAPEVM_AVX2 void multiply_row(const Blocking& blocking, const std::byte* panel, const float* a, float* c) {
  __m256 totals[2] = {};
  const int64_t header_bytes = blocking.header_bytes();
  for (const float* const end = a + blocking.depth; a < end;) {
    const Parameters parameters = load_parameters(blocking, panel);
    __builtin_prefetch(panel + stream_reach, 0, 2);
    panel += header_bytes;
    __m256 sums[2][2] = {};
    for (const float* const last = std::min(end, a + blocking.block); a < last; a += 32 / bits, panel += word_row) {
      __builtin_prefetch(panel + stream_reach, 0, 2);
      const __m256i words[] = {avx2::load_integers(panel), avx2::load_integers(panel + 32)};
#pragma GCC unroll 16
      for (int i = 0; i < 32 / bits; ++i) {
        const __m256 x = _mm256_broadcast_ss(a + i);
        sums[0][i % 2] = _mm256_fmadd_ps(x, centred<bits>(words[0], i, parameters.zeros[0]), sums[0][i % 2]);
        sums[1][i % 2] = _mm256_fmadd_ps(x, centred<bits>(words[1], i, parameters.zeros[1]), sums[1][i % 2]);
      }
    }
    totals[0] = _mm256_fmadd_ps(sums[0][0] + sums[0][1], parameters.scales[0], totals[0]);
    totals[1] = _mm256_fmadd_ps(sums[1][0] + sums[1][1], parameters.scales[1], totals[1]);
  }
  _mm256_storeu_ps(c, totals[0]);
  _mm256_storeu_ps(c + 8, totals[1]);
}

// With AVX-512, a vector holds a whole row of words, and a permutation looks up fields of up to 4 bits.

struct WideParameters {
  __m512 scales;
  __m512 zeros;
};

SHAPEVM_AVX512 inline WideParameters load_wide_parameters(const Blocking& blocking, const std::byte* header) {
  const std::byte* zeros = header + blocking.zeros_offset();
  return {blocking.has_half_scales ? _mm512_cvtph_ps(avx2::load_integers(header)) : avx512::load(header),
          blocking.zero_bytes == 0 ? _mm512_set1_ps(blocking.zero)
          : blocking.zero_bytes == 1
              ? _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(zeros))))
              : avx512::load(zeros)};
}

/// What the low 4 bits of a word stand for.
template <int bits>
SHAPEVM_AVX512 inline __m512 field_values() {
  const __m512i indices = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  return _mm512_cvtepi32_ps(indices & _mm512_set1_epi32((1 << bits) - 1));
}

/// Depth `k` of a row of words. Fields of 8 bits do not use `values`.
template <int bits>
[[gnu::always_inline]] SHAPEVM_AVX512 inline __m512 field_of(__m512i words, int k, __m512 values) {
  if (k != 0) words = _mm512_srli_epi32(words, k % 4 * 8 + k / 4 * bits);
  if constexpr (bits < 8) return _mm512_permutexvar_ps(words, values);
  return _mm512_cvtepi32_ps(k == 3 ? words : words & _mm512_set1_epi32(255));
}

// With `has_one_zero`, the table of values has the zero point taken off already.

template <int bits, bool has_one_zero>
SHAPEVM_AVX512 void unpack_wide_panel(const Blocking& given, const std::byte* panel, int64_t ahead, int64_t k,
                                      int64_t end, std::byte* to, int64_t to_row) {
  const Blocking blocking = given;  // Which no store can change.
  const __m512 values = field_values<bits>() - _mm512_set1_ps(has_one_zero ? blocking.zero : 0);
  const std::byte* header = panel + blocking.header_offset(k);
  const std::byte* row = panel + blocking.word_offset(k);
  for (int64_t last = k - k % blocking.block; k < end; header = row, row += blocking.header_bytes()) {
    const WideParameters parameters = load_wide_parameters(blocking, header);
    __builtin_prefetch(header + ahead, 0, 2);
    for (last = std::min(end, last + blocking.block); k < last; k += 32 / bits, row += word_row) {
      __builtin_prefetch(row + ahead, 0, 2);
      const __m512i words = _mm512_loadu_si512(row);
#pragma GCC unroll 16
      for (int i = 0; i < 32 / bits; ++i, to += to_row) {
        const __m512 field = field_of<bits>(words, i, values);
        _mm512_storeu_ps(to, (has_one_zero ? field : field - parameters.zeros) * parameters.scales);
      }
    }
  }
}

template <int bits, bool has_one_zero>
SHAPEVM_AVX512 void multiply_wide_row(const Blocking& given, const std::byte* panel, const float* a, float* c) {
  const Blocking blocking = given;
  const __m512 values = field_values<bits>() - _mm512_set1_ps(has_one_zero ? blocking.zero : 0);
  __m512 total = _mm512_setzero_ps();
  const int64_t header_bytes = blocking.header_bytes();
  for (const float* const end = a + blocking.depth; a < end;) {
    const WideParameters parameters = load_wide_parameters(blocking, panel);
    __builtin_prefetch(panel + stream_reach, 0, 2);
    panel += header_bytes;
    __m512 sums[4] = {};
    for (const float* const last = std::min(end, a + blocking.block); a < last; a += 32 / bits, panel += word_row) {
      __builtin_prefetch(panel + stream_reach, 0, 2);
      const __m512i words = _mm512_loadu_si512(panel);
#pragma GCC unroll 16
      for (int i = 0; i < 32 / bits; ++i) {
        const __m512 field = field_of<bits>(words, i, values);
        sums[i % 4] =
            _mm512_fmadd_ps(_mm512_set1_ps(a[i]), has_one_zero ? field : field - parameters.zeros, sums[i % 4]);
      }
    }
    total = _mm512_fmadd_ps(sums[0] + sums[1] + (sums[2] + sums[3]), parameters.scales, total);
  }
  _mm512_storeu_ps(c, total);
}

template <int bits>
Loops loops_of(Isa isa, bool has_one_zero) {
  if (isa == Isa::avx2) return {unpack_panel<bits>, multiply_row<bits>};
  if (has_one_zero) return {unpack_wide_panel<bits, (bits < 8)>, multiply_wide_row<bits, (bits < 8)>};
  return {unpack_wide_panel<bits, false>, multiply_wide_row<bits, false>};
}

}  // namespace

Loops loops_for(Isa isa, const Blocking& blocking) {
  if (isa == Isa::portable) return {unpack_portably, nullptr};
  return (blocking.bits == 8   ? loops_of<8>
          : blocking.bits == 4 ? loops_of<4>
                               : loops_of<2>)(isa, blocking.zero_bytes == 0);
}

}  // namespace shapevm::ops::scaled
