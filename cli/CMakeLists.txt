find_package(fmt QUIET)
shapevm_require(fmt_FOUND fmt libfmt-dev)
find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp)
shapevm_require(CLI11_INCLUDE_DIR CLI11 libcli11-dev)
if(SKBUILD)
  # A wheel may need no library but those of C and C++.
  set(command_libraries fmt::fmt-header-only)
  foreach(name edit tinfo bsd md)
    find_library(STATIC_${name} lib${name}.a)
    shapevm_require(STATIC_${name} lib${name}.a libedit-dev)
    list(APPEND command_libraries ${STATIC_${name}})
  endforeach()
else()
  find_library(EDIT_LIBRARY edit)
  shapevm_require(EDIT_LIBRARY libedit libedit-dev)
  set(command_libraries fmt::fmt ${EDIT_LIBRARY})
endif()
find_library(MINIZIP_LIBRARY libminizip.a)
shapevm_require(MINIZIP_LIBRARY "minizip's static library" libminizip-dev)
find_library(ZLIB_ARCHIVE libz.a)
shapevm_require(ZLIB_ARCHIVE "zlib's static library" zlib1g-dev)
list(APPEND command_libraries ${MINIZIP_LIBRARY} ${ZLIB_ARCHIVE})

add_compile_options($<$<CONFIG:Release>:-O1>)
# The parser runs once, and takes three times as long to compile when it is optimized.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)

# All of the command but `main`, which a fuzzer links too.
file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM command_sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
add_library(shapevm_repl STATIC ${command_sources})
shapevm_precompile(shapevm_repl <fmt/format.h>)
target_include_directories(shapevm_repl SYSTEM PRIVATE ${CLI11_INCLUDE_DIR})
target_link_libraries(shapevm_repl PUBLIC shapevm_static ${command_libraries} ${CMAKE_DL_LIBS})

add_executable(shapevm_command main.cpp)
target_link_libraries(shapevm_command PRIVATE shapevm_repl)
# A plugin finds the library's whole interface in the command, under the same symbol versions.
target_link_options(shapevm_command PRIVATE LINKER:--gc-sections LINKER:--export-dynamic
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map
  "LINKER:--whole-archive,$<TARGET_FILE:shapevm_static>,--no-whole-archive")
set_target_properties(shapevm_command PROPERTIES OUTPUT_NAME shapevm RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  install(TARGETS shapevm_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
elseif(SHAPEVM_INSTALL)
  install(TARGETS shapevm_command COMPONENT command)
endif()
