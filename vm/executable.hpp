// A verified program with numbered registers: what the VM runs and the compiler reads.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bytecode/program.hpp"
#include "ops/definition/operator.hpp"
#include "vm/region.hpp"

namespace shapevm::vm {

enum class Opcode : std::uint8_t {
  // These run as part of a region.
  enter,       // check args against the inputs and requirements of source function `target`
  apply,       // outs = op(args)
  measure,     // outs[0] = op.measure(args); it is the last argument of the instruction that follows
  shape_func,  // outs = the shapes of op(args)
  alloc,       // outs[0] = zeros of shape args[0] and dtype `dtype`
  kernel,      // outs = op(args), which must have the shapes and dtypes that outs have now

  // The VM runs these itself. An optimized region may take in moves, and end with a jump or branch.
  move,    // outs[0] = args[0]
  jump,    // pc = target
  branch,  // pc = args[0] ? target : otherwise, for a bool of one element
  direct,  // outs[0] = op.direct(args)
  call,    // outs = functions[target](args)
  ret,     // return args
};

constexpr bool starts_region(Opcode opcode) { return opcode <= Opcode::kernel; }

/// Literals have become constants.
struct Operand {
  enum class Kind : std::uint8_t { omitted, reg, constant };
  Kind kind = Kind::omitted;
  std::uint32_t index = 0;
};

/// An instruction of the program as written.
struct Origin {
  static constexpr std::uint32_t not_inlined = UINT32_MAX;

  std::uint32_t function = 0;
  /// The index in that function's code. 0 for `enter`, and the code's length for the `ret` at its end.
  std::uint32_t position = 0;
  /// For inlined code, the call that it replaces, in Executable::inlined_calls.
  std::uint32_t caller = not_inlined;
};

struct Instruction {
  Opcode opcode = Opcode::ret;
  const ops::Operator* op = nullptr;
  Attributes attrs;           ///< Complete.
  std::vector<Operand> args;  ///< For an operator, one per OperandSpec at least.
  std::vector<std::uint32_t> outs;
  std::vector<ops::RegisterType> out_types;
  std::uint32_t target = 0;
  std::uint32_t otherwise = 0;
  DType dtype = DType::float32;
  /// Registers among args and outs whose values are never read after this instruction. Empty when debugging.
  std::vector<std::uint32_t> releases;
  bool is_jump_target = false;
  bool is_in_loop = false;  ///< Set along with `releases`.
  Origin origin;
};

struct Function {
  /// The inputs come first. Registers that the compiler added have names too.
  std::vector<std::string> register_names;
  /// Starts with `enter`, and no path runs off its end.
  std::vector<Instruction> code;
  /// Per instruction, the first variant of the region that starts there, or null.
  std::unique_ptr<std::atomic<const Region*>[]> sites;
};

struct Executable {
  bytecode::Program source;
  std::vector<Function> functions;  ///< In the order of `source.functions`.
  /// Those of `source` in their order, then the literals.
  std::vector<Tensor> constants;
  std::vector<Origin> inlined_calls;
  /// No debugger looks at registers, so a region may write over a value at its last use.
  bool has_releases = false;
  /// Keeps the host's operators alive.
  std::vector<std::shared_ptr<const ops::Operator>> custom_operators;
};

/// An instruction of the executable.
struct Site {
  std::uint32_t function = 0;
  std::uint32_t pc = 0;
};

/// The place in the program as written, then the calls that it was inlined through.
std::vector<Location> locations_of(const Executable& executable, Site site);

/// What the compiler may look at when a run needs it.
struct RunState {
  /// The entry function first and the current instruction last.
  std::span<const Site> stack;
  /// Of the current function.
  std::span<const Tensor> registers;
  /// What the run was started with.
  std::span<const Tensor> entry_inputs;
};

/// Compiles regions while a program runs. Thread-safe.
class SiteCompiler {
 public:
  struct Compiled {
    /// Null if the instruction needs the elements of a roomy tensor: ask again once the registers are dense.
    const Region* region = nullptr;
    /// Set if the site's cache is full, and the region is the caller's to keep.
    std::unique_ptr<const Region> owned;
    std::size_t compilations = 0;
  };

  /// Called when no variant at the current instruction applies. Gives one that does, or throws the explained Error.
  virtual Compiled compile(const RunState& state) = 0;
  /// The explained Error for a fault in `step`, of the region at the current instruction.
  virtual Error explain(const RunState& state, const Step& step, const ops::Fault& fault) = 0;

 protected:
  ~SiteCompiler() = default;
};

}  // namespace shapevm::vm
