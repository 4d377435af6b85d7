// The debugger's expressions and assignments, parsed and evaluated over a few registers.
#include <chrono>
#include <optional>

#include "shapevm/shapevm.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace shapevm;

void fuzz(std::string_view bytes) {
  static const Program program =
      Program::load("examples/growing_loop.json", LoadOptions().threads(1).isa(Isa::portable));
  // Making a debugger costs more than most inputs do, so one serves until an input has changed its registers.
  static std::optional<Debugger> debugger;
  if (!debugger) {
    debugger.emplace(program, std::span<const NamedTensor>());
    const Tensor x = parse_tensor("[[1.5, -2, 3], [0, 5, 6]]");
    debugger->set("x", x);
    debugger->set("a/b", parse_tensor("[1, 0, -1]", DType::int8));
    debugger->set("s", Tensor::sequence(x.dtype(), {&x, 1}));
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  debugger->set_interrupt_poll([deadline] { return std::chrono::steady_clock::now() > deadline; });
  for (const NamedTensor& result : debugger->evaluate(bytes)) touch(result.value);
  debugger.reset();
}
