// What inference knows of a value where an operator's `define` cannot run: a sequence, or a tensor whose rank or axes
// only a run will tell. An operator's `sketch` says what it can from that, and leaves every check to the run.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bytecode/attributes.hpp"
#include "core/limits.hpp"
#include "shape/dim.hpp"

namespace shapevm::ops {

/// A size that is not known, or on which the items of a sequence need not agree.
inline constexpr std::int64_t any_size = -1;

/// Equal Dims are equal sizes. What is not set is not known.
struct Sketch {
  std::optional<Dims> shape = {};   ///< Of the tensor, or of a sequence's items.
  std::optional<Dim> length = {};   ///< Of a sequence.
  std::optional<Dims> values = {};  ///< Of a small integer tensor.

  static Sketch of_rank(std::optional<std::int64_t> rank) {
    return rank >= 0 && rank <= limits::rank ? Sketch{Dims(static_cast<std::size_t>(*rank), any_size)} : Sketch{};
  }
  /// Its rank, changed by `change`.
  std::optional<std::int64_t> rank(std::optional<std::int64_t> change = 0) const {
    return shape && change ? std::optional(std::ssize(*shape) + *change) : std::nullopt;
  }
};

struct SketchCall {
  std::vector<std::optional<Sketch>> args;  ///< Nothing where omitted.
  const Attributes& attrs;

  /// The elements of an operand that lists sizes or axes, times `sign`. Nothing for none, which may mean "all".
  std::optional<std::int64_t> count_of(std::size_t index, int sign = 1) const {
    const Dim count = args[index] && args[index]->shape ? product(*args[index]->shape) : Dim(0);
    const bool is_counted = count.is_constant() && count.value() > 0 && count.value() <= limits::rank;
    return is_counted ? std::optional(sign * count.value()) : std::nullopt;
  }
};

inline Sketch same_shape(const SketchCall& call) { return {call.args[0]->shape}; }
inline Sketch same_rank(const SketchCall& call) { return Sketch::of_rank(call.args[0]->rank()); }

}  // namespace shapevm::ops
