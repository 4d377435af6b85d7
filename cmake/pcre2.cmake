# PCRE2 matches regular expressions. The parts in use become one object of both libraries, so no host depends on it.

find_library(PCRE2_LIBRARY libpcre2-8.a)
shapevm_require(PCRE2_LIBRARY "PCRE2's static library" libpcre2-dev)
find_path(PCRE2_INCLUDE_DIR pcre2.h)
shapevm_require(PCRE2_INCLUDE_DIR "PCRE2's header" libpcre2-dev)

set(pcre2_functions
    code_free compile dfa_match get_error_message get_ovector_pointer match_context_create match_context_free
    match_data_create match_data_free pattern_info set_callout set_depth_limit set_match_limit)
list(TRANSFORM pcre2_functions REPLACE "(.+)" "pcre2_\\1_8")
list(TRANSFORM pcre2_functions PREPEND "--undefined=" OUTPUT_VARIABLE pcre2_wanted)
# They get names of our own and the rest becomes local, so that a host can link another PCRE2 beside libshapevm.a.
list(TRANSFORM pcre2_functions REPLACE "(.+)" "\\1=embedded_\\1" OUTPUT_VARIABLE pcre2_names)
list(TRANSFORM pcre2_names PREPEND "--redefine-sym=" OUTPUT_VARIABLE pcre2_renamed)
set(pcre2_object ${PROJECT_BINARY_DIR}/pcre2.o)
add_custom_command(
  OUTPUT ${pcre2_object}
  COMMAND ${CMAKE_LINKER} -r -S ${pcre2_wanted} ${PCRE2_LIBRARY} -o ${pcre2_object}
  # In one command, GNU's objcopy would rename first and LLVM's last.
  COMMAND ${CMAKE_OBJCOPY} ${pcre2_renamed} ${pcre2_object}
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=embedded_* ${pcre2_object}
  DEPENDS ${PCRE2_LIBRARY}
  VERBATIM)
target_sources(shapevm_static PRIVATE ${pcre2_object})
target_sources(shapevm_shared PRIVATE ${pcre2_object})
target_include_directories(shapevm_hot SYSTEM PRIVATE ${PCRE2_INCLUDE_DIR})
set_source_files_properties(ops/types/patterns.cpp PROPERTIES COMPILE_DEFINITIONS "${pcre2_names}")
