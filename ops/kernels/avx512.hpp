// For the fixed loops whose speed depends on the width of a vector.
#pragma once

// GCC 12 takes the deliberately undefined vectors in its own header for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstddef>
#include <cstdint>

#include "ops/kernels/avx2.hpp"

/// Marks a function that only runs when the program's Isa is `avx512`.
#define SHAPEVM_AVX512 __attribute__((target("avx2,fma,f16c,popcnt,avx512f,avx512bw,avx512dq,avx512vl")))

namespace shapevm::ops::avx512 {

inline constexpr int lanes = 16;

/// The mask of the first `count` lanes, for any count.
inline __mmask16 first_lanes(std::int64_t count) {
  return static_cast<__mmask16>(count >= lanes ? 0xffff : count <= 0 ? 0 : (1U << count) - 1);
}

SHAPEVM_AVX512 inline __m512 load(const std::byte* at) { return _mm512_loadu_ps(at); }
/// The first `count` lanes, and zeros.
SHAPEVM_AVX512 inline __m512 load(const std::byte* at, std::int64_t count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), at);
}

}  // namespace shapevm::ops::avx512
