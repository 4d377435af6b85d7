/* Marks the symbols that the shared library exports. Everything else is hidden. */
#pragma once

#define SHAPEVM_API __attribute__((visibility("default")))
/* For the private parts of an exported class. */
#define SHAPEVM_HIDDEN __attribute__((visibility("hidden")))
