// Predicts a run's memory from the sizes of its inputs, with no kernel run.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "compiler/module.hpp"

namespace shapevm::compiler {

struct Footprint {
  std::int64_t peak_bytes = 0;   ///< The arena and the tensors in registers at their most, as a run counts them.
  std::int64_t arena_bytes = 0;  ///< The largest arena of any region.
  std::int64_t live_bytes = 0;   ///< The most that is alive in an arena at once, which no plan can beat.
};

struct InputSketch {
  std::vector<std::int64_t> shape;
  Tensor value;  ///< If the contents are known.
};

/// Nothing if the run would fail, or if its path or sizes depend on contents that are not given.
std::optional<Footprint> predict_footprint(const Module& module, std::uint32_t function,
                                           std::span<const InputSketch> inputs);

}  // namespace shapevm::compiler
