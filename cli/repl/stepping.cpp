// The commands that move through a run, choose where it stops, and show where it stands.
#include <algorithm>

#include "cli/repl/session.hpp"
#include "cli/tensor_text.hpp"
#include "cli/words.hpp"

namespace shapevm::cli {
namespace {

using Reason = Stop::Reason;

constexpr std::int64_t lines_around = 5;
constexpr std::size_t most_results_shown = 8;
constexpr std::size_t most_frames_shown = 40;

/// Takes `WHERE if CONDITION` apart. Either may be empty.
std::pair<std::string, std::string_view> place_and_condition(std::string_view text) {
  const std::vector<std::string_view> words = words_of(text);
  const auto keyword = std::ranges::find(words, "if");
  if (keyword == words.end()) return {unquoted(text), {}};
  const auto start = static_cast<std::size_t>(keyword->data() - text.data());
  const std::string_view condition = trim(text.substr(start + keyword->size()));
  if (condition.empty()) refuse("'if' needs a condition, such as seq > 64");
  return {start == 0 ? "*" : unquoted(trim(text.substr(0, start))), condition};
}

}  // namespace

std::string Session::code_text(const Location& location) const {
  const Location brief = debugger_.shortened(location);
  return printable(brief.name.empty() ? brief.text : brief.text + "  (" + brief.name + ")");
}

std::string Session::place_text(const Location& location) const {
  return fmt::format("{}:{}  {}", printable(location.function), location.position, code_text(location));
}

std::string breakpoint_text(const Breakpoint& breakpoint) {
  return fmt::format("{} {}: {}{}{}", breakpoint.is_watch ? "watch" : "breakpoint", breakpoint.id,
                     printable(breakpoint.where), breakpoint.condition.empty() ? "" : " if ",
                     printable(breakpoint.condition));
}

void Session::step(std::string_view rest) {
  if (rest.starts_with("phase")) return phase(trim(rest.substr(std::size("phase") - 1)));
  advance(&Debugger::step, count_of(rest));
}

void Session::phase(std::string_view rest) { advance(&Debugger::step_phase, count_of(rest)); }
void Session::next(std::string_view rest) { advance(&Debugger::next, count_of(rest)); }

void Session::finish(std::string_view rest) {
  expect_nothing(rest);
  advance(&Debugger::finish, 1);
}

void Session::resume(std::string_view rest) {
  expect_nothing(rest);
  advance(&Debugger::resume, 1);
}

void Session::back(std::string_view rest) {
  std::int64_t left = count_of(rest);
  frame_ = 0;
  while (left > 0 && !interrupted_ && debugger_.back().reason != Reason::no_history) --left;
  show_stop({left > 0 && !interrupted_ ? Reason::no_history : Reason::step});
}

void Session::resume_back(std::string_view rest) {
  expect_nothing(rest);
  frame_ = 0;
  show_stop(debugger_.resume_back());
}

void Session::until(std::string_view rest) {
  if (says_finished()) return;
  auto [where, condition] = place_and_condition(rest);
  // `until i == 3` is `until * if i == 3`.
  if (condition.empty() && std::ranges::any_of(std::string_view("<>=("), [&](char sign) {
        return find_outside(rest, sign) != std::string_view::npos;
      })) {
    where = "*";
    condition = rest;
  }
  const Stop stop = debugger_.until(where, condition);
  frame_ = 0;
  show_stop(stop);
}

bool Session::says_finished() {
  if (debugger_.is_finished()) say("the run has finished: try 'back' or 'restart'", Style::notice);
  return debugger_.is_finished();
}

void Session::advance(Stop (Debugger::*move)(), std::int64_t count) {
  if (says_finished()) return;
  frame_ = 0;
  Stop stop = (debugger_.*move)();
  while (--count > 0 && stop.reason == Reason::step) {
    if (interrupted_) {
      stop.reason = Reason::interrupted;
    } else {
      stop = (debugger_.*move)();
    }
  }
  show_stop(stop);
}

void Session::show_stop(const Stop& stop) {
  if (stop.error && stop.reason != Reason::error) say(fmt::format("error: {}", stop.error->what()), Style::error);
  switch (stop.reason) {
    case Reason::step:
      if (stop.last && debugger_.phase() == Debugger::Phase::shape) show_results(*stop.last);
      break;
    case Reason::breakpoint:
      say(fmt::format("breakpoint {}", stop.breakpoint), Style::notice);
      break;
    case Reason::watch:
    case Reason::nan:
    case Reason::inf: {
      const std::string name = printable(debugger_.short_name(stop.reg));
      std::string news = fmt::format("watch {}: {} changed", stop.breakpoint, name);
      if (stop.reason != Reason::watch) {
        const bool is_nan = stop.reason == Reason::nan;
        news = fmt::format("{}{} holds {}", stop.breakpoint == 0 ? "" : fmt::format("breakpoint {}: ", stop.breakpoint),
                           name, is_nan ? "a NaN" : "an infinity");
        const auto position = find_special(debugger_.get(stop.reg), is_nan ? Special::nan : Special::infinity);
        if (position) news += " at " + *position;
      }
      say(news, Style::notice);
      if (!stop.last) break;
      say("   after " + place_text(stop.last->location));
      show_results(*stop.last);
      break;
    }
    case Reason::error:
      say(fmt::format("error: {}", stop.error->what()), Style::error);
      say("stopped before the failing instruction: 'print' shows its operands, and 'set' mends one", Style::faint);
      break;
    case Reason::interrupted:
      say("interrupted", Style::notice);
      break;
    case Reason::no_history:
      say(fmt::format("no earlier step is kept: this is the start, or the history's limit of {}",
                      bytes_text(debugger_.history_limit())),
          Style::notice);
      break;
    case Reason::finished:
      break;
  }
  show_position();
}

std::size_t Session::skip_early_results(std::size_t count) {
  if (count <= most_results_shown) return 0;
  say(fmt::format("   ... {} before these", count - most_results_shown), Style::faint);
  return count - most_results_shown;
}

void Session::show_results(const StepInfo& step) {
  // After a call has been entered, the registers at hand are the callee's.
  const std::vector<Location> stack = debugger_.backtrace();
  if (stack.empty() || stack.front().function != step.location.function) return;
  const std::vector<ValueInfo> held = debugger_.registers();
  std::vector<std::string> names = step.outs;
  std::erase_if(names, [&](const std::string& name) { return std::ranges::count(held, name, &ValueInfo::name) == 0; });
  for (std::size_t i = skip_early_results(names.size()); i < names.size(); ++i) {
    show(debugger_.short_name(names[i]), brief_text(debugger_.get(names[i])), "   ");
  }
}

void Session::show_position() {
  const std::optional<StepInfo> current = debugger_.current();
  if (!current) {
    say("finished", Style::notice);
    for (const auto& [name, value] : debugger_.outputs()) show(name, brief_text(value), "   ");
    return show_displays();
  }
  std::string line = "=> " + place_text(current->location);
  if (current->count > 1) line += fmt::format("  [a region of {} instructions]", current->count);
  if (const Debugger::Phase phase = debugger_.phase(); phase != Debugger::Phase::shape) {
    const bool is_allocated = phase == Debugger::Phase::kernel;
    const std::vector<ValueInfo> results = debugger_.pending_results();
    for (const ValueInfo& result : std::span(results).subspan(skip_early_results(results.size()))) {
      say(printable(fmt::format("   {} {} {}", debugger_.short_name(result.name),
                                is_allocated ? "is allocated as" : "will be", result.type_text())));
    }
    line += is_allocated ? "  [next: kernel]" : "  [next: allocation]";
  }
  say(line, Style::current);
  show_displays();
}

void Session::set_breakpoint(std::string_view rest) {
  if (rest.empty()) {
    const std::vector<Breakpoint> all = debugger_.breakpoints();
    if (all.empty()) say("no breakpoints");
    for (const Breakpoint& each : all) say(fmt::format("{}  ({})", breakpoint_text(each), counted(each.hits, "hit")));
    return;
  }
  const auto [where, condition] = place_and_condition(rest);
  const int id = debugger_.add_breakpoint(where, condition);
  say(breakpoint_text({.id = id, .where = where, .condition = std::string(condition)}));
}

void Session::watch(std::string_view rest) {
  if (rest.empty()) refuse("'watch' needs a register's name");
  const std::string name = unquoted(rest);
  say(breakpoint_text({.id = debugger_.add_watch(name), .is_watch = true, .where = name}));
}

void Session::remove(std::string_view rest) {
  std::vector<Breakpoint> doomed = debugger_.breakpoints();
  std::vector<std::int64_t> ids;
  for (std::string_view word : words_of(rest)) {
    ids.push_back(parse_integer(word).value_or(0));
    if (std::ranges::count(doomed, ids.back(), &Breakpoint::id) == 0) refuse("there is no breakpoint {}", quote(word));
  }
  for (const Breakpoint& breakpoint : doomed) {
    if (!ids.empty() && std::ranges::count(ids, breakpoint.id) == 0) continue;
    debugger_.remove_breakpoint(breakpoint.id);
    say("deleted " + breakpoint_text(breakpoint));
  }
}

void Session::list(std::string_view rest) {
  const std::vector<Location> stack = debugger_.backtrace();
  std::string function = frame_ < stack.size() ? stack[frame_].function : "";
  std::int64_t first = 0;
  std::int64_t last = INT64_MAX;
  const auto position_of = [](std::string_view text) {
    const auto position = parse_integer(text);
    if (!position || *position < 0 || *position > INT32_MAX) refuse("{} is not a position or a function", quote(text));
    return *position;
  };
  const auto centre_on = [&](std::int64_t position) {
    first = std::max<std::int64_t>(position - lines_around, 0);
    last = first + 2 * lines_around;
  };
  if (std::ranges::count(functions(), unquoted(rest)) > 0) {
    function = unquoted(rest);
  } else if (rest.empty()) {
    centre_on(frame_ < stack.size() ? stack[frame_].position : std::ssize(debugger_.listing()) - lines_around - 1);
  } else {
    if (const std::size_t colon = rest.rfind(':'); colon != std::string_view::npos) {
      function = unquoted(rest.substr(0, colon));
      rest = trim(rest.substr(colon + 1));
    }
    if (const auto ends = split(rest, ','); ends.size() == 2) {
      first = position_of(ends[0]);
      last = position_of(ends[1]);
    } else {
      centre_on(position_of(rest));
    }
  }
  const std::vector<SourceLine> lines = debugger_.listing(function);
  if (first > std::ssize(lines)) refuse("the function has only {}", counted(lines.size(), "instruction"));
  for (const SourceLine& line : lines) {
    if (line.location.position < first || line.location.position > last) continue;
    say(fmt::format("{}{}{:4}  {}{}", line.is_current ? "=>" : "  ", line.has_breakpoint ? "*" : " ",
                    line.location.position, line.is_label ? "" : "  ", code_text(line.location)),
        line.is_current ? Style::current : Style::plain);
  }
}

void Session::backtrace(std::string_view rest) {
  expect_nothing(rest);
  const std::vector<Location> stack = debugger_.backtrace();
  if (stack.empty()) say("the run has finished");
  for (std::size_t i = 0; i < stack.size(); ++i) {
    if (i == most_frames_shown && i + 2 < stack.size()) {
      say(fmt::format("... {} more", stack.size() - 1 - i), Style::faint);
      i = stack.size() - 1;
    }
    say(fmt::format("#{}  {}", i, place_text(stack[i])), i == frame_ ? Style::current : Style::plain);
  }
}

void Session::select_frame(std::int64_t index) {
  const std::vector<Location> stack = debugger_.backtrace();
  if (index < 0 || index >= std::ssize(stack)) {
    refuse("there is no such frame: the stack has {}", counted(stack.size(), "frame"));
  }
  frame_ = static_cast<std::size_t>(index);
  say(fmt::format("#{}  {}", frame_, place_text(stack[frame_])), Style::current);
}

void Session::frame(std::string_view rest) {
  select_frame(rest.empty() ? static_cast<std::int64_t>(frame_) : parse_integer(rest).value_or(-1));
}

void Session::up(std::string_view rest) { select_frame(static_cast<std::int64_t>(frame_ + count_of(rest))); }
void Session::down(std::string_view rest) { select_frame(static_cast<std::int64_t>(frame_) - count_of(rest)); }

void Session::assembly(std::string_view rest) {
  expect_nothing(rest);
  std::string text = debugger_.assembly();
  if (text.ends_with('\n')) text.pop_back();
  say(text);
}

}  // namespace shapevm::cli
