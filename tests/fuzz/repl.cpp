// Lines of REPL commands, on a program with a loop and a call.
#include <chrono>

#include "cli/repl/session.hpp"
#include "shapevm/shapevm.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace shapevm;

void fuzz(std::string_view bytes) {
  static const Program program =
      Program::load("examples/growing_loop.json", LoadOptions().threads(1).isa(Isa::portable));
  Debugger debugger(program, {}, bytes.size() % 4 == 0 ? Debugger::Mode::lowered : Debugger::Mode::source);
  cli::Session session(debugger, {program, /*may_use_files=*/false}, [](cli::Style, std::string_view) {});
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  const auto is_late = [&] {
    const bool late = std::chrono::steady_clock::now() > deadline;
    if (late) session.interrupt();
    return late;
  };
  debugger.set_interrupt_poll(is_late);
  debugger.on_instruction([&](const StepInfo&) { return is_late(); });
  while (!bytes.empty() && !is_late()) {
    const std::string_view line = bytes.substr(0, bytes.find('\n'));
    bytes.remove_prefix(std::min(line.size() + 1, bytes.size()));
    session.completions(line.substr(0, line.size() / 2), line.substr(line.size() / 2));
    if (!session.execute(line)) return;
  }
}
