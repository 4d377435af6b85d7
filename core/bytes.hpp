// Access to data that may be unaligned, and the rounding of sizes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace shapevm {

template <typename T>
[[gnu::always_inline]] inline T load_at(const void* data, std::int64_t position = 0) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + position * std::int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <typename T>
[[gnu::always_inline]] inline void store_at(void* data, std::int64_t position, T value) {
  std::memcpy(static_cast<std::byte*>(data) + position * std::int64_t{sizeof(T)}, &value, sizeof(T));
}

// For a count of at least 0 and a unit above 0.

constexpr std::int64_t divide_up(std::int64_t count, std::int64_t unit) { return (count + unit - 1) / unit; }
constexpr std::int64_t round_up(std::int64_t count, std::int64_t unit) { return divide_up(count, unit) * unit; }

}  // namespace shapevm
