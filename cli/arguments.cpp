// The only file that includes CLI11, which is slow to compile.
#include "cli/arguments.hpp"

#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/words.hpp"
#include "shapevm/library.hpp"

namespace shapevm::cli {
namespace {

using Command = Arguments::Command;

/// Adds an option whose text `store` converts. It returns false for text that is not what `wanted` describes.
CLI::Option* add_value(CLI::App& app, const std::string& name, const std::string& type, const std::string& help,
                       const std::string& wanted, const std::function<bool(const std::string&)>& store) {
  const std::function<void(const std::string&)> convert = [=](const std::string& text) {
    if (!store(text)) throw CLI::ValidationError(fmt::format("{} takes {}, not {}", name, wanted, quote(text)));
  };
  return app.add_option_function(name, convert, help)->type_name(type);
}

std::optional<std::uint64_t> count_in(std::string_view text, std::int64_t low, std::int64_t high = INT64_MAX) {
  const auto number = parse_integer(text);
  return number && *number >= low && *number <= high ? std::optional<std::uint64_t>(*number) : std::nullopt;
}

std::optional<double> amount_in(const std::string& text) {
  char* end = nullptr;
  const double amount = std::strtod(text.c_str(), &end);
  return text.empty() || *end != '\0' || !(amount >= 0) ? std::nullopt : std::optional(amount);
}

std::optional<double> seconds_in(const std::string& text) {
  // About 30 years, so that the nanoseconds fit an int64.
  constexpr double longest = 1e9;
  const std::optional<double> seconds = amount_in(text);
  return seconds ? std::optional(std::min(*seconds, longest)) : std::nullopt;
}

void add_bytes(CLI::App& app, const std::string& name, const std::string& help, std::optional<std::uint64_t>& bytes) {
  add_value(app, name, "SIZE", help, "a size such as 4096, 512K, 64M or 2G", [&bytes](std::string text) {
    try {
      return CLI::AsSizeValue(false)(text).empty() && (bytes = count_in(text, 0)).has_value();
    } catch (const CLI::ValidationError&) {
      return false;
    }
  });
}

void add_repeated(CLI::App& app, const std::string& name, const std::string& type, const std::string& help,
                  std::vector<std::string>& values) {
  app.add_option(name, values, help + " (may be repeated)")->type_name(type)->allow_extra_args(false);
}

void add_plugins(CLI::App& app, Arguments& arguments) {
  add_repeated(app, "--plugin", "FILE.so", "Load a host's custom operators", arguments.plugins);
}

void add_sizes(CLI::App& app, Arguments& arguments) {
  add_repeated(app, "--size", "NAME=N", "A dimension's size in the inputs that are generated", arguments.sizes);
}

void add_program(CLI::App& app, Arguments& arguments, bool required = true) {
  app.add_option("PROGRAM", arguments.program, "A JSON program or an ONNX model")->type_name("")->required(required);
  add_value(app, "-O", "0|1", "-O0 runs every operator by itself, as written", "0 or 1", [&](const std::string& text) {
    arguments.optimization = text != "0";
    return text == "0" || text == "1";
  });
  add_value(app, "--threads", "N", "The most threads for one run (default: the CPUs available)", "a count",
            [&](const std::string& text) {
              const auto count = count_in(text, 0, INT32_MAX);
              arguments.threads = static_cast<int>(count.value_or(0));
              return count.has_value();
            });
  add_value(app, "--isa", "portable|avx2|avx512", "The instruction set (default: the CPU's best)",
            "portable, avx2 or avx512",
            [&](const std::string& text) { return isa_named(arguments.isa = text).has_value(); });
  add_value(app, "--precision", "float32|bf16", "With bf16, products may round their factors to bfloat16",
            "float32 or bf16",
            [&](const std::string& text) { return (arguments.allows_bfloat16 = text == "bf16") || text == "float32"; });
  app.add_option("--function", arguments.function, "The entry function (default: main)")->type_name("NAME");
  add_plugins(app, arguments);
}

void add_assignments(CLI::App& app, Arguments& arguments, const std::string& form, const std::string& help) {
  app.add_option("INPUT", arguments.assignments, help)->type_name(form)->each([form](const std::string& text) {
    if (text.find('=') == std::string::npos) throw CLI::ValidationError(quote(text) + " is not of the form " + form);
  });
}

void add_inputs(CLI::App& app, Arguments& arguments) {
  add_assignments(app, arguments, "NAME=VALUE",
                  "An input: a file, a JSON literal such as [[1,2],[3,4]], or zeros:2x3, ones:2x3 or random:2x3");
  app.add_option("--inputs", arguments.inputs_file, "Inputs by name: a .npz, safetensors or JSON file, or a folder")
      ->type_name("FILE");
}

void add_run_controls(CLI::App& app, Arguments& arguments) {
  add_bytes(app, "--memory-limit", "Fail a run that needs more memory than this", arguments.memory_limit);
  add_value(app, "--budget", "N", "Fail a run that takes more instructions than this", "a count",
            [&](const std::string& text) { return (arguments.budget = count_in(text, 0)).has_value(); });
  add_value(app, "--timeout", "SECONDS", "Fail a run that takes longer than this", "a number of seconds",
            [&](const std::string& text) { return (arguments.timeout = seconds_in(text)).has_value(); });
  app.add_flag("--perf-map", arguments.perf_map, "Name the generated code for Linux perf, in /tmp/perf-PID.map");
}

void add_commands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](Command command, const char* name, const char* help) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&arguments, command] { arguments.command = command; });
  };

  CLI::App& run = add(Command::run, "run", "Run a program, and print or save its outputs");
  add_program(run, arguments);
  add_inputs(run, arguments);
  run.add_option("-o", arguments.destination,
                 "Save the outputs: a folder of .npy files, or one .npz, .safetensors or .npy file")
      ->type_name("DIR|FILE");
  add_repeated(run, "--output", "NAME", "Return this register too", arguments.extra_outputs);
  run.add_flag("--all-registers", arguments.all_registers, "Return every register, for 'compare --expect'");
  run.add_flag("--stats", arguments.stats, "End stderr with one JSON line that counts the run");
  add_run_controls(run, arguments);

  CLI::App& repl = add(Command::repl, "repl", "Step through a program or, without one, try expressions");
  add_program(repl, arguments, false);
  add_inputs(repl, arguments);
  add_sizes(repl, arguments);
  repl.add_flag("--lowered", arguments.lowered, "Step regions and fused kernels, not the program as written");
  add_bytes(repl, "--history-limit", "The memory that 'back' may keep (default: 256M)", arguments.history_limit);

  CLI::App& compare = add(Command::compare, "compare", "Find the first register that differs from what is expected");
  add_program(compare, arguments);
  add_inputs(compare, arguments);
  add_sizes(compare, arguments);
  compare
      .add_option("--expect", arguments.expected_file,
                  "Tensors by register name (default: the run with -O0 --isa portable)")
      ->type_name("FILE");
  add_value(compare, "--rtol", "X", "The relative tolerance (default: 2e-4, or more for 16-bit floats)",
            "a number of 0 or more",
            [&](const std::string& text) { return (arguments.relative_tolerance = amount_in(text)).has_value(); });
  add_value(compare, "--atol", "X", "The absolute tolerance (default: 1e-7)", "a number of 0 or more",
            [&](const std::string& text) { return (arguments.absolute_tolerance = amount_in(text)).has_value(); });
  compare.add_flag("--repl", arguments.opens_repl, "Open the REPL before the first instruction that differs");

  add_program(add(Command::check, "check", "Verify a program, and list its inputs, outputs and conditions"), arguments);

  CLI::App& dump = add(Command::dump, "dump", "Print a program");
  add_program(dump, arguments);
  CLI::Option* lowered = dump.add_flag("--lowered", arguments.lowered, "Its regions, fused kernels and memory plan");
  CLI::Option* assembly = dump.add_flag("--asm", arguments.assembly, "Its generated code")->excludes(lowered);
  CLI::Option* dot = dump.add_flag("--dot", arguments.dot, "A Graphviz drawing")->excludes(lowered)->excludes(assembly);
  CLI::Option* around = dump.add_option("--around", arguments.around, "Draw only what lies near this register")
                            ->type_name("NAME")
                            ->needs(dot);
  add_value(dump, "--distance", "N", "How many instructions before and after it (default: 3)", "a count",
            [&](const std::string& text) { return (arguments.distance = count_in(text, 0)).has_value(); })
      ->needs(around);
  dump.add_flag("--full-names", arguments.full_names, "Shorten no name")
      ->excludes(lowered)
      ->excludes(assembly)
      ->excludes(dot);

  CLI::App& shapes = add(Command::shapes, "shapes", "Print every register's shape without running");
  add_program(shapes, arguments);
  add_assignments(shapes, arguments, "NAME=2x3x4", "An input's shape, or its value if that holds sizes: reps=[1,2]");

  CLI::App& bench = add(Command::bench, "bench", "Time a program");
  add_program(bench, arguments);
  add_inputs(bench, arguments);
  add_sizes(bench, arguments);
  add_value(bench, "--seconds", "SECONDS", "How long to keep running (default: 1)", "a number of seconds",
            [&](const std::string& text) { return (arguments.seconds = seconds_in(text).value_or(-1)) >= 0; });
  add_value(bench, "--runs", "N", "Time this many runs instead", "a count above 0",
            [&](const std::string& text) { return (arguments.runs = count_in(text, 1)).has_value(); });
  bench.add_flag("--profile", arguments.profile, "Show the time per instruction and per operator");
  bench.add_option("--trace", arguments.trace_file, "Write a trace that Perfetto opens")->type_name("FILE.json");
  add_run_controls(bench, arguments);

  CLI::App& import = add(Command::import, "import", "Convert an ONNX model to a JSON program and its weights");
  import.add_option("MODEL", arguments.program, "An ONNX model")->type_name("")->required();
  import.add_option("-o", arguments.destination, "The program to write")->type_name("PROGRAM.json")->required();
  add_plugins(import, arguments);
  // It takes the flags that all commands share, so that a script can pass one set to each.
  for (const char* name : {"-O", "--threads", "--isa", "--precision", "--function"}) import.add_option(name)->group("");
}

