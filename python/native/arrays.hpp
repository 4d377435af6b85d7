// NumPy arrays as tensors and back, without a copy. It uses NumPy's C API, since a small run takes under a microsecond.
// Everything here needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "shapevm/vm.hpp"

namespace shapevm::python {

namespace nb = nanobind;

void import_numpy();

/// `value` as the input that `declared` describes. The tensor borrows from what is appended to `owners`.
Tensor borrow_input(nb::handle value, const ValueInfo& declared, std::vector<nb::object>& owners);

/// The same for an array of any dtype that is already dense, aligned and in native byte order.
Tensor borrow_dense(nb::handle value, std::vector<nb::object>& owners);

/// A writable array that takes over the tensor, whose storage nothing else may see. A sequence gives a list, a map a
/// dict, and an empty optional None.
nb::object to_numpy(Tensor tensor);

/// For a tensor that others can see.
nb::object copy_to_numpy(const Tensor& tensor);

/// The memory of `array`, which must be able to take the output that `declared` describes.
OutputBuffer buffer_of(nb::handle array, const ValueInfo& declared);

/// `array` itself if it has the shape of `output`, which lies at its start. Otherwise a view of that part.
nb::object filled_part(nb::handle array, const Tensor& output);

/// An object with `__dlpack__` for the memory of a uint16 array, as bfloat16, which NumPy cannot export.
nb::object bfloat16_to_dlpack(nb::handle bits);

/// A read-only view of a DLPack tensor of bfloat16, which NumPy cannot import. None for anything else.
nb::object bfloat16_from_dlpack(nb::handle value);

}  // namespace shapevm::python
