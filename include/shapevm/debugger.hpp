// Stepping through a run, forwards and backwards.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/error.hpp"
#include "shapevm/named_tensor.hpp"
#include "shapevm/program.hpp"

namespace shapevm {

/// What one step runs: an instruction or, in lowered mode, a region.
struct StepInfo {
  Location location;              ///< Of its first instruction.
  std::int64_t count = 1;         ///< The instructions that it stands for.
  std::string op;                 ///< Of its first instruction.
  std::vector<std::string> args;  ///< The registers and named constants that it reads.
  std::vector<std::string> outs;  ///< The registers that it sets.
};

/// Why the debugger gave control back.
struct Stop {
  enum class Reason : std::uint8_t {
    step = 0,         ///< It did what was asked.
    breakpoint = 1,   ///< Before the instruction.
    watch = 2,        ///< After the instruction that changed `reg`.
    nan = 3,          ///< After the instruction that put a NaN in `reg`.
    inf = 4,          ///< The same for an infinity.
    error = 5,        ///< Before the failing instruction, with the state intact.
    finished = 6,     ///< The outputs are ready.
    interrupted = 7,  ///< By `interrupt`, the poll or the instruction callback.
    no_history = 8,   ///< `back` did nothing: this is the start, or older steps were forgotten.
  };

  Reason reason = Reason::step;
  int breakpoint = 0;  ///< Its id, if one caused the stop.
  std::string reg;
  std::optional<Error> error;    ///< Of the program, or of the condition of `breakpoint`.
  std::optional<StepInfo> last;  ///< The last step that ran, if this command ran any.
};

struct Breakpoint {
  int id = 0;
  bool is_watch = false;
  std::string where;
  std::string condition;
  std::uint64_t hits = 0;
};

struct DimensionValue {
  std::string name;
  std::int64_t value = 0;
};

struct SourceLine {
  Location location;
  bool is_label = false;
  bool is_current = false;  ///< Part of the next step.
  bool has_breakpoint = false;
};

/// One run under the host's control. For one thread at a time, apart from `interrupt`.
/// A call that throws has changed nothing. A failure of the program itself is not thrown: it is a Stop.
class SHAPEVM_API Debugger {
 public:
  enum class Mode : std::uint8_t {
    source = 0,   ///< Steps the program as written, however it was loaded.
    lowered = 1,  ///< Steps regions. Fused intermediates are never stored.
  };
  /// The part of the current operator that runs next.
  enum class Phase : std::uint8_t { shape = 0, allocation = 1, kernel = 2 };

  /// Stops before the first instruction. The inputs are copied. Throws if they are not as declared.
  Debugger(const Program& program, std::span<const NamedTensor> inputs, Mode mode = Mode::source);
  /// With no program, for `set` and `evaluate` alone.
  explicit Debugger(const LoadOptions& options = {});
  Debugger(Debugger&& other) noexcept;
  Debugger& operator=(Debugger&& other) noexcept;
  ~Debugger();

  /// Enters a call.
  Stop step();
  /// Runs one phase of an operator, or the whole of any other instruction.
  Stop step_phase();
  /// Runs a call to its end.
  Stop next();
  /// Runs until the current function has returned.
  Stop finish();
  /// Runs until something stops it.
  Stop resume();
  /// Undoes one step, and any change made to the program's registers since it.
  Stop back();
  /// Undoes steps until it stands where a breakpoint or a watch would have stopped a run.
  Stop resume_back();
  /// As `resume` with one more breakpoint. An empty `where` is any later position of this function, or its return.
  Stop until(std::string_view where, std::string_view condition = {});
  /// Moves nothing. Gives the stop for a breakpoint at the next step, which the other commands pass, or else a `step`.
  Stop check_breakpoints();
  /// Keeps the breakpoints, and what was set in the entry function's inputs and in constants.
  Stop restart();
  /// The same with other values for some inputs.
  Stop restart(std::span<const NamedTensor> inputs);
  /// Those that `restart` would use, without the defaults.
  std::vector<NamedTensor> inputs() const;
  /// Takes the breakpoints, settings and added registers of `earlier`. Gives the breakpoints that have no place here.
  std::vector<Breakpoint> inherit(const Debugger& earlier);
  /// Stops the command in progress. Safe on any thread and in a signal handler.
  void interrupt() noexcept;

  /// `where` is "nan", "inf", a position ("4" or "main:4"), a label, an instruction's name, a function, an operator, a
  /// register that the instruction sets, or a glob. `condition` is an expression, such as "seq > 64 and x.max() > 1",
  /// and is false where it reads a name that has no value. Returns an id.
  int add_breakpoint(std::string_view where, std::string_view condition = {});
  /// Stops after an instruction changes a register of this name. Returns an id.
  int add_watch(std::string_view reg);
  void remove_breakpoint(int id);
  std::vector<Breakpoint> breakpoints() const;

  /// Called after each step, and may read the debugger. Returning true stops. An exception passes through.
  void on_instruction(std::function<bool(const StepInfo&)> callback);
  /// As for VM::set_interrupt_poll.
  void set_interrupt_poll(std::function<bool()> poll);
  /// The bytes kept for `back`, 256 MiB by default. Past it the oldest steps are forgotten.
  void set_history_limit(std::size_t bytes);
  std::size_t history_limit() const noexcept;
  /// How many steps `back` can undo.
  std::size_t history_size() const noexcept;

  bool is_finished() const noexcept;
  /// Throws unless the run has finished.
  std::vector<NamedTensor> outputs() const;
  /// The next step. Nothing once the run has finished.
  std::optional<StepInfo> current() const;
  Phase phase() const noexcept;
  /// After the shape phase, the results that the current step will have.
  std::vector<ValueInfo> pending_results() const;
  /// The current instruction, then its callers.
  std::vector<Location> backtrace() const;
  /// The code of a function, by default the current one.
  std::vector<SourceLine> listing(std::string_view function = {}) const;
  /// The shape function and kernels of the next step.
  std::string assembly();

  /// The registers that hold a value, with their present shapes. `frame` 1 is the caller's. Those of the entry function
  /// stay once it has finished.
  std::vector<ValueInfo> registers(std::size_t frame = 0) const;
  std::vector<std::string> constants() const;
  /// A copy of a register or a constant.
  Tensor get(std::string_view name, std::size_t frame = 0) const;
  /// A register or a constant of the program keeps its dtype, and may change its shape. Any other name makes a new
  /// register. Setting a constant compiles the program again, is not undone by `back`, and in lowered mode restarts.
  void set(std::string_view name, const Tensor& value);
  void set(std::string_view name, const Tensor& value, std::size_t frame);
  /// The sizes that the function's inputs gave to its symbols.
  std::vector<DimensionValue> dimensions() const;
  std::vector<DimensionValue> dimensions(std::size_t frame) const;
  /// Evaluates expressions as NumPy writes them, such as "softmax(x[0] * 2, axis=0)", an assignment, or an instruction
  /// in JSON. Gives what it set or else the results, which later expressions can read as `_`.
  std::vector<NamedTensor> evaluate(std::string_view text);
  std::vector<NamedTensor> evaluate(std::string_view text, std::size_t frame);
  /// The same with no assignment, and with `_` left as it is.
  std::vector<NamedTensor> inspect(std::string_view text, std::size_t frame = 0) const;

  /// A long name, cut to the parts that make it unique in the program. Every method takes either form.
  std::string short_name(std::string_view name) const;
  std::string full_name(std::string_view name) const;
  /// With short names in its text.
  Location shortened(const Location& location) const;

 private:
  struct SHAPEVM_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace shapevm
