// The table of the REPL's commands, and the help that is made from it.
#include <algorithm>

#include "api/expression/evaluator.hpp"
#include "cli/repl/session.hpp"
#include "cli/words.hpp"
#include "compiler/verify/suggestions.hpp"
#include "shapevm/library.hpp"

namespace shapevm::cli {
namespace {

constexpr std::string_view instructions_help = R"(
Any other line is an expression as NumPy writes it, or an assignment. '_' is the last result.
  x = random:3x4
  reduce_max(abs(x - 1))
  y = softmax(x[:, ::2] * 2, axis=0)
  broadcast_shapes(x.shape, [7, 1, 1])
'help COMMAND' has examples, 'help operators' lists the operators, and 'help OPERATOR' shows one.
Tab completes. An empty line repeats a step. Put a name with spaces in double quotes.)";

}  // namespace

std::span<const Session::Command> Session::commands() {
  static constexpr Command table[] = {
      {.name = "step",
       .aliases = "s",
       .run = &Session::step,
       .operands = "[N]",
       .summary = "run one instruction, and enter a call",
       .details = "  step 10\n  step phase    the same as 'phase'",
       .repeats = true},
      {.name = "phase",
       .aliases = "si stepi",
       .run = &Session::phase,
       .operands = "[N]",
       .summary = "run one of an operator's three steps: shape function, allocation, kernel",
       .details = "  phase         runs the shape function, and shows the shapes that it gave\n"
                  "  phase 2       allocates, then runs the kernel",
       .repeats = true},
      {.name = "next",
       .aliases = "n",
       .run = &Session::next,
       .operands = "[N]",
       .summary = "run one instruction, and a call to its end",
       .details = "  next 3",
       .repeats = true},
      {.name = "finish",
       .aliases = "fin",
       .run = &Session::finish,
       .summary = "run until the current function returns",
       .repeats = true},
      {.name = "continue",
       .aliases = "c cont",
       .run = &Session::resume,
       .summary = "run until a breakpoint, an error or the end",
       .details = "Ctrl-C interrupts it. An error stops before the failing instruction: 'set' a register and go on.",
       .repeats = true},
      {.name = "back",
       .aliases = "rs reverse-step",
       .run = &Session::back,
       .operands = "[N]",
       .summary = "undo a step",
       .details = "It also undoes any 'set' since that step. Past the --history-limit, old steps are forgotten.\n"
                  "  back 5\n  info history  how far it can go",
       .repeats = true},
      {.name = "reverse-continue",
       .aliases = "rc",
       .run = &Session::resume_back,
       .summary = "go back to the last breakpoint or watch",
       .repeats = true},
      {.name = "until",
       .aliases = "u",
       .run = &Session::until,
       .operands = "[WHERE] [if CONDITION]",
       .summary = "run to a place, or until a condition holds",
       .details = "  until done    as 'break done' and 'continue', for once\n"
                  "  until i == 3\n"
                  "  until         to a later position of this function, which leaves a loop at its end",
       .repeats = true},
      {.name = "restart",
       .run = &Session::restart,
       .operands = "[NAME=VALUE ...]",
       .summary = "go back to the start",
       .details = "It keeps the breakpoints, and what was set in inputs and constants."},
      {.name = "run",
       .aliases = "r",
       .run = &Session::run,
       .operands = "[NAME=VALUE ...]",
       .summary = "restart and continue",
       .details = "  run k=2 x=random:8x4"},
      {.name = "load",
       .run = &Session::load,
       .operands = "FILE [NAME=VALUE ...]",
       .summary = "open another program",
       .details = "  load model.onnx input_ids=ids.npy",
       .needs_program = false},
      {.name = "reload",
       .run = &Session::reload,
       .operands = "[NAME=VALUE ...]",
       .summary = "read the program again, and keep the inputs and breakpoints"},
      {.name = "source",
       .run = &Session::source,
       .operands = "FILE",
       .summary = "run the commands in a file, up to the first that fails",
       .needs_program = false},
      {.name = "break",
       .aliases = "b br",
       .run = &Session::set_breakpoint,
       .operands = "[WHERE [if CONDITION]]",
       .summary = "stop at a position, label, name or operator, or after a NaN",
       .details = "  break 4                   before instruction 4 of this function\n"
                  "  break main:4\n"
                  "  break top                 at a label, a function, or an instruction of this name\n"
                  "  break matmul if seq > 64  the condition is an expression\n"
                  "  break layer.3/*           at each instruction that the glob matches\n"
                  "  break nan                 after an instruction whose output holds a NaN\n"
                  "  break inf\n"
                  "  break                     lists the breakpoints"},
      {.name = "watch",
       .aliases = "wa",
       .run = &Session::watch,
       .operands = "REGISTER",
       .summary = "stop after a register changes",
       .details = "  watch total"},
      {.name = "delete",
       .aliases = "d",
       .run = &Session::remove,
       .operands = "[ID ...]",
       .summary = "remove breakpoints and watches",
       .details = "  delete 2\n  delete        removes them all"},
      {.name = "print",
       .aliases = "p",
       .run = &Session::print,
       .operands = "[EXPRESSION ...]",
       .summary = "evaluate over registers, constants and dimensions",
       .details = "A large tensor shows its corners, its minimum, maximum and mean, and how many NaNs it holds.\n"
                  "  print scores\n"
                  "  print scores[0, -1, :4, ::2]\n"
                  "  print scores[..., 0] mask seq\n"
                  "  print reduce_max(abs(scores - 1), axis=-1)\n"
                  "  print scores[scores > 0].mean()\n"
                  "  print                     the operands of the next instruction",
       .needs_program = false},
      {.name = "display",
       .run = &Session::display,
       .operands = "[EXPRESSION]",
       .summary = "print an expression at every stop",
       .details = "  display row.shape"},
      {.name = "undisplay", .run = &Session::undisplay, .operands = "[N ...]", .summary = "remove displays"},
      {.name = "set",
       .run = &Session::set,
       .operands = "NAME = VALUE",
       .summary = "change a register or a constant, or make a new register",
       .details = "Its dtype stays, and its shape may change. A new run keeps inputs and constants as they were set.\n"
                  "  set reps = [1, 2]\n"
                  "  set x = fixed.npy\n"
                  "  set x = x[:, :3]\n"
                  "  set x[0, 2] = nan\n"
                  "  set x = float32[2, 3]     zeros\n"
                  "  set x = transpose(x)",
       .needs_program = false},
      {.name = "regs",
       .aliases = "registers",
       .run = &Session::registers,
       .operands = "[TEXT]",
       .summary = "list the registers that hold a value",
       .details = "  regs attn     those whose names contain 'attn'",
       .needs_program = false},
      {.name = "dims",
       .run = &Session::dimensions,
       .summary = "list the sizes that the inputs gave to the dimension names",
       .needs_program = false},
      {.name = "list",
       .aliases = "l",
       .run = &Session::list,
       .operands = "[WHERE]",
       .summary = "show the code",
       .details = "  list          around the next instruction\n  list 40       around position 40\n"
                  "  list 10, 60\n  list body     a whole function\n  list body:3"},
      {.name = "backtrace", .aliases = "bt where", .run = &Session::backtrace, .summary = "show the calls in progress"},
      {.name = "frame",
       .aliases = "f",
       .run = &Session::frame,
       .operands = "[N]",
       .summary = "choose whose registers expressions read and 'set' changes",
       .details = "  frame 1       the caller's"},
      {.name = "up", .run = &Session::up, .operands = "[N]", .summary = "choose the caller's frame"},
      {.name = "down", .run = &Session::down, .operands = "[N]", .summary = "choose the callee's frame"},
      {.name = "asm",
       .aliases = "disas disassemble",
       .run = &Session::assembly,
       .summary = "show the next step's shape function and kernel"},
      {.name = "save",
       .run = &Session::save,
       .operands = "[EXPRESSION ...] FILE",
       .summary = "write tensors to a .npy, .npz or safetensors file",
       .details = "  save scores scores.npy\n"
                  "  save scores[0] mask both.safetensors\n"
                  "  save all.safetensors      every register or, once the run has finished, the outputs",
       .needs_program = false},
      {.name = "info",
       .aliases = "i",
       .run = &Session::info,
       .operands = "TOPIC",
       .summary = "list breakpoints, registers, constants, functions, names, displays or history",
       .details = "  info constants\n  info names query   the full form of the short names that hold 'query'\n  i b",
       .needs_program = false},
      {.name = "help",
       .aliases = "h ?",
       .run = &Session::help,
       .operands = "[COMMAND | OPERATOR]",
       .summary = "explain",
       .details = "  help break\n  help gather",
       .needs_program = false},
      {.name = "quit", .aliases = "q exit", .run = &Session::quit, .summary = "leave", .needs_program = false},
  };
  return table;
}

