// Kernels that are written once over the compiler's vector types, and compiled for each instruction set.
#pragma once

#include <cstring>
#include <string>

#include "ops/kernels/fixed.hpp"

namespace shapevm::ops {

template <typename T, int count>
struct VectorOf {
  // A dependent size works only in a typedef.
  typedef T Type __attribute__((vector_size(count * sizeof(T))));
};

template <typename T>
struct VectorOf<T, 1> {
  using Type = T;
};

/// `count` elements in registers. It is only ever passed by reference, since its ABI varies with the instruction set.
template <typename T, int count>
struct Lanes {
  typename VectorOf<T, count>::Type values;

  void load(const std::byte* from, std::int64_t position) {
    std::memcpy(&values, from + position * std::int64_t{sizeof(T)}, sizeof values);
  }
  void store(std::byte* to, std::int64_t position) const {
    std::memcpy(to + position * std::int64_t{sizeof(T)}, &values, sizeof values);
  }
};

/// Covers [0, count) with calls of `piece.operator()<lanes, vectors>(first)`, each for lanes * vectors elements.
template <typename T, typename Piece>
void in_vectors(std::int64_t count, Piece piece) {
  constexpr int lanes = 32 / sizeof(T);
  std::int64_t first = 0;
  for (; first + 4 * lanes <= count; first += 4 * lanes) piece.template operator()<lanes, 4>(first);
  for (; first + lanes <= count; first += lanes) piece.template operator()<lanes, 1>(first);
  for (; first < count; ++first) piece.template operator()<1, 1>(first);
}

template <typename Body>
struct CompiledTwice {
  [[gnu::flatten]] static bool portable(const Body& body, const KernelArgs& args) { return body(args); }
  [[gnu::flatten, gnu::target("avx2,fma")]] static bool avx2(const Body& body, const KernelArgs& args) {
    return body(args);
  }
};

/// `body` with all that it calls, compiled for AVX2 unless `isa` is portable.
template <typename Body>
std::shared_ptr<const Kernel> vector_kernel(std::string description, Isa isa, Body body) {
  const auto run = isa == Isa::portable ? CompiledTwice<Body>::portable : CompiledTwice<Body>::avx2;
  return fixed_kernel(std::move(description), [body, run](const KernelArgs& args) { return run(body, args); });
}

}  // namespace shapevm::ops
