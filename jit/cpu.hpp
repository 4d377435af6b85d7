// What this machine's CPU offers.
#pragma once

#include <cstddef>

#include "shapevm/isa.hpp"

namespace shapevm::jit {

/// Extensions beside an instruction set's own, one bit each.
using Features = unsigned;
enum Feature : Features {
  vnni = 1,  ///< Dot products of 8-bit integers.
  bf16 = 2,  ///< Dot products of bfloat16.
};

/// Those whose code has passed the tests on real hardware. No other is used.
inline constexpr Features proven_features = 0;

struct Cpu {
  Isa best_isa = Isa::portable;
  Features avx2_features = 0;  ///< Those that it has for 256-bit vectors without AVX-512.
  Features avx512_features = 0;
  std::size_t l1_bytes = 0;  ///< Data cache per core.
  std::size_t l2_bytes = 0;

  /// What code may use under this ceiling.
  Features usable_features(Isa isa) const {
    return proven_features & (isa == Isa::avx512 ? avx512_features : isa == Isa::avx2 ? avx2_features : 0);
  }
};

const Cpu& host_cpu();

}  // namespace shapevm::jit
