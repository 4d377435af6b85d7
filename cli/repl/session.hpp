// The REPL's command interpreter: a line of text in, text out. It knows nothing of terminals.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/debugger.hpp"

namespace shapevm::cli {

enum class Style : std::uint8_t { plain, name, current, notice, faint, error };

class Session {
 public:
  /// Takes each piece of output in turn. Lines end with '\n'.
  using Writer = std::function<void(Style style, std::string_view text)>;

  struct Options {
    /// Those of the program. Empty if the debugger has none.
    std::vector<std::string> functions;
    /// Without it, `save` and values read from files are refused.
    bool may_use_files = true;
  };

  Session(Debugger& debugger, Options options, Writer writer);

  /// Says what is loaded and where it stands.
  void greet();
  /// Runs one line. A failure is written out, not thrown. Returns false for `quit`.
  bool execute(std::string_view line);
  /// Stops the command in progress. Safe in a signal handler.
  void interrupt() noexcept;
  static bool is_command(std::string_view word) { return find_command(word) != nullptr; }
  /// The last line, if it is one that an empty line should repeat.
  const std::string& repeatable_line() const { return repeatable_line_; }
  /// The sorted words that start with `prefix` and could follow `before`, the line up to that word.
  std::vector<std::string> completions(std::string_view before, std::string_view prefix) const;

 private:
  struct Command {
    std::string_view name;
    std::string_view aliases;  ///< Separated by spaces.
    void (Session::*run)(std::string_view rest);
    std::string_view operands;
    std::string_view summary;
    std::string_view details;
    bool needs_program = true;
    bool repeats = false;
  };

  // commands.cpp
  static std::span<const Command> commands();
  static const Command* find_command(std::string_view word);
  void help(std::string_view rest);

  // session.cpp
  void dispatch(std::string_view line);
  void info(std::string_view rest);
  void quit(std::string_view rest);
  void say(std::string_view line, Style style = Style::plain);
  static void expect_nothing(std::string_view rest);
  static std::int64_t count_of(std::string_view rest);

  // stepping.cpp
  void step(std::string_view rest);
  void phase(std::string_view rest);
  void next(std::string_view rest);
  void finish(std::string_view rest);
  void resume(std::string_view rest);
  void back(std::string_view rest);
  void restart(std::string_view rest);
  void run(std::string_view rest);
  void set_breakpoint(std::string_view rest);
  void watch(std::string_view rest);
  void remove(std::string_view rest);
  void list(std::string_view rest);
  void backtrace(std::string_view rest);
  void frame(std::string_view rest);
  void up(std::string_view rest);
  void down(std::string_view rest);
  void assembly(std::string_view rest);
  void advance(Stop (Debugger::*move)(), std::int64_t count);
  void show_stop(const Stop& stop);
  /// A region may have hundreds. Says how many are left out, and gives that number.
  std::size_t skip_early_results(std::size_t count);
  void show_results(const StepInfo& step);
  void show_position();
  void select_frame(std::int64_t index);

  // registers.cpp
  void print(std::string_view rest);
  void set(std::string_view rest);
  void registers(std::string_view rest);
  void dimensions(std::string_view rest);
  void save(std::string_view rest);
  void evaluate(std::string_view instruction);
  /// The registers of the selected frame, then the constants.
  std::vector<std::string> names() const;
  bool is_name(std::string_view text) const;
  /// Of a name or a dimension, with subscripts or without.
  Tensor value_of(std::string_view expression) const;
  Tensor value_to_set(std::string_view text, std::optional<DType> dtype);
  void show(std::string_view name, const std::string& value_text, std::string_view indent = {});
  void require_files() const;

  Debugger& debugger_;
  Options options_;
  Writer write_;
  std::size_t frame_ = 0;  ///< 0 is the innermost.
  std::string repeatable_line_;
  std::atomic<bool> interrupted_{false};
  bool has_quit_ = false;
};

/// Whether the text has the form `operator(...)`, or is a JSON object.
bool is_instruction(std::string_view text);

}  // namespace shapevm::cli
