// The shape function of a rank-4 `where`, exactly as a run calls it: checks, sizes, strides and the work's extent.
#include "bench/workload.hpp"
#include "bytecode/json.hpp"
#include "compiler/module.hpp"
#include "jit/code_cache.hpp"
#include "jit/cpu.hpp"
#include "vm/region.hpp"

namespace shapevm::bench {
namespace {

void where_shape_function(benchmark::State& state, bool compiled) {
  const std::vector<Tensor> inputs = {filled({1, 1, 8, 8}, DType::boolean), filled({2, 12, 8, 8}), filled({})};
  const compiler::Module module(
      bytecode::parse_program(program_text(inputs, R"({"op": "where", "args": ["a", "b", "c"], "out": "y"})")),
      {.isa = jit::host_cpu().best_isa});
  const vm::Region* region = module.executable().functions[0].sites[0];
  if (region == nullptr || region->steps.empty() || region->shape_code == nullptr) {
    return state.SkipWithError("the program did not compile to one native region");
  }
  std::vector<const Object*> objects;
  for (const vm::RegionInput& input : region->inputs) objects.push_back(Object::of(inputs[input.reg]));
  Sizes slots(region->shape_program.slot_count);
  const auto function = region->shape_code->as<ShapeFunction>();
  int failures = 0;
  for (auto _ : state) {
    failures |= compiled ? function(objects.data(), slots.data())
                         : interpret(region->shape_program, objects.data(), slots.data());
  }
  if (failures != 0) state.SkipWithError("a check failed");
}

BENCHMARK_CAPTURE(where_shape_function, compiled, true);
BENCHMARK_CAPTURE(where_shape_function, interpreted, false);

}  // namespace
}  // namespace shapevm::bench
