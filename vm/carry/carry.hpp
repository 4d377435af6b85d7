// An output that becomes an input of the next run, with what inference can tell of the two.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shapevm/dtype.hpp"

namespace shapevm::vm {

struct Carry {
  struct InputAxis {
    std::uint32_t input = 0;
    std::uint32_t axis = 0;
  };
  /// One axis of the input.
  struct Size {
    std::optional<std::int64_t> fixed;
    /// The axes of inputs that have this size.
    std::vector<InputAxis> equals;
  };

  std::uint32_t input = 0;
  std::uint32_t output = 0;

  /// Nothing if the input's rank is free.
  std::optional<std::vector<Size>> sizes = {};
  /// Where the output's size follows from the input's, and differs from it.
  std::optional<std::uint8_t> growing_axis = {};
  /// If not, only the runs can show whether it grows.
  bool is_understood = false;
  /// The 16-bit float that the output is widened from.
  std::optional<DType> narrow_dtype = {};
  /// The shape of an empty constant that the program gives in place of a value that it has not changed.
  std::vector<std::int64_t> placeholder = {};
};

}  // namespace shapevm::vm
