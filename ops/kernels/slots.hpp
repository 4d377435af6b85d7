// A kernel's slots as one named struct, which serves both the plan (of Dim) and the run (of int64).
//
//   template <typename T> struct ScanSlots { T rows, columns; };
//   plan.slots = pack_slots(ScanSlots<Dim>{.rows = ..., .columns = ...});
//   const auto slots = read_slots<ScanSlots>(args);
#pragma once

#include <array>
#include <bit>
#include <cstring>

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

template <template <typename> typename Slots>
inline constexpr std::size_t slot_count = sizeof(Slots<std::int64_t>) / sizeof(std::int64_t);

/// `rest` is for a list of no fixed length, such as a shape.
template <template <typename> typename Slots>
Dims pack_slots(const Slots<Dim>& slots, const Dims& rest = {}) {
  const auto fields = std::bit_cast<std::array<Dim, slot_count<Slots>>>(slots);
  Dims all(fields.begin(), fields.end());
  all.insert(all.end(), rest.begin(), rest.end());
  return all;
}

template <template <typename> typename Slots>
Slots<std::int64_t> read_slots(const KernelArgs& args) {
  Slots<std::int64_t> slots;
  std::memcpy(&slots, args.slots, sizeof slots);
  return slots;
}

template <template <typename> typename Slots>
const std::int64_t* slots_after(const KernelArgs& args) {
  return args.slots + slot_count<Slots>;
}

}  // namespace shapevm::ops
