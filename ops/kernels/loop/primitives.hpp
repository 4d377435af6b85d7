// What each primitive means, as plain loops over short arrays. Generated code is tested against these.
#pragma once

#include <cstdint>

#include "jit/formula.hpp"

namespace shapevm::ops {

/// The most elements that one call takes.
inline constexpr int chunk_elements = 128;

/// An elementwise primitive on aligned arrays. `operand` is the dtype of the last argument, and a bool is 0 or 1.
void apply_primitive(Primitive primitive, DType operand, DType result, const void* const args[3], void* out, int count);

/// A row reduction under way. Floats accumulate in float64.
class RowReduction {
 public:
  RowReduction(Primitive primitive, DType dtype);
  void add(const void* elements, int count);
  /// Writes the one resulting element.
  void finish(void* out) const;

 private:
  Primitive primitive_;
  DType dtype_;
  double real_;
  std::uint64_t integer_;
};

}  // namespace shapevm::ops
