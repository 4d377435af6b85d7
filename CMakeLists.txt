cmake_minimum_required(VERSION 3.21)
project(shapevm VERSION 1.0.0 LANGUAGES C CXX DESCRIPTION "A virtual machine for tensor programs with run-time sizes")

option(SHAPEVM_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)

find_package(Threads REQUIRED)
find_library(ASMJIT_LIBRARY asmjit REQUIRED)

file(GLOB_RECURSE hot_sources CONFIGURE_DEPENDS vm/*.cpp ops/kernels/*.cpp core/tensor.cpp)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cpp bytecode/*.cpp jit/*.cpp ops/*.cpp vm/*.cpp compiler/*.cpp api/*.cpp)
# Code that runs only while loading is built with -O1, which compiles about twice as fast.
set(cold_sources ${sources})
list(REMOVE_ITEM cold_sources ${hot_sources})
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

add_library(shapevm_static STATIC ${sources})
target_include_directories(shapevm_static PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(shapevm_static PRIVATE ASMJIT_STATIC)
target_link_libraries(shapevm_static PUBLIC ${ASMJIT_LIBRARY} Threads::Threads)

if(SHAPEVM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
