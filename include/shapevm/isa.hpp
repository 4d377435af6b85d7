// The instruction sets that kernels can use.
#pragma once

#include <cstdint>

namespace shapevm {

enum class Isa : std::uint8_t {
  portable = 0,  ///< Any x86-64 CPU. Generates no code.
  avx2 = 1,      ///< AVX2, FMA, F16C and BMI2.
  avx512 = 2,    ///< AVX-512 F, BW, DQ and VL.
};

}  // namespace shapevm
