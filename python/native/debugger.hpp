// The native half of shapevm.Debugger.
#pragma once

#include <nanobind/nanobind.h>

namespace shapevm::python {

void bind_debugger(nanobind::module_& module);

}  // namespace shapevm::python
