/* Marks the symbols that the shared library exports. Everything else is hidden. */
#pragma once

#define SHAPEVM_API __attribute__((visibility("default")))
