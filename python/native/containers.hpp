// Strings and maps between Python and tensors, in the forms that ONNX Runtime takes and gives. These copy.
#pragma once

#include <nanobind/nanobind.h>

#include "shapevm/tensor.hpp"

namespace shapevm::python {

namespace nb = nanobind;

/// From a NumPy array. An element that is neither str nor bytes gives its `str()`.
Tensor strings_from(nb::handle array);

/// An array of str objects.
nb::object strings_to_numpy(const Tensor& strings);

/// A dict, or a list of them.
nb::object map_to_python(const Tensor& map);

}  // namespace shapevm::python
