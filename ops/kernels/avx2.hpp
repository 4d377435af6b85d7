// For the fixed loops that feed the register tiles. They are bound by memory, so AVX2 serves AVX-512 hosts too.
#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

/// Marks a function that only runs when the program's Isa is not `portable`.
#define SHAPEVM_AVX2 __attribute__((target("avx2,fma,f16c,popcnt")))

namespace shapevm::ops::avx2 {

inline constexpr int lanes = 8;

/// The mask of the first `count` lanes, for a count that fits in an int.
SHAPEVM_AVX2 inline __m256i first_lanes(std::int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

SHAPEVM_AVX2 inline __m256 load(const std::byte* at) { return _mm256_loadu_ps(reinterpret_cast<const float*>(at)); }
SHAPEVM_AVX2 inline __m256 load(const std::byte* at, __m256i mask) {
  return _mm256_maskload_ps(reinterpret_cast<const float*>(at), mask);
}
SHAPEVM_AVX2 inline __m256 load_halves(const std::byte* at) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
}
SHAPEVM_AVX2 inline __m256i load_integers(const std::byte* at) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
}
SHAPEVM_AVX2 inline void store(std::byte* at, __m256 value) { _mm256_storeu_ps(reinterpret_cast<float*>(at), value); }

/// Stores the first `count` lanes, or all of them.
SHAPEVM_AVX2 inline void store(std::byte* at, __m256 value, std::int64_t count) {
  if (count >= lanes) {
    store(at, value);
  } else {
    _mm256_maskstore_ps(reinterpret_cast<float*>(at), first_lanes(count), value);
  }
}

}  // namespace shapevm::ops::avx2
