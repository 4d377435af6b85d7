find_package(fmt QUIET)
shapevm_require(fmt_FOUND fmt libfmt-dev)
find_path(CLI11_INCLUDE_DIR CLI/CLI.hpp)
shapevm_require(CLI11_INCLUDE_DIR CLI11 libcli11-dev)
find_library(EDIT_LIBRARY edit)
shapevm_require(EDIT_LIBRARY libedit libedit-dev)

add_compile_options($<$<CONFIG:Release>:-O1>)
# The parser runs once, and takes three times as long to compile when it is optimized.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0)

# The REPL without a terminal, which a fuzzer links too.
add_library(shapevm_repl STATIC
  repl/commands.cpp repl/registers.cpp repl/session.cpp repl/stepping.cpp slice.cpp tensor_text.cpp values.cpp words.cpp)
target_link_libraries(shapevm_repl PUBLIC shapevm_static fmt::fmt)

add_executable(shapevm_command arguments.cpp bench.cpp commands.cpp main.cpp progress.cpp terminal.cpp)
target_include_directories(shapevm_command SYSTEM PRIVATE ${CLI11_INCLUDE_DIR})
target_link_libraries(shapevm_command PRIVATE shapevm_repl ${EDIT_LIBRARY})
target_link_options(shapevm_command PRIVATE LINKER:--gc-sections)
set_target_properties(shapevm_command PROPERTIES OUTPUT_NAME shapevm RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(SKBUILD)
  install(TARGETS shapevm_command DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
elseif(SHAPEVM_INSTALL)
  install(TARGETS shapevm_command COMPONENT command)
endif()
