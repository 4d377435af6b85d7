// The table of the REPL's commands, and the help that is made from it.
#include <algorithm>

#include "cli/repl/session.hpp"
#include "cli/words.hpp"
#include "shapevm/library.hpp"

namespace shapevm::cli {
namespace {

constexpr std::string_view instructions_help = R"(
An instruction typed at the prompt runs against the current registers:
  x = float32[3, 1]                    zeros of this type
  y = add(x, [1, 2, 3, 4])
  softmax(y) {axis = 0}
  broadcast_shapes([8, 1, 6], [7, 1])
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
      {.name = "restart", .run = &Session::restart, .summary = "go back to the start, and keep the breakpoints"},
      {.name = "run", .aliases = "r", .run = &Session::run, .summary = "restart and continue"},
      {.name = "break",
       .aliases = "b br",
       .run = &Session::set_breakpoint,
       .operands = "[WHERE [if CONDITION]]",
       .summary = "stop at a position, label, name or operator, or after a NaN",
       .details = "  break 4                   before instruction 4 of this function\n"
                  "  break main:4\n"
                  "  break top                 at a label, a function, or an instruction of this name\n"
                  "  break matmul if seq > 64  the condition is on dimensions (see 'dims')\n"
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
       .operands = "[VALUE ...]",
       .summary = "show registers, constants and dimensions",
       .details = "A large tensor shows its corners, its minimum, maximum and mean, and how many NaNs it holds.\n"
                  "  print scores\n"
                  "  print scores[0, -1, :4, ::2]\n"
                  "  print scores[..., 0] mask seq\n"
                  "  print reduce_max(scores)\n"
                  "  print                     the operands of the next instruction",
       .needs_program = false},
      {.name = "set",
       .run = &Session::set,
       .operands = "NAME = VALUE",
       .summary = "change a register, or make a new one",
       .details = "A register of the program keeps its dtype, and may change its shape.\n"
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
       .summary = "choose whose registers 'print' and 'regs' show",
       .details = "  frame 1       the caller's"},
      {.name = "up", .run = &Session::up, .operands = "[N]", .summary = "choose the caller's frame"},
      {.name = "down", .run = &Session::down, .operands = "[N]", .summary = "choose the callee's frame"},
      {.name = "asm",
       .aliases = "disas disassemble",
       .run = &Session::assembly,
       .summary = "show the next step's shape function and kernel"},
      {.name = "save",
       .run = &Session::save,
       .operands = "[VALUE ...] FILE",
       .summary = "write tensors to a .npy or safetensors file",
       .details = "  save scores scores.npy\n"
                  "  save scores[0] mask both.safetensors\n"
                  "  save all.safetensors      every register or, once the run has finished, the outputs",
       .needs_program = false},
      {.name = "info",
       .aliases = "i",
       .run = &Session::info,
       .operands = "TOPIC",
       .summary = "list breakpoints, registers, constants, functions or history",
       .details = "  info constants\n  i b",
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
      write_(Style::name, fmt::format("{:30}{:11}", usage(command), alias));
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
  if (rest == "operators") return;
  for (const Command& command : commands()) topics.emplace_back(command.name);
  refuse("{} is neither a command nor an operator{}", quote(rest), suggestion(rest, topics));
}

}  // namespace shapevm::cli
