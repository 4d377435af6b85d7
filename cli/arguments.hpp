// The command line, parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace shapevm::cli {

enum ExitStatus : int { success = 0, failure = 1, bad_usage = 2 };

struct Arguments {
  enum class Command : std::uint8_t { run, repl, compare, check, dump, shapes, bench, import };
  Command command = Command::run;

  std::string program;
  int optimization = 1;
  int threads = 0;
  std::string isa;
  bool allows_bfloat16 = false;
  std::string function = "main";
  bool perf_map = false;
  std::vector<std::string> plugins;

  std::vector<std::string> assignments;  ///< Each is NAME=VALUE, or NAME=2x3 for `shapes`.
  std::string inputs_file;
  std::vector<std::string> sizes;  ///< Each is NAME=N.
  std::vector<std::string> extra_outputs;
  bool all_registers = false;
  std::string destination;
  bool stats = false;

  std::optional<std::uint64_t> memory_limit;
  std::optional<std::uint64_t> budget;
  std::optional<double> timeout;  ///< Seconds.

  bool lowered = false;
  bool assembly = false;
  bool dot = false;
  std::string around;
  std::optional<std::uint64_t> distance;
  bool full_names = false;
  std::optional<std::uint64_t> history_limit;

  std::string expected_file;
  std::optional<double> relative_tolerance;
  std::optional<double> absolute_tolerance;
  bool opens_repl = false;

  std::optional<std::uint64_t> runs;
  double seconds = 1;
  bool profile = false;
  std::string trace_file;
};

/// Where there is nothing left to do, it prints the help, the version or the complaint, and gives the exit status.
std::variant<Arguments, ExitStatus> parse_arguments(int count, const char* const* words);

}  // namespace shapevm::cli
