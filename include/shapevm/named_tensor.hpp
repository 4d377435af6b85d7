// A tensor with the name that a program or a file knows it by.
#pragma once

#include <string>

#include "shapevm/tensor.hpp"

namespace shapevm {

struct NamedTensor {
  std::string name;
  Tensor value;
};

}  // namespace shapevm
