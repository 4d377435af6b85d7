// The commands that start a run over, load a program, and read commands from a file.
#include <algorithm>

#include "api/debug/breakpoints.hpp"
#include "api/program_state.hpp"
#include "cli/inputs/generated.hpp"
#include "cli/inputs/tensor_files.hpp"
#include "cli/inputs/values.hpp"
#include "cli/repl/session.hpp"
#include "cli/words.hpp"
#include "core/files/mapped_file.hpp"

namespace shapevm::cli {
namespace {

constexpr int deepest_source = 16;

}  // namespace

std::vector<NamedTensor> Session::inputs_in(const Program& program, std::string_view text) const {
  // `k = 2` is one assignment, like `k=2`.
  std::vector<std::string> assignments;
  for (const std::string_view word : words_of(text)) {
    const bool continues = !assignments.empty() && (word.starts_with('=') || assignments.back().ends_with('='));
    continues ? assignments.back() += word : assignments.emplace_back(word);
  }
  for (std::string& assignment : assignments) {
    const std::size_t sign = find_outside(assignment, '=');
    if (sign == std::string::npos) refuse("{} is not of the form NAME=VALUE", quote(assignment));
    const std::string value = unquoted(assignment.substr(sign + 1));
    assignment = fmt::format("{}={}", unquoted(assignment.substr(0, sign)), value);
    if (names_file(assignment)) require_files();
  }
  return read_inputs(program, {}, assignments);
}

bool Session::may_be_in_other_function(std::string_view text) const {
  if (!options_.program) return false;
  const auto is_mentioned = [&](const std::string& name) {
    return text.find(name) != std::string_view::npos && !is_name(name);
  };
  return std::ranges::any_of(api::register_names(options_.program->state().source()), is_mentioned);
}

void Session::report_lost_edits(bool with_constants) {
  const std::vector<std::string> registers = api::register_names(options_.program->state().source());
  const std::vector<std::string> constants = debugger_.constants();
  std::erase_if(set_by_hand_, [&](const std::string& name) {
    const bool is_register = std::ranges::count(registers, name) > 0;
    if (!is_register && (!with_constants || std::ranges::count(constants, name) == 0)) return false;
    say(fmt::format("{} was set by hand, and now {}", printable(debugger_.short_name(name)),
                    is_register ? "gets its value from the program again" : "has its value from the file again"),
        Style::notice);
    return true;
  });
}

void Session::start_over(std::string_view assignments) {
  debugger_.restart(inputs_in(*options_.program, assignments));
  frame_ = 0;
  report_lost_edits(false);
}

void Session::restart(std::string_view rest) {
  start_over(rest);
  show_position();
}

void Session::run(std::string_view rest) {
  start_over(rest);
  // Going on would pass a breakpoint on the first instruction.
  if (const Stop stop = debugger_.check_breakpoints(); stop.reason != Stop::Reason::step) return show_stop(stop);
  advance(&Debugger::resume, 1);
}

void Session::open(const std::string& path, std::string_view assignments, bool is_same) {
  require_files();
  const Program program = options_.load(path);
  std::vector<NamedTensor> inputs = inputs_in(program, assignments);
  std::string news;
  for (NamedTensor& old : is_same ? debugger_.inputs() : std::vector<NamedTensor>()) {
    const auto declared = std::ranges::find(program.inputs(), old.name, &ValueInfo::name);
    if (std::ranges::count(inputs, old.name, &NamedTensor::name) > 0) continue;
    if (declared != program.inputs().end() && declared->dtype == old.value.dtype() && old.value.fits(declared->kind)) {
      inputs.push_back(std::move(old));
    } else {
      news += fmt::format("dropped the input {}, which the program no longer takes\n", printable(old.name));
    }
  }
  news += generate_missing(program, inputs, {});
  Debugger opened(program, inputs, options_.mode);
  for (const Breakpoint& lost : opened.inherit(debugger_)) {
    if (is_same) news += fmt::format("deleted {}, which has no place in the program now\n", breakpoint_text(lost));
  }
  for (const Breakpoint& other : is_same ? std::vector<Breakpoint>() : opened.breakpoints())
    opened.remove_breakpoint(other.id);

  is_replacing_ = true;
  debugger_ = std::move(opened);
  is_replacing_ = false;
  options_.program = program;
  options_.path = path;
  frame_ = 0;
  say(fmt::format("loaded {}", printable(path)), Style::faint);
  if (!news.empty()) write_(Style::notice, news);
  if (is_same) report_lost_edits(true);
  set_by_hand_.clear();
  if (!is_same) displays_.clear();
  show_position();
}

void Session::load(std::string_view rest) {
  if (rest.empty()) refuse("'load' needs a program's file");
  const std::string_view word = words_of(rest).front();
  const std::string path = unquoted(word);
  const std::string_view format = tensor_extension(path);
  if (!format.empty() && format != ".json" && format != ".pb")
    refuse("{} holds tensors, not a program: try 'set NAME = {}'", quote(path), printable(word));
  open(path, trim(rest.substr(word.size())), false);
}

void Session::reload(std::string_view rest) { open(std::string(options_.path), rest, true); }

void Session::source(std::string_view rest) {
  if (rest.empty()) refuse("'source' needs a file of commands");
  require_files();
  if (source_depth_ == deepest_source) {
    throw Error(ErrorCode::limit, fmt::format("files of commands nest deeper than the limit of {}", deepest_source));
  }
  const std::string path = unquoted(rest);
  const Tensor file = map_file(path);
  // A command may replace the file.
  const std::string copy(static_cast<const char*>(file.data()), file.bytes());
  std::string_view text = copy;
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  if (text.find('\0') != std::string_view::npos) refuse("{} is not UTF-8 text", quote(path));
  struct Depth {
    int& depth;
    ~Depth() { --depth; }
  } const depth{++source_depth_};
  for (std::size_t number = 1; !text.empty() && !has_quit_ && !interrupted_; ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trim(text.substr(0, end));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
    try {
      if (!line.empty() && !line.starts_with('#')) dispatch(line);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::limit) throw;
      throw Error(error.code(), fmt::format("{}, line {}: {}", printable(path), number, error.summary()),
                  error.details());
    }
  }
  repeatable_line_.clear();
}

}  // namespace shapevm::cli
