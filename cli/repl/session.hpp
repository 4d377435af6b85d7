// The REPL's command interpreter: a line of text in, text out. It knows nothing of terminals.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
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
    /// The debugger's, if it has one.
    std::optional<Program> program;
    /// Without it, every command that reads or writes a file is refused.
    bool may_use_files = true;
    std::string path;  ///< Of the program.
    Debugger::Mode mode = Debugger::Mode::source;
    std::function<Program(const std::string& path)> load;
  };

  Session(Debugger& debugger, Options options, Writer writer);

  /// Says where the run stands, after `words` or the usual ones.
  void greet(std::string_view words = {});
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
  bool is_operand(std::string_view word, std::string_view rest) const;
  std::vector<std::string> functions() const;
  void info(std::string_view line);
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
  void resume_back(std::string_view rest);
  void until(std::string_view rest);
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
  bool says_finished();
  std::string code_text(const Location& location) const;
  std::string place_text(const Location& location) const;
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
  void display(std::string_view rest);
  void undisplay(std::string_view rest);
  void show_display(std::int64_t number, std::string_view text);
  void show_displays();
  /// The registers of the selected frame, the constants, and the frame's dimensions.
  std::vector<std::string> names() const;
  bool is_name(std::string_view text) const;
  /// Whether it is a name, with subscripts or without.
  bool is_part_of_name(std::string_view text) const;
  std::optional<Tensor> outside_value(std::string_view text, const std::string& name);
  void show(std::string_view name, const std::string& value_text, std::string_view indent = {});
  void require_files() const;

  // programs.cpp
  void restart(std::string_view rest);
  void run(std::string_view rest);
  void load(std::string_view rest);
  void reload(std::string_view rest);
  void source(std::string_view rest);
  void start_over(std::string_view assignments);
  /// `is_same` keeps the inputs, breakpoints and displays.
  void open(const std::string& path, std::string_view assignments, bool is_same);
  std::vector<NamedTensor> inputs_in(const Program& program, std::string_view text) const;
  void report_lost_edits(bool with_constants);
  /// Whether the text mentions a register of the program that the selected frame does not hold.
  bool may_be_in_other_function(std::string_view text) const;

  Debugger& debugger_;
  Options options_;
  Writer write_;
  std::size_t frame_ = 0;  ///< 0 is the innermost.
  std::string repeatable_line_;
  std::map<std::int64_t, std::string> displays_;
  std::int64_t last_display_ = 0;
  /// All but the entry function's inputs, which a new run keeps.
  std::set<std::string> set_by_hand_;
  int source_depth_ = 0;
  std::atomic<bool> interrupted_{false};
  std::atomic<bool> is_replacing_{false};  ///< The debugger, which must then not be interrupted.
  bool has_quit_ = false;
};

/// Whether the text starts like `operator(...)`, or is a JSON object.
bool is_call(std::string_view text);

/// Such as "breakpoint 1: concat if n > 2".
std::string breakpoint_text(const Breakpoint& breakpoint);

}  // namespace shapevm::cli