const Session::Command* Session::find_command(std::string_view word) {
  for (const Command& command : commands()) {
    if (command.name == word || std::ranges::count(words_of(command.aliases), word) > 0) return &command;
  }
  return nullptr;
}

void Session::help(std::string_view rest) {
  const auto usage = [](const Command& command) { return fmt::format("{} {}", command.name, command.operands); };
  if (rest.empty()) {
    for (const Command& command : commands()) {
      const std::string_view alias = command.aliases.substr(0, command.aliases.find(' '));
      write_(Style::name, fmt::format("{:32}{:11}", usage(command), alias));
      say(command.summary);
    }
    return say(instructions_help);
  }
  const std::vector<OperatorInfo> all = operators();
  if (const auto op = std::ranges::find(all, rest, &OperatorInfo::name); op != all.end()) return say(op->signature);
  if (const Command* command = find_command(rest)) {
    say(trim(usage(*command)), Style::name);
    say(fmt::format("{}{}{}", command->summary, command->aliases.empty() ? "" : "; also: ", command->aliases));
    if (!command->details.empty()) say(command->details);
    return;
  }
  std::vector<std::string> topics;
  for (const OperatorInfo& op : all) {
    if (rest == "operators") say(op.signature);
    topics.push_back(op.name);
  }
  if (rest == "operators") return say("NumPy's functions: " + join(expression::numpy_function_names()));
  if (const std::string_view head = expression::numpy_signature(rest); !head.empty()) return say(head);
  for (const Command& command : commands()) topics.emplace_back(command.name);
  refuse("{} is neither a command nor an operator{}", quote(rest), compiler::operator_suggestion(rest, topics));
}

}  // namespace shapevm::cli
