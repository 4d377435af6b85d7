#include "cli/repl/session.hpp"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <new>

#include "api/expression/evaluator.hpp"
#include "api/program_state.hpp"
#include "bytecode/short_names.hpp"
#include "cli/tensor_text.hpp"
#include "cli/words.hpp"
#include "shapevm/compare.hpp"
#include "shapevm/library.hpp"

namespace shapevm::cli {
namespace {

constexpr std::string_view info_topics[] = {"breakpoints", "registers", "constants", "functions",
                                            "names",       "displays",  "history"};

/// A folder's ends with a slash.
std::vector<std::string> paths_like(std::string_view prefix) {
  const std::string folder(prefix.substr(0, prefix.rfind('/') + 1));
  std::vector<std::string> paths;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(folder + ".", ignored), end; entry != end; entry.increment(ignored)) {
    paths.push_back(folder + entry->path().filename().string() + (entry->is_directory(ignored) ? "/" : ""));
  }
  return paths;
}

/// Whether the line is `NAME = ...` or `NAME, NAME = ...`, which holds even if a name is a command's too.
bool is_assignment(std::string_view line) {
  std::size_t equals = expression::assignment_sign(line);
  if (equals == std::string_view::npos || equals == 0) return false;
  while (equals > 1 && std::string_view("+-*/%@&|^<>").find(line[equals - 1]) != std::string_view::npos) --equals;
  return std::ranges::all_of(split(line.substr(0, equals), ','),
                             [](std::string_view name) { return words_of(name).size() == 1; });
}

}  // namespace

bool is_call(std::string_view text) {
  if (text.starts_with('{')) return true;
  for (std::string_view form : {"call ", "shape_func ", "kernel "}) {
    if (text.starts_with(form)) return true;
  }
  const auto name_end =
      std::ranges::find_if(text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_' && c != '.'; });
  return name_end != text.begin() && name_end != text.end() && *name_end == '(';
}

Session::Session(Debugger& debugger, Options options, Writer writer)
    : debugger_(debugger), options_(std::move(options)), write_(std::move(writer)) {}

void Session::greet(std::string_view words) {
  if (!options_.program) {
    return say("No program is loaded. Try 'broadcast_shapes([8, 1, 6], [7, 1])', or 'help'.", Style::faint);
  }
  say(words.empty() ? "Stopped before the first instruction. 'help' lists the commands." : words, Style::faint);
  show_position();
}

std::vector<std::string> Session::functions() const {
  return options_.program ? options_.program->functions() : std::vector<std::string>();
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
  if (!is_replacing_) debugger_.interrupt();
}

/// In `n + 1`, a register called `n` is meant, and not the command `next`.
bool Session::is_operand(std::string_view word, std::string_view rest) const {
  const std::size_t sign_length = rest.find_first_not_of("+-*/%@&|^<>=!");
  const bool has_sign = sign_length > 0 && sign_length != std::string_view::npos && rest[sign_length] == ' ';
  return (has_sign || rest.starts_with("and ") || rest.starts_with("or ")) && is_name(word);
}

void Session::dispatch(std::string_view line) {
  if (is_assignment(line)) return set(line);
  const std::string_view word = words_of(line).front();
  const std::string_view rest = trim(line.substr(word.size()));
  const Command* command = find_command(word);
  if (command == nullptr || is_operand(word, rest)) {
    try {
      return print(line);
    } catch (const Error& error) {
      const bool is_word = std::ranges::all_of(word, [](unsigned char c) { return std::isalpha(c) != 0 || c == '-'; });
      if (!is_word || word.starts_with('-') || is_name(word) || is_call(line) || word == "not" ||
          error.summary().starts_with("register "))
        throw;
      std::vector<std::string> known;
      for (const Command& each : commands()) known.emplace_back(each.name);
      const std::string nearest = suggestion(word, known);
      if (nearest.empty() && error.summary().find("did you mean") != std::string::npos) throw;
      refuse("{} is not a command{}", quote(word),
             nearest.empty() ? " or a register ('help' lists the commands)" : nearest);
    }
  }
  if (command->needs_program && !options_.program) refuse("'{}' needs a program: try 'load FILE'", command->name);
  (this->*command->run)(rest);
  if (command->repeats) repeatable_line_ = line;
}

void Session::info(std::string_view line) {
  const std::string_view rest = line.substr(0, line.find(' '));
  const auto asks = [rest](std::string_view topic) { return !rest.empty() && topic.starts_with(rest); };
  if (asks("breakpoints") || asks("watchpoints")) return set_breakpoint({});
  if (asks("registers") || asks("locals")) return registers({});
  if (asks("constants")) {
    for (const std::string& name : debugger_.constants())
      show(debugger_.short_name(name), brief_text(debugger_.get(name)));
  } else if (asks("functions")) {
    for (const std::string& name : functions()) say(printable(name));
  } else if (asks("names")) {
    const std::string_view wanted = trim(line.substr(rest.size()));
    const bytecode::ShortNames all =
        options_.program ? bytecode::ShortNames(options_.program->state().source()) : bytecode::ShortNames();
    if (all.by_short_name().empty()) say("no name is shortened");
    for (const auto& [brief, full] : all.by_short_name()) {
      if (brief.find(wanted) != std::string::npos || full.find(wanted) != std::string::npos)
        show(brief, printable(full));
    }
  } else if (asks("displays")) {
    display({});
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
  // A name wins over the functions that start like it.
  const auto offer_expression = [&] {
    for (const std::string& each : names()) {
      const std::string brief = debugger_.short_name(each);
      offer(brief.starts_with(prefix) ? brief : each);
    }
    if (!found.empty() || prefix.empty()) return;
    offer_operators();
    for (const std::string& each : expression::numpy_function_names()) offer(each);
  };
  const std::vector<std::string_view> words = words_of(before);
  const Command* command = words.empty() || is_assignment(before) ? nullptr : find_command(words.front());
  const std::string_view name = command != nullptr ? command->name : "";

  if (words.empty() || name == "help") {
    for (const Command& each : commands()) offer(each.name);
    // A command wins over the operators that start like it.
    if (name == "help") offer_operators();
    if (found.empty()) offer_expression();
  } else if (name == "info") {
    for (std::string_view topic : info_topics) offer(topic);
  } else if ((name == "break" || name == "until") && words.size() > 1) {
    words.size() == 2 ? offer("if") : offer_expression();
  } else if (name == "load" || name == "source") {
    if (options_.may_use_files) std::ranges::for_each(paths_like(prefix), offer);
  } else if (options_.program && (name == "run" || name == "restart" || name == "reload")) {
    for (const ValueInfo& input : options_.program->inputs()) offer(input.name + "=");
  } else if (name == "break" || name == "until" || name == "list") {
    for (const std::string& function : functions()) offer(function);
    if (name != "list") {
      offer("nan");
      offer("inf");
      offer_operators();
      for (const std::string& function : functions()) {
        for (const SourceLine& line : debugger_.listing(function)) {
          const std::string_view text = line.location.text;
          offer(line.is_label ? text.substr(0, text.rfind(':')) : debugger_.shortened(line.location).name);
        }
      }
      for (const std::string& each : options_.program ? register_names(*options_.program) : std::vector<std::string>())
        offer(debugger_.short_name(each));
    }
  } else {
    offer_expression();
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

}  // namespace shapevm::cli
