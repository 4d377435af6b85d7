# Finds what the library needs, and stops with the name of the package that is missing.

# shapevm_require(<variable that a find command set> <what> <Debian package>)
function(shapevm_require found what package)
  if(NOT ${found})
    message(FATAL_ERROR "ShapeVM needs ${what}, which was not found. On Debian: apt-get install ${package}")
  endif()
endfunction()

find_package(Threads REQUIRED)

find_library(ASMJIT_LIBRARY libasmjit.a)
shapevm_require(ASMJIT_LIBRARY "asmjit's static library" libasmjit-dev)
find_path(ASMJIT_INCLUDE_DIR asmjit/x86.h)
shapevm_require(ASMJIT_INCLUDE_DIR "asmjit's headers" libasmjit-dev)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
shapevm_require(PROTOZERO_INCLUDE_DIR protozero libprotozero-dev)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp)
shapevm_require(JSON_INCLUDE_DIR "nlohmann/json" nlohmann-json3-dev)
shapevm_require(CMAKE_OBJCOPY objcopy binutils)
