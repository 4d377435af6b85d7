// The shapevm command.
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "cli/commands.hpp"
#include "core/files/output_file.hpp"

namespace shapevm::cli {
namespace {

ExitStatus dispatch(const Arguments& arguments) {
  using Command = Arguments::Command;
  switch (arguments.command) {
    case Command::run:
      return run(arguments);
    case Command::compare:
      return compare(arguments);
    case Command::repl:
      repl(arguments);
      break;
    case Command::check:
      check(arguments);
      break;
    case Command::dump:
      dump(arguments);
      break;
    case Command::shapes:
      shapes(arguments);
      break;
    case Command::bench:
      bench(arguments);
      break;
    case Command::import:
      import_model(arguments);
      break;
  }
  return success;
}

}  // namespace
}  // namespace shapevm::cli

int main(int count, char** words) {
  using namespace shapevm::cli;
  shapevm::remove_temporaries_on_signals();
  try {
    const auto parsed = parse_arguments(count, words);
    if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
    const ExitStatus status = dispatch(std::get<Arguments>(parsed));
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
    }
    return status;
  } catch (const std::exception& error) {
    report(error);
    return failure;
  }
}
