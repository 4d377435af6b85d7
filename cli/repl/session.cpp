#include "cli/repl/session.hpp"

#include <algorithm>
#include <cctype>
#include <new>

#include "cli/tensor_text.hpp"
#include "cli/words.hpp"
#include "shapevm/library.hpp"

namespace shapevm::cli {
namespace {

constexpr std::string_view info_topics[] = {"breakpoints", "registers", "constants", "functions", "history"};

/// Whether the line is `NAME = ...` or `NAME, NAME = ...`, which holds even if a name is a command's too.
bool is_assignment(std::string_view line) {
  const std::size_t equals = find_outside(line, '=');
  if (equals == std::string_view::npos || equals == 0) return false;
  return std::ranges::all_of(split(line.substr(0, equals), ','),
                             [](std::string_view name) { return words_of(name).size() == 1; });
}

}  // namespace

bool is_instruction(std::string_view text) {
  if (text.starts_with('{')) return true;
  for (std::string_view form : {"call ", "shape_func ", "kernel "}) {
    if (text.starts_with(form)) return true;
  }
  const auto name_end =
      std::ranges::find_if(text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '.'; });
  return name_end != text.begin() && name_end != text.end() && *name_end == '(' && !text.ends_with(".npy");
}

Session::Session(Debugger& debugger, Options options, Writer writer)
    : debugger_(debugger), options_(std::move(options)), write_(std::move(writer)) {}

void Session::greet() {
  if (options_.functions.empty()) {
    return say("No program is loaded. Try 'broadcast_shapes([8, 1, 6], [7, 1])', or 'help'.", Style::faint);
  }
  say("Stopped before the first instruction. 'help' lists the commands.", Style::faint);
  show_position();
}

bool Session::execute(std::string_view line) {
  line = trim(line);
  if (line.empty() || line.starts_with('#')) return true;
  interrupted_ = false;
  const std::string copy(line);  // `line` may be the repeatable line itself.
  repeatable_line_.clear();
  try {
    dispatch(copy);
  } catch (const Error& error) {
    say(fmt::format("error: {}", error.what()), Style::error);
  } catch (const std::bad_alloc&) {
    say("error: out of memory", Style::error);
  }
  return !has_quit_;
}

void Session::interrupt() noexcept {
  interrupted_ = true;
  debugger_.interrupt();
}

void Session::dispatch(std::string_view line) {
  if (is_assignment(line)) return set(line);
  if (is_instruction(line)) return evaluate(line);
  const std::string_view word = words_of(line).front();
  const Command* command = find_command(word);
  if (command == nullptr) {
    if (is_name(unquoted(line)) || is_name(unquoted(line.substr(0, find_outside(line, '['))))) return print(line);
    std::vector<std::string> known;
    for (const Command& each : commands()) known.emplace_back(each.name);
    const std::string nearest = suggestion(word, known);
    refuse("{} is not a command{}", quote(word), nearest.empty() ? " ('help' lists them)" : nearest);
  }
  if (command->needs_program && options_.functions.empty()) {
    refuse("'{}' needs a program: start with 'shapevm repl PROGRAM'", command->name);
  }
  (this->*command->run)(trim(line.substr(word.size())));
  if (command->repeats) repeatable_line_ = line;
}

void Session::info(std::string_view rest) {
  const auto asks = [rest](std::string_view topic) { return !rest.empty() && topic.starts_with(rest); };
  if (asks("breakpoints") || asks("watchpoints")) return set_breakpoint({});
  if (asks("registers") || asks("locals")) return registers({});
  if (asks("constants")) {
    for (const std::string& name : debugger_.constants()) show(name, brief_text(debugger_.get(name)));
  } else if (asks("functions")) {
    for (const std::string& name : options_.functions) say(printable(name));
  } else if (asks("history")) {
    say(fmt::format("'back' can undo {}, and keeps at most {}", counted(debugger_.history_size(), "step"),
                    bytes_text(debugger_.history_limit())));
  } else {
    refuse("'info' takes one of: {}", join(std::vector<std::string>(std::begin(info_topics), std::end(info_topics))));
  }
}

void Session::quit(std::string_view rest) {
  expect_nothing(rest);
  has_quit_ = true;
}

void Session::say(std::string_view line, Style style) { write_(style, std::string(line) + '\n'); }

void Session::expect_nothing(std::string_view rest) {
  if (!rest.empty()) refuse("this command takes nothing after it, and got {}", quote(rest));
}

std::int64_t Session::count_of(std::string_view rest) {
  const auto count = rest.empty() ? 1 : parse_integer(rest).value_or(0);
  if (count < 1) refuse("{} is not a count", quote(rest));
  return count;
}

std::vector<std::string> Session::completions(std::string_view before, std::string_view prefix) const {
  std::vector<std::string> found;
  const auto offer = [&](std::string_view word) {
    // A name that would put control characters on the terminal is left out.
    if (!word.empty() && word.starts_with(prefix) && printable(word) == word) found.emplace_back(word);
  };
  const auto offer_operators = [&] {
    for (const OperatorInfo& op : operators()) offer(op.name);
  };
  const auto offer_dimensions = [&] {
    for (const DimensionValue& dimension : debugger_.dimensions()) offer(dimension.name);
  };
  const std::vector<std::string_view> words = words_of(before);
  const Command* command = words.empty() || is_assignment(before) ? nullptr : find_command(words.front());
  const std::string_view name = command != nullptr ? command->name : "";

  if (words.empty() || name == "help") {
    for (const Command& each : commands()) offer(each.name);
    // A command wins over the operators that start like it.
    if (found.empty() || name == "help") offer_operators();
  } else if (name == "info") {
    for (std::string_view topic : info_topics) offer(topic);
  } else if (name == "break" && words.size() > 1) {
    words.size() == 2 ? offer("if") : offer_dimensions();
  } else if (name == "break" || name == "list") {
    for (const std::string& function : options_.functions) offer(function);
    if (name == "break") {
      offer("nan");
      offer("inf");
      offer_operators();
      for (const std::string& function : options_.functions) {
        for (const SourceLine& line : debugger_.listing(function)) {
          const std::string_view text = line.location.text;
          offer(line.is_label ? text.substr(0, text.rfind(':')) : line.location.name);
        }
      }
    }
  } else {
    for (const std::string& each : names()) offer(each);
    if (name == "print") offer_dimensions();
    if (trim(before).ends_with('=')) offer_operators();
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace shapevm::cli
