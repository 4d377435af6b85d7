// What asmjit's references to `stderr` are renamed to; see libraries.cmake. Only a failed assertion reads it.
#include <cstdio>

extern "C" {
std::FILE* shapevm_asmjit_stderr = stderr;
}
