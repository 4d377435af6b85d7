// What this machine's CPU offers.
#pragma once

#include <cstddef>

#include "shapevm/isa.hpp"

namespace shapevm::jit {

/// Extensions beside an instruction set's own, one bit each.
using Features = unsigned;
enum Feature : Features {
  vnni = 1,  ///< Dot products of 8-bit integers.
  bf16 = 2,  ///< Dot products of bfloat16, faster than two float32 multiplications.
};

struct Cpu {
  Isa best_isa = Isa::portable;
  Features avx512_features = 0;
  std::size_t l1_bytes = 0;  ///< Data cache per core.
  std::size_t l2_bytes = 0;

  /// What code may use under this ceiling.
  Features usable_features(Isa isa) const { return isa == Isa::avx512 ? avx512_features : 0; }
};

const Cpu& host_cpu();

}  // namespace shapevm::jit
