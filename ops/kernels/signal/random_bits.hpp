// Random bits as a function of a key and a position, so that they do not depend on how threads share the work.
#pragma once

#include <cstdint>

namespace shapevm::ops {

/// Number `position` of the SplitMix64 sequence that starts at `key`. It is not fit for secrets.
constexpr std::uint64_t random_bits(std::uint64_t key, std::uint64_t position) {
  std::uint64_t bits = key + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace shapevm::ops
