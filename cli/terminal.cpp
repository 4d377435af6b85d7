// `shapevm repl`: feeds a Session from a pipe, or from a terminal with editing, history, completion and colour.
#include <histedit.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cstdio>
#include <cstdlib>

#include "cli/commands.hpp"
#include "cli/inputs/tensor_files.hpp"
#include "cli/inputs/values.hpp"
#include "cli/repl/session.hpp"
#include "cli/words.hpp"
#include "shapevm/compare.hpp"

namespace shapevm::cli {
namespace {

constexpr int history_lines = 1000;
constexpr std::size_t most_completions_shown = 60;

std::atomic<Session*> interruptible{nullptr};
std::atomic<bool> was_interrupted{false};

/// While it lives, Ctrl-C interrupts the session's command.
class InterruptScope {
 public:
  explicit InterruptScope(Session& session) {
    interruptible = &session;
    struct sigaction action = {};
    action.sa_handler = [](int) {
      was_interrupted = true;
      interruptible.load()->interrupt();
    };
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, &previous_);
  }
  ~InterruptScope() { sigaction(SIGINT, &previous_, nullptr); }

 private:
  struct sigaction previous_;
};

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void write_styled(Style style, std::string_view text) {
  static constexpr std::string_view colours[] = {"", "36", "1;32", "33", "2", "31"};
  static const bool wants_colour = environment("NO_COLOR").empty() && environment("TERM") != "dumb";
  std::FILE* stream = style == Style::error ? stderr : stdout;
  if (stream == stderr) std::fflush(stdout);
  const bool coloured = style != Style::plain && wants_colour && isatty(fileno(stream));
  const bool ends_line = text.ends_with('\n');
  const std::string out = coloured ? fmt::format("\33[{}m{}\33[0m{}", colours[static_cast<int>(style)],
                                                 text.substr(0, text.size() - ends_line), ends_line ? "\n" : "")
                                   : std::string(text);
  std::fwrite(out.data(), 1, out.size(), stream);
}

class LineEditor {
 public:
  explicit LineEditor(const Session& session) : session_(session) {
    // libedit drops what the locale cannot decode, and names are UTF-8 in any locale.
    std::setlocale(LC_CTYPE, "C.UTF-8");
    editor_ = el_init("shapevm", stdin, stdout, stderr);
    history_ = history_init();
    if (editor_ == nullptr || history_ == nullptr) throw std::bad_alloc();
    HistEvent event;
    history(history_, &event, H_SETSIZE, history_lines);
    history(history_, &event, H_SETUNIQUE, 1);
    if (!environment("HOME").empty()) history_file_ = fmt::format("{}/.shapevm_history", environment("HOME"));
    history(history_, &event, H_LOAD, history_file_.c_str());
    el_set(editor_, EL_CLIENTDATA, this);
    el_set(editor_, EL_EDITOR, "emacs");
    el_set(editor_, EL_SIGNAL, 1);
    el_set(editor_, EL_HIST, history, history_);
    el_set(
        editor_, EL_PROMPT, +[](EditLine*) { return "(shapevm) "; });
    el_set(editor_, EL_ADDFN, "complete", "Complete a command or a name", &LineEditor::on_tab);
    el_set(editor_, EL_BIND, "^I", "complete", nullptr);
    el_set(editor_, EL_BIND, "^R", "em-inc-search-prev", nullptr);
    el_set(editor_, EL_BIND, "^W", "ed-delete-prev-word", nullptr);
    el_set(editor_, EL_BIND, "\33[3~", "ed-delete-next-char", nullptr);
    el_source(editor_, nullptr);
  }
  LineEditor(const LineEditor&) = delete;
  ~LineEditor() {
    el_end(editor_);
    history_end(history_);
  }

  /// Nothing at the end of input. Ctrl-C drops the line that is being typed.
  std::optional<std::string> read() {
    for (;;) {
      // libedit reports Ctrl-C during a history search as the end of input.
      was_interrupted = false;
      int count = 0;
      const char* text = el_gets(editor_, &count);
      if (text != nullptr) return remember(std::string(trim(text)));
      std::puts("");
      if (!was_interrupted) return std::nullopt;
    }
  }

 private:
  std::string remember(std::string line) {
    if (line.empty()) return line;
    HistEvent event;
    history(history_, &event, H_ENTER, line.c_str());
    history(history_, &event, H_SAVE, history_file_.c_str());
    return line;
  }

  static unsigned char on_tab(EditLine* editor, int) noexcept {
    LineEditor* self = nullptr;
    el_get(editor, EL_CLIENTDATA, &self);
    try {
      return self->complete();
    } catch (const std::exception&) {
      return CC_ERROR;
    }
  }

