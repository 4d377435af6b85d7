#include "ops/kernels/index/combine.hpp"

#include "ops/kernels/fixed.hpp"

namespace shapevm::ops {
namespace {

/// out[i] = element(i). A block has a fixed length and is read before it is written, so compilers turn it into
/// vector instructions of whichever instruction set the caller is compiled for.
template <typename T, int vector_bytes, typename Element>
[[gnu::always_inline]] inline void fill_row(void* out, std::int64_t count, Element element) {
  constexpr int lanes = vector_bytes / sizeof(T);
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    T block[lanes];
#pragma GCC unroll 1
    for (int lane = 0; lane < lanes; ++lane) block[lane] = element(i + lane);
#pragma GCC unroll 1
    for (int lane = 0; lane < lanes; ++lane) store_at(out, i + lane, block[lane]);
  }
  for (; i < count; ++i) store_at<T>(out, i, element(i));
}

template <Primitive primitive, typename T>
struct Combine {
  template <int vector_bytes>
  [[gnu::always_inline]] static void run(void* out, const void* a, const void* b, std::int64_t count) {
    fill_row<T, vector_bytes>(out, count,
                              [=](std::int64_t i) { return combine<primitive>(load_at<T>(a, i), load_at<T>(b, i)); });
  }
};

template <typename T>
struct AddDeviation {
  template <int vector_bytes>
  [[gnu::always_inline]] static void run(void* out, const void* row, const void* centre, std::int64_t count) {
    fill_row<T, vector_bytes>(out, count, [=](std::int64_t i) {
      const T deviation = load_at<T>(row, i) - load_at<T>(centre, i);
      return load_at<T>(out, i) + deviation * deviation;
    });
  }
};

template <typename T>
struct Accumulate {
  template <int vector_bytes>
  [[gnu::always_inline]] static void run(void* out, const void* row, double weight, std::int64_t count) {
    fill_row<T, vector_bytes>(
        out, count, [=](std::int64_t i) { return load_at<T>(out, i) + static_cast<T>(weight) * load_at<T>(row, i); });
  }
};

/// `Body::run` compiled for each instruction set.
template <typename Body, typename... Args>
struct Versions {
  static void portable(Args... args) { Body::template run<16>(args...); }
  [[gnu::target("avx2")]] static void avx2(Args... args) { Body::template run<32>(args...); }
  [[gnu::target("avx512f,avx512dq")]] static void avx512(Args... args) { Body::template run<64>(args...); }

  static auto of(Isa isa) { return isa == Isa::avx512 ? avx512 : isa == Isa::avx2 ? avx2 : portable; }
};

template <typename Body>
using CombinerVersions = Versions<Body, void*, const void*, const void*, std::int64_t>;

template <typename T>
using AccumulateVersions = Versions<Accumulate<T>, void*, const void*, double, std::int64_t>;

}  // namespace

RowCombiner row_combiner(Primitive primitive, DType dtype, Isa isa) {
  return pick_combination(primitive, dtype, [isa]<Primitive chosen, typename T>() -> RowCombiner {
    return CombinerVersions<Combine<chosen, T>>::of(isa);
  });
}

RowCombiner deviation_adder(DType dtype, Isa isa) {
  return dtype == DType::float32 ? CombinerVersions<AddDeviation<float>>::of(isa)
                                 : CombinerVersions<AddDeviation<double>>::of(isa);
}

RowAccumulator row_accumulator(DType dtype, Isa isa) {
  return dtype == DType::float32 ? AccumulateVersions<float>::of(isa) : AccumulateVersions<double>::of(isa);
}

}  // namespace shapevm::ops
