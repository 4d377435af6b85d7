// `shapevm bench`: the time of a run, and where it goes.
#include <algorithm>
#include <chrono>

#include "api/program_state.hpp"
#include "bytecode/short_names.hpp"
#include "cli/commands.hpp"
#include "cli/inputs/values.hpp"
#include "cli/tensor_text.hpp"
#include "cli/words.hpp"
#include "core/files/output_file.hpp"
#include "shapevm/library.hpp"

namespace shapevm::cli {
namespace {

constexpr std::size_t most_rows = 40;
/// Runs are timed in batches of at least this many seconds, so that reading the clock costs nothing.
constexpr double shortest_batch = 20e-6;
/// Perfetto is slow to open a trace of more.
constexpr std::uint64_t most_traced_runs = 100;

template <typename Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::string time_text(double seconds) {
  if (seconds < 0.9995e-6) return fmt::format("{:.0f} ns", seconds * 1e9);
  if (seconds < 0.9995e-3) return fmt::format("{:.3g} us", seconds * 1e6);
  if (seconds < 0.9995) return fmt::format("{:.3g} ms", seconds * 1e3);
  return fmt::format("{:.2f} s", seconds);
}

std::string rate_text(double rate) { return rate > 0 ? fmt::format("{:.1f}", rate) : "-"; }

std::string subject_of(const ProfileRow& row) {
  if (row.locations.empty()) return row.op;
  const Location& first = row.locations.front();
  const std::string place = fmt::format("{}:{}", first.function, first.position);
  const std::string name = first.name.empty() ? "" : "  (" + first.name + ")";
  if (row.locations.size() == 1) return fmt::format("{}  {}{}", place, first.text, name);
  return fmt::format("{} and {} more  {}{}", place, row.locations.size() - 1, row.op, name);
}

void print_table(std::string_view heading, std::span<const ProfileRow> rows, std::uint64_t runs) {
  static constexpr std::string_view line = "{:>6} {:>9} {:>9} {:>9} {:>9} {:>7} {:>8} {:>6}  {}\n";
  const auto per_run = [runs](double total) { return total / static_cast<double>(runs); };
  const auto sum = [](std::span<const ProfileRow> some) {
    double seconds = 0;
    for (const ProfileRow& row : some) seconds += row.seconds();
    return seconds;
  };
  const double total = sum(rows);
  const auto share = [total](double seconds) { return fmt::format("{:.1f}%", total > 0 ? seconds / total * 100 : 0); };

  fmt::print("\n");
  fmt::print(line, "share", "time", "shape", "alloc", "kernel", "calls", "GFLOP/s", "GB/s", heading);
  for (const ProfileRow& row : rows.first(std::min(rows.size(), most_rows))) {
    fmt::print(line, share(row.seconds()), time_text(per_run(row.seconds())), time_text(per_run(row.shape_seconds)),
               time_text(per_run(row.allocation_seconds)), time_text(per_run(row.kernel_seconds)), row.calls / runs,
               rate_text(row.gflops_per_second()), rate_text(row.gigabytes_per_second()), printable(subject_of(row)));
  }
  if (rows.size() > most_rows) {
    const double rest = sum(rows.subspan(most_rows));
    fmt::print(line, share(rest), time_text(per_run(rest)), "", "", "", "", "", "",
               fmt::format("and {} more", rows.size() - most_rows));
  }
}

}  // namespace

void bench(const Arguments& arguments) {
  std::optional<Program> loaded;
  const double load_seconds = seconds_of([&] { loaded = load_program(arguments.program, load_options(arguments)); });
  const Program& program = *loaded;
  std::vector<Tensor> inputs(program.inputs().size());
  std::vector<NamedTensor> named = read_inputs(program, arguments.inputs_file, arguments.assignments);
  fill_inputs(program, named, arguments);
  for (const auto& [name, value] : named) inputs[program.input_index(name)] = value;
  std::vector<Tensor> outputs(program.outputs().size());
  VM vm = make_vm(program, arguments);
  const auto time_runs = [&](std::uint64_t count) {
    return seconds_of([&] {
      for (std::uint64_t i = 0; i < count; ++i) vm.run(inputs, outputs);
    });
  };

  const double first_seconds = time_runs(1);
  std::vector<double> samples;
  std::uint64_t runs = 0;
  std::uint64_t batch = 1;
  for (double spent = 0; arguments.runs ? runs < *arguments.runs : runs == 0 || spent < arguments.seconds;) {
    if (arguments.runs) batch = std::min(batch, *arguments.runs - runs);
    const double seconds = time_runs(batch);
    samples.push_back(seconds / static_cast<double>(batch));
    spent += seconds;
    runs += batch;
    if (seconds < shortest_batch) batch *= 2;
  }
  std::ranges::sort(samples);

  const Stats& stats = vm.stats();
  fmt::print("{}  ({}, {}{})\n", printable(arguments.program), name_of(program.isa()),
             counted(program.threads(), "thread"), program.is_optimized() ? "" : ", -O0");
  fmt::print("  load       {}\n  first run  {}\n", time_text(load_seconds), time_text(first_seconds));
  fmt::print("  median     {}  (fastest {}, 90% within {}, {})\n", time_text(samples[samples.size() / 2]),
             time_text(samples.front()), time_text(samples[samples.size() * 9 / 10]), counted(runs, "run"));
  fmt::print("  each run   {}, {}, {} at the peak\n", counted(stats.shape_function_calls, "shape function"),
             counted(stats.kernel_calls, "kernel"), bytes_text(stats.peak_bytes));

  // Profiling slows small runs, so it gets runs of its own.
  if (arguments.profile) {
    vm.start_profiling();
    time_runs(arguments.runs ? runs : runs / 4 + 1);
    Profile profile = vm.profile();
    const bytecode::ShortNames names(program.state().source());
    for (ProfileRow& row : profile.instructions) {
      for (Location& location : row.locations) location = names.shortened(program.state().source(), location);
    }
    print_table("instruction", profile.instructions, profile.runs);
    print_table("operator", profile.operators, profile.runs);
  }
  if (!arguments.trace_file.empty()) {
    vm.start_profiling(true);
    time_runs(arguments.runs ? runs : std::min(runs / 4 + 1, most_traced_runs));
    OutputFile file(arguments.trace_file);
    file.write(vm.trace());
    file.commit();
  }
}

}  // namespace shapevm::cli
