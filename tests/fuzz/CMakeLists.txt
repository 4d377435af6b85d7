# libFuzzer targets, which `./dev fuzz` builds with Clang and runs. No other build makes them.
add_custom_target(fuzzers)
foreach(target dimension expression npy onnx operators program repl run safetensors tensor_files)
  add_executable(fuzz_${target} EXCLUDE_FROM_ALL ${target}.cpp)
  target_link_libraries(fuzz_${target} PRIVATE shapevm_repl)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${target})
endforeach()
