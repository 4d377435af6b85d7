// What this machine's CPU offers.
#pragma once

#include <cstddef>

#include "shapevm/isa.hpp"

namespace shapevm::jit {

struct Cpu {
  Isa best_isa = Isa::portable;
  std::size_t l1_bytes = 0;  ///< Data cache per core.
  std::size_t l2_bytes = 0;
  std::size_t l3_bytes = 0;
};

const Cpu& host_cpu();

}  // namespace shapevm::jit
