// The loops with which limits.py measures what one core can do at best.
#include <immintrin.h>

// Twelve independent sums hide the latency of two FMA units. The empty asm keeps the compiler from merging them.
#define FMA_LOOP(name, isa, vector, set, fma)                                 \
  __attribute__((target(isa))) double name(long steps) {                      \
    vector sums[12];                                                          \
    const vector x = set(1e-3F);                                              \
    _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) sums[i] = x;        \
    for (long step = 0; step < steps; ++step) {                               \
      _Pragma("GCC unroll 12") for (int i = 0; i < 12; ++i) {                 \
        sums[i] = fma(x, x, sums[i]);                                         \
        __asm__ volatile("" : "+v"(sums[i]));                                 \
      }                                                                       \
    }                                                                         \
    return 2.0 * 12 * (double)sizeof(vector) / sizeof(float) * (double)steps; \
  }

// These return the floating-point operations that they did.
FMA_LOOP(fma_avx2, "avx2,fma", __m256, _mm256_set1_ps, _mm256_fmadd_ps)
FMA_LOOP(fma_avx512, "avx512f", __m512, _mm512_set1_ps, _mm512_fmadd_ps)

// Touches every cache line. How many streams are fastest, and whether prefetching helps, depends on the CPU.
long read_memory(const char* data, long bytes, long streams, long ahead) {
  const long part = bytes / streams;
  long sum = 0;
  for (long at = 0; at < part; at += 64) {
    for (long stream = 0; stream < streams; ++stream) {
      if (ahead > 0) __builtin_prefetch(data + stream * part + at + ahead, 0, 2);
      sum += data[stream * part + at];
    }
  }
  return sum;
}
