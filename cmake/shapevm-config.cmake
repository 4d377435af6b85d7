# Defines shapevm::shapevm, the shared library, and shapevm::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/shapevm-targets.cmake)