  unsigned char complete() {
    const LineInfo* line = el_line(editor_);
    const std::string typed(line->buffer, line->cursor);
    const std::size_t start = typed.find_last_of(" ([,=\"+-*<>~&|@") + 1;
    const std::vector<std::string> words = session_.completions(typed.substr(0, start), typed.substr(start));
    if (words.empty()) return CC_ERROR;

    // The words are sorted, so the first and the last have the least in common.
    const std::string& first = words.front();
    auto shared = static_cast<std::size_t>(std::ranges::mismatch(first, words.back()).in1 - first.begin());
    while (shared > 0 && (first[shared] & 0xC0) == 0x80) --shared;  // Not inside a UTF-8 character.
    const std::size_t have = typed.size() - start;
    if (shared > have) el_insertstr(editor_, first.substr(have, shared - have).c_str());
    if (shared > have || words.size() == 1) {
      if (words.size() == 1 && start == 0 && Session::is_command(first)) el_insertstr(editor_, " ");
      return CC_REFRESH;
    }
    const std::span shown = std::span(words).first(std::min(words.size(), most_completions_shown));
    const std::string more =
        shown.size() < words.size() ? fmt::format("  and {} more", words.size() - shown.size()) : "";
    fmt::print("\n{}{}\n", join(shown, "  "), more);
    return CC_REDISPLAY;
  }

  const Session& session_;
  EditLine* editor_ = nullptr;
  History* history_ = nullptr;
  std::string history_file_;
};

void read_terminal(Session& session) {
  LineEditor editor(session);
  while (const auto line = editor.read()) {
    if (!session.execute(line->empty() ? session.repeatable_line() : *line)) return;
  }
}

void read_pipe(Session& session) {
  std::string line;
  for (int c = 0; c != EOF; line.clear()) {
    // Whoever writes the commands may be waiting for the last answer.
    std::fflush(stdout);
    while ((c = std::getchar()) != EOF && c != '\n') line += static_cast<char>(c);
    if (!session.execute(line)) return;
  }
}

/// The debugger compiles the program for itself, so loading need not optimize it.
LoadOptions for_stepping(const Arguments& arguments) {
  return load_options(arguments).optimize(arguments.lowered && arguments.optimization > 0).keep_listings(true);
}

Debugger::Mode mode_of(const Arguments& arguments) {
  return arguments.lowered ? Debugger::Mode::lowered : Debugger::Mode::source;
}

void converse(Debugger& debugger, const Arguments& arguments, const std::optional<Program>& program,
              std::string_view greeting = {}) {
  if (arguments.history_limit) debugger.set_history_limit(*arguments.history_limit);
  const auto load = [&arguments](const std::string& path) { return load_program(path, for_stepping(arguments)); };
  Session session(debugger, {.program = program, .path = arguments.program, .mode = mode_of(arguments), .load = load},
                  write_styled);
  const InterruptScope interrupts(session);
  session.greet(greeting);
  isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) ? read_terminal(session) : read_pipe(session);
}

}  // namespace

void repl(const Arguments& arguments) {
  if (arguments.program.empty()) {
    Debugger debugger(for_stepping(arguments));
    const auto any_dtype = [](std::string_view) { return std::nullopt; };
    const auto own_name = [](const std::string& stem, const std::string& inside) {
      return inside.empty() ? stem : inside;
    };
    if (!arguments.inputs_file.empty()) {
      for (const auto& [name, value] : read_tensors(arguments.inputs_file, any_dtype, own_name))
        debugger.set(name, value);
    }
    return converse(debugger, arguments, std::nullopt);
  }
  const Program program = load_program(arguments.program, for_stepping(arguments));
  std::vector<NamedTensor> inputs = read_inputs(program, arguments.inputs_file, arguments.assignments);
  fill_inputs(program, inputs, arguments);
  Debugger debugger(program, inputs, mode_of(arguments));
  converse(debugger, arguments, program);
}

void repl_at(const Arguments& arguments, const Program& program, std::span<const NamedTensor> inputs,
             std::int64_t position, const Tensor& expected) {
  Debugger debugger(program, inputs);
  if (debugger.current() && debugger.current()->location.position < position) debugger.until(std::to_string(position));
  const std::vector<std::string> registers = register_names(program);
  const std::vector<std::string> constants = debugger.constants();
  std::string name = "expected";
  while (std::ranges::count(registers, name) + std::ranges::count(constants, name) > 0) name += '_';
  if (expected) debugger.set(name, expected);
  converse(
      debugger, arguments, program,
      fmt::format("\nStopped before it.{}", expected ? fmt::format(" What was expected is in {}.", quote(name)) : ""));
}

}  // namespace shapevm::cli
