// Changing a sequence in place, which makes appending in a loop cheap.
#pragma once

#include <vector>

#include "shapevm/tensor.hpp"

namespace shapevm {

/// Only for a sequence that no other handle refers to.
std::vector<Tensor>& mutable_items(Tensor& sequence) noexcept;

}  // namespace shapevm