std::string complaint(CLI::App& app, const CLI::ParseError& error, std::string_view first_word) {
  if (!app.get_subcommands().empty()) {
    const std::string& command = app.get_subcommands().front()->get_name();
    return fmt::format("{}\nSee 'shapevm {} --help'.", printable(error.what()), command);
  }
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands(nullptr)) names.push_back(command->get_name());
  return fmt::format("{} is not a command{}\nSee 'shapevm --help'.", quote(first_word), suggestion(first_word, names));
}

}  // namespace

std::variant<Arguments, ExitStatus> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  CLI::App app("Runs tensor programs whose sizes are known only at run time.", "shapevm");
  app.set_version_flag("--version", "shapevm " + std::string(version()));
  app.require_subcommand(1);
  add_commands(app, arguments);
  // Given twice, these take their last value, so that a wrapper script's defaults can be overridden.
  for (CLI::App* command : app.get_subcommands(nullptr)) {
    for (const char* name : {"-O", "--threads", "--isa", "--precision"}) command->get_option(name)->take_last();
  }
  if (count < 2) {
    std::fputs(app.help().c_str(), stderr);
    return bad_usage;
  }
  try {
    app.parse(count, words);
  } catch (const CLI::Success& done) {
    app.exit(done);
    return success;
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "error: {}\n", complaint(app, error, words[1]));
    return bad_usage;
  }
  return arguments;
}

}  // namespace shapevm::cli
