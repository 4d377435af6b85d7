# The static and the shared library, from one set of objects.

file(GLOB_RECURSE hot_sources CONFIGURE_DEPENDS core/*.cpp shape/*.cpp vm/*.cpp ops/kernels/*.cpp
     ops/sequence.cpp ops/types/strings.cpp ops/types/patterns.cpp
     api/vm.cpp api/stream.cpp api/program.cpp api/c/runs.cpp api/c/tensors.cpp)
file(GLOB_RECURSE cold_sources CONFIGURE_DEPENDS bytecode/*.cpp jit/*.cpp ops/*.cpp onnx/*.cpp compiler/*.cpp api/*.cpp)
list(REMOVE_ITEM cold_sources ${hot_sources})
foreach(part hot cold)
  add_library(shapevm_${part} OBJECT ${${part}_sources})
  target_include_directories(shapevm_${part} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(shapevm_${part} SYSTEM PRIVATE ${ASMJIT_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR} ${JSON_INCLUDE_DIR})
  shapevm_precompile(shapevm_${part})
endforeach()
# Code that runs only while loading is built for size. Without these passes GCC takes no longer than at -O1.
set(quick_passes -fno-code-hoisting -fno-devirtualize -fno-expensive-optimizations -fno-gcse -fno-ipa-bit-cp -fno-ipa-cp
    -fno-ipa-vrp -fno-partial-inlining -fno-rerun-cse-after-loop -fno-tree-pre -fno-tree-vrp)
target_compile_options(shapevm_cold PRIVATE $<$<CONFIG:Release>:-Os>
  "$<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:${quick_passes}>")
# Under -momit-leaf-frame-pointer, GCC inlines nothing into a function that has a target of its own, not even std::min.
foreach(source ${hot_sources})
  file(STRINGS ${source} has_targets LIMIT_COUNT 1 REGEX "SHAPEVM_AVX|gnu::target|/(avx2|segments|vectors)\\.hpp")
  if(has_targets)
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -mno-omit-leaf-frame-pointer SKIP_PRECOMPILE_HEADERS ON)
  endif()
endforeach()
set_source_files_properties(api/library.cpp PROPERTIES COMPILE_DEFINITIONS SHAPEVM_VERSION="${PROJECT_VERSION}")
if(NOT SHAPEVM_FETCH_HOOK)
  set_source_files_properties(vm/machine.cpp PROPERTIES COMPILE_DEFINITIONS SHAPEVM_NO_FETCH_HOOK)
endif()

add_library(shapevm_static STATIC $<TARGET_OBJECTS:shapevm_hot> $<TARGET_OBJECTS:shapevm_cold>)
add_library(shapevm_shared SHARED $<TARGET_OBJECTS:shapevm_hot> $<TARGET_OBJECTS:shapevm_cold>)

if(ASMJIT_LIBRARY MATCHES "\\.a$")
  # Debian's libasmjit.a reaches `stderr` in a way that a shared object cannot. With that one symbol renamed it links
  # anywhere, and as a member of our archive it is no dependency of a host.
  set(asmjit_object ${PROJECT_BINARY_DIR}/asmjit.o)
  add_custom_command(
    OUTPUT ${asmjit_object}
    COMMAND ${CMAKE_LINKER} -r --whole-archive ${ASMJIT_LIBRARY} -o ${asmjit_object}
    COMMAND ${CMAKE_OBJCOPY} --strip-debug --redefine-sym stderr=shapevm_asmjit_stderr ${asmjit_object}
    DEPENDS ${ASMJIT_LIBRARY}
    VERBATIM)
  target_sources(shapevm_cold PRIVATE cmake/asmjit_stderr.cpp)
  target_sources(shapevm_static PRIVATE ${asmjit_object})
  target_sources(shapevm_shared PRIVATE ${asmjit_object})
else()
  target_link_libraries(shapevm_static PRIVATE ${ASMJIT_LIBRARY})
  target_link_libraries(shapevm_shared PRIVATE ${ASMJIT_LIBRARY})
  set(shared_dependencies ${ASMJIT_LIBRARY})
endif()

# The project's own programs and tests see the internal headers too.
target_include_directories(shapevm_static PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_link_libraries(shapevm_static PUBLIC Threads::Threads)
# A project that has only C links with the C compiler.
target_link_libraries(shapevm_static INTERFACE $<$<LINK_LANGUAGE:C>:stdc++> $<$<LINK_LANGUAGE:C>:m>)
set_target_properties(shapevm_static PROPERTIES OUTPUT_NAME shapevm EXPORT_NAME static)

add_dependencies(shapevm_shared shapevm_static)
target_link_libraries(shapevm_shared PRIVATE Threads::Threads)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
# The threads of the pool never end, so their code must stay mapped after dlclose.
target_link_options(shapevm_shared PRIVATE LINKER:-z,nodelete LINKER:--gc-sections LINKER:--version-script=${exports})
set_target_properties(shapevm_shared PROPERTIES
  OUTPUT_NAME shapevm EXPORT_NAME shapevm LINKER_LANGUAGE CXX LINK_DEPENDS ${exports}
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

foreach(library shapevm_static shapevm_shared)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(${library} INTERFACE cxx_std_20)
endforeach()
add_library(shapevm::shapevm ALIAS shapevm_shared)
add_library(shapevm::static ALIAS shapevm_static)
