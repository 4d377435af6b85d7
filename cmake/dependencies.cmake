# Finds what the library needs, and stops with the name of the package that is missing.

# shapevm_require(<variable that a find command set> <what> <Debian package>)
function(shapevm_require found what package)
  if(NOT ${found})
    message(FATAL_ERROR "ShapeVM needs ${what}, which was not found. On Debian: apt-get install ${package}")
  endif()
endfunction()

find_package(Threads REQUIRED)

find_library(ASMJIT_LIBRARY NAMES libasmjit.a asmjit)
shapevm_require(ASMJIT_LIBRARY asmjit libasmjit-dev)
find_path(ASMJIT_INCLUDE_DIR asmjit/x86.h)
shapevm_require(ASMJIT_INCLUDE_DIR "asmjit's headers" libasmjit-dev)
# asmjit has no releases, and its interface moves: 1.17 dropped the register types, and 1.18 renamed every function.
include(CheckCXXSourceCompiles)
function(shapevm_check_asmjit)
  set(CMAKE_REQUIRED_INCLUDES ${ASMJIT_INCLUDE_DIR})
  set(CMAKE_REQUIRED_QUIET ON)
  check_cxx_source_compiles([[
    #include <asmjit/x86.h>
    static_assert(ASMJIT_LIBRARY_VERSION >= 0x010900 && ASMJIT_LIBRARY_VERSION < 0x011100);
    int main() { return sizeof(asmjit::x86::Gpq) + sizeof(&asmjit::CodeHolder::resolveUnresolvedLinks); }
  ]] ASMJIT_WILL_DO)
  if(NOT ASMJIT_WILL_DO)
    unset(ASMJIT_WILL_DO CACHE)
    message(FATAL_ERROR "ShapeVM needs asmjit 1.9 to 1.16 (2022 to May 2025), and the one in ${ASMJIT_INCLUDE_DIR} is "
      "another version. Debian 12 and 13 have one that will do: apt-get install libasmjit-dev. To use your own build, "
      "set ASMJIT_INCLUDE_DIR and ASMJIT_LIBRARY.")
  endif()
endfunction()
shapevm_check_asmjit()
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
shapevm_require(PROTOZERO_INCLUDE_DIR protozero libprotozero-dev)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp)
shapevm_require(JSON_INCLUDE_DIR "nlohmann/json" nlohmann-json3-dev)
shapevm_require(CMAKE_OBJCOPY objcopy binutils)
