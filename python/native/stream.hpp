// The native half of shapevm.Stream.
#pragma once

#include <nanobind/nanobind.h>

namespace shapevm::python {

void bind_stream(nanobind::module_& module);

}  // namespace shapevm::python
