find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT} NumPy)
shapevm_require(Python_Development.Module_FOUND "the headers of Python 3.10 or later" python3-dev)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_ROOT OR NOT Python_NumPy_FOUND)
  message(FATAL_ERROR "ShapeVM's Python module needs nanobind and NumPy: ${Python_EXECUTABLE} -m pip install nanobind numpy")
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE native_sources CONFIGURE_DEPENDS native/*.cpp)
# nanobind has the stable ABI from Python 3.12 on, and ignores the request before that.
nanobind_add_module(shapevm_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP PROTECT_STACK ${native_sources})
set_source_files_properties(native/debugger.cpp native/module.cpp native/records.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
target_link_libraries(shapevm_python PRIVATE shapevm_static Python::NumPy)
# The module exports its entry point alone, so that it cannot clash with a libshapevm in the same process.
target_link_options(shapevm_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--gc-sections)

# The package is assembled in the build folder, from links to its sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/shapevm)
set_target_properties(shapevm_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB_RECURSE old_links ${package}/*.py)
file(REMOVE ${old_links} ${package}/py.typed)
file(GLOB_RECURSE package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/shapevm
     shapevm/*.py shapevm/*.pyi shapevm/py.typed)
foreach(name ${package_files})
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/shapevm/${name} ${package}/${name} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS shapevm_python DESTINATION shapevm COMPONENT python)
endif()
