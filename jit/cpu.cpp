#include "jit/cpu.hpp"

#include <asmjit/core.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

namespace shapevm::jit {
namespace {

// asmjit reports a vector extension only if the operating system saves its registers.
Isa best_isa() {
  const auto& has = asmjit::CpuInfo::host().features().x86();
  if (!has.hasAVX2() || !has.hasFMA() || !has.hasF16C() || !has.hasBMI2()) return Isa::portable;
  if (!has.hasAVX512_F() || !has.hasAVX512_BW() || !has.hasAVX512_DQ() || !has.hasAVX512_VL()) return Isa::avx2;
  return Isa::avx512;
}

// Some hypervisors hide the cache sizes.
std::size_t cache_bytes(int name, std::size_t typical) {
  const long bytes = sysconf(name);
  return bytes > 0 ? static_cast<std::size_t>(bytes) : typical;
}

bool is_switched_off(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "0";
}

Cpu detect() {
  const auto& has = asmjit::CpuInfo::host().features().x86();
  const bool has_vnni = has.hasAVX512_VNNI() && !is_switched_off("SHAPEVM_VNNI");
  // Only there has vdpbf16ps been timed.
  const bool has_bf16 = has.hasAVX512_BF16() && asmjit::CpuInfo::host().isVendor("AMD");
  return {.best_isa = best_isa(),
          .avx512_features = (has_vnni ? vnni : 0U) | (has_bf16 ? bf16 : 0U),
          .l1_bytes = cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10),
          .l2_bytes = cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10)};
}

}  // namespace

const Cpu& host_cpu() {
  static const Cpu cpu = detect();
  return cpu;
}

}  // namespace shapevm::jit
