# The C++ benchmarks, as one Google Benchmark program.
find_package(benchmark QUIET)
shapevm_require(benchmark_FOUND "Google Benchmark" libbenchmark-dev)

add_executable(shapevm_bench dispatch.cpp interrupts.cpp shape_function.cpp loops.cpp matmul.cpp limits.c)
target_compile_options(shapevm_bench PRIVATE -O2)
target_link_libraries(shapevm_bench PRIVATE shapevm_static benchmark::benchmark_main)
