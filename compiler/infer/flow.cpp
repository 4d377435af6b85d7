// A worklist of basic blocks for each active call, taken in an order that finishes a loop before what follows it.
#include "compiler/infer/flow.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/verify/control_flow.hpp"
#include "core/limits.hpp"

namespace shapevm::compiler {
namespace {

using vm::Opcode;

/// Instructions that calls, and loops taken turn by turn, may each visit beyond twice the program's size.
constexpr std::size_t extra_visits = 50'000;

/// A function's blocks in reverse postorder. Below, a block is known by its position in that order.
struct BlockOrder {
  struct Block {
    std::uint32_t begin = 0;
    std::uint32_t end = 0;
    bool starts_loop = false;
    bool is_in_loop = false;
  };

  explicit BlockOrder(const vm::Function& function);

  std::vector<Block> blocks;
  std::vector<std::uint32_t> block_at;  ///< By the pc of its first instruction.
};

BlockOrder::BlockOrder(const vm::Function& function) : block_at(function.code.size()) {
  const ControlFlow flow(function.code);
  const auto successors = [&](std::uint32_t end) { return Successors(function.code[end - 1], end - 1); };

  // The later target goes first, so that it ends up later: it is usually a loop's exit.
  std::vector<bool> seen(flow.blocks().size());
  seen[0] = true;
  for (std::vector<std::uint32_t> path{0}; !path.empty();) {
    const BasicBlock& block = flow.blocks()[path.back()];
    std::uint32_t next = 0;
    for (const std::uint32_t pc : successors(block.end)) {
      if (!seen[flow.block_of(pc)]) next = std::max(next, flow.block_of(pc));
    }
    if (next != 0) {
      seen[next] = true;
      path.push_back(next);
    } else {
      blocks.push_back({block.begin, block.end});
      path.pop_back();
    }
  }
  std::reverse(blocks.begin(), blocks.end());
  for (std::uint32_t i = 0; i < blocks.size(); ++i) block_at[blocks[i].begin] = i;

  std::uint32_t earliest_head = UINT32_MAX;
  for (auto i = static_cast<std::uint32_t>(blocks.size()); i-- > 0;) {
    for (const std::uint32_t pc : successors(blocks[i].end)) {
      if (block_at[pc] > i) continue;
      blocks[block_at[pc]].starts_loop = true;
      earliest_head = std::min(earliest_head, block_at[pc]);
    }
    blocks[i].is_in_loop = earliest_head <= i;
  }
}

struct BlockState {
  /// The latest facts from each predecessor. The head of a loop has one entry, which covers all that have arrived.
  std::map<std::uint32_t, RegisterFacts> arrivals;
  LoopId loop = 0;
  std::size_t first_varying_symbol = 0;
  bool is_visited = false;
};

/// One active call.
struct Frame {
  Frame(const vm::Function& code, const BlockOrder& order)
      : function(code), layout(order), states(order.blocks.size()), registers(code.register_names.size()) {}

  const vm::Function& function;
  const BlockOrder& layout;
  std::vector<BlockState> states;
  std::set<std::uint32_t> pending;
  std::map<std::uint32_t, Facts> returned;  ///< By the pc of the `ret`.
  std::size_t steps_left = 16 * function.code.size() + 1000;

  // What the call site was like.
  bool caller_always_runs = true;
  bool caller_is_in_loop = false;

  /// Every branch so far was decided, so there is one path and nothing to merge.
  bool follows_one_path = false;
  bool has_failed_path = false;

  // The block at hand.
  bool has_block = true;
  std::uint32_t block = 0;
  bool always_runs = true;
  RegisterFacts registers;
  Facts operands;
};

}  // namespace

class Flow::Walker {
 public:
  Walker(FactStore& store, FlowOptions options)
      : store_(store), executable_(store.executable()), options_(options), layouts_(executable_.functions.size()) {
    for (const vm::Function& function : executable_.functions) call_allowance_ += 2 * function.code.size();
    turn_allowance_ = call_allowance_;
    active_calls_.resize(executable_.functions.size());
  }

  FlowResult run(std::uint32_t function, const Facts& inputs, const Observer& observer) {
    observer_ = &observer;
    result_ = {};
    is_stopped_ = false;
    push_frame(function, inputs).follows_one_path = options_.follows_turns;
    while (!frames_.empty() && !is_stopped_) {
      Frame& frame = frames_.back();
      if (frame.steps_left > 0 && (frame.has_block || take_block(frame))) {
        step(frame);
      } else {
        finish_frame();
      }
    }
    result_.is_complete = result_.is_complete && !is_stopped_;
    for (const vm::Site site : stack_) active_calls_[site.function] = 0;
    frames_.clear();
    stack_.clear();
    return std::move(result_);
  }

 private:
  std::uint32_t& pc() { return stack_.back().pc; }
  static bool is_in_loop(const Frame& frame) {
    return frame.caller_is_in_loop || (!frame.follows_one_path && frame.layout.blocks[frame.block].is_in_loop);
  }
  static void spend(std::size_t& allowance, std::size_t amount) { allowance -= std::min(allowance, amount); }

  Frame& push_frame(std::uint32_t index, const Facts& inputs) {
    const vm::Function& function = executable_.functions[index];
    if (!layouts_[index]) layouts_[index].emplace(function);
    Frame& frame = frames_.emplace_back(function, *layouts_[index]);
    stack_.push_back({index, 0});
    ++active_calls_[index];
    for (std::uint32_t reg = 0; reg < inputs.size(); ++reg) frame.registers.set(reg, inputs[reg]);
    return frame;
  }

  void finish_frame() {
    const Frame& callee = frames_.back();
    const bool is_complete = callee.steps_left > 0;
    const bool returns = !callee.returned.empty() || !is_complete;
    const bool has_failed_path = callee.has_failed_path || !is_complete;
    Facts outputs;
    for (const auto& [place, facts] : callee.returned) {
      if (!is_complete) break;
      Meeting meeting{{stack_.back().function, place}};
      outputs.resize(facts.size());
      for (std::size_t i = 0; i < facts.size(); ++i) {
        if (facts[i] != nullptr) outputs[i] = store_.merge(outputs[i], facts[i], meeting);
      }
    }
    --active_calls_[stack_.back().function];
    frames_.pop_back();
    stack_.pop_back();
    if (frames_.empty()) {
      result_.outputs = std::move(outputs);
      result_.is_complete = is_complete;
      return;
    }
    Frame& caller = frames_.back();
    caller.has_failed_path = caller.has_failed_path || has_failed_path || !returns;
    caller.always_runs = caller.always_runs && !has_failed_path;
    caller.has_block = returns;
    if (returns) conclude(caller, std::move(outputs));
  }

  bool take_block(Frame& frame) {
    if (frame.pending.empty()) return false;
    frame.block = frame.pending.extract(frame.pending.begin()).value();
    BlockState& state = frame.states[frame.block];
    pc() = frame.layout.blocks[frame.block].begin;
    // The blocks visited so far are settled, and the only way out of them leads here.
    frame.always_runs = !std::exchange(state.is_visited, true) && frame.caller_always_runs && frame.pending.empty() &&
                        frame.returned.empty() && !frame.has_failed_path;
    frame.registers = state.arrivals.begin()->second;
    for (auto other = std::next(state.arrivals.begin()); other != state.arrivals.end(); ++other) {
      merge_into(frame, frame.registers, other->second, {stack_.back()});
    }
    return frame.has_block = true;
  }

  /// Returns whether `known` changed.
  bool merge_into(Frame& frame, RegisterFacts& known, const RegisterFacts& arriving, Meeting meeting) {
    bool changed = false;
    const std::vector<std::uint32_t> registers = arriving.differences_from(known);
    spend(frame.steps_left, registers.size() / 4);
    for (const std::uint32_t reg : registers) {
      const Fact* merged = store_.merge(known[reg], arriving[reg], meeting);
      if (merged == known[reg]) continue;
      known.set(reg, merged);
      changed = true;
    }
    return changed;
  }

  void go_to(Frame& frame, std::uint32_t target) {
    const std::uint32_t block = frame.layout.block_at[target];
    frame.follows_one_path = frame.follows_one_path && turn_allowance_ > 0;
    frame.has_block = frame.follows_one_path;
    if (frame.follows_one_path) {
      frame.block = block;
      pc() = target;
      return;
    }
    BlockState& state = frame.states[block];
    if (!frame.layout.blocks[block].starts_loop) {
      // A later visit of this block covers the earlier ones, except for one made while there was a single path.
      state.arrivals[frame.states[frame.block].is_visited ? frame.block : UINT32_MAX] = frame.registers;
    } else if (state.loop == 0) {
      state = {{{0, frame.registers}}, ++loops_, store_.origins().size()};
    } else if (!merge_into(frame, state.arrivals[0], frame.registers,
                           {{stack_.back().function, target}, state.loop, state.first_varying_symbol})) {
      return;
    }
    frame.pending.insert(block);
  }

  void step(Frame& frame) {
    const vm::Instruction& instruction = frame.function.code[pc()];
    spend(frame.follows_one_path ? turn_allowance_ : frame.steps_left, 1);
    if (frames_.size() > 1) spend(call_allowance_, 1);
    Facts& operands = frame.operands;
    operands.clear();
    for (const vm::Operand operand : instruction.args) {
      operands.push_back(operand.kind == vm::Operand::Kind::reg        ? frame.registers[operand.index]
                         : operand.kind == vm::Operand::Kind::constant ? store_.constant(operand.index)
                                                                       : nullptr);
    }
    switch (instruction.opcode) {
      case Opcode::move:
        return conclude(frame, operands);
      case Opcode::direct:
        return conclude(frame, {store_.sketched_result(instruction, operands, stack_.back())});
      case Opcode::call:
        return call(frame, instruction);
      case Opcode::jump:
      case Opcode::branch:
      case Opcode::ret:
        return conclude(frame, {});
      default:
        return apply(frame, instruction);
    }
  }

  void call(Frame& frame, const vm::Instruction& instruction) {
    const std::size_t size = executable_.functions[instruction.target].code.size();
    const bool may_recurse = frame.follows_one_path && frames_.size() < limits::call_depth;
    if (size > call_allowance_ || (active_calls_[instruction.target] > 0 && !may_recurse)) return conclude(frame, {});
    // Setting up a frame takes time too, however little of the function then runs.
    spend(call_allowance_, size / 8);
    Frame& callee = push_frame(instruction.target, frame.operands);
    callee.always_runs = callee.caller_always_runs = frame.always_runs;
    callee.caller_is_in_loop = is_in_loop(frame);
    callee.follows_one_path = frame.follows_one_path;
  }

  /// The inputs, with the declared rank for each whose rank is not known.
  Facts entered(const vm::Instruction& enter, Facts inputs) {
    const std::vector<bytecode::Input>& declared = executable_.source.functions[enter.target].inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!declared[i].shape || !declared[i].is_tensor() || (inputs[i] != nullptr && inputs[i]->shape)) continue;
      Dims shape;
      for (const bytecode::Dimension& axis : *declared[i].shape) shape.emplace_back(axis.size.value_or(any_size));
      inputs[i] = store_.opaque(declared[i].dtype, std::move(shape), stack_.back());
    }
    return inputs;
  }

  void apply(Frame& frame, const vm::Instruction& instruction) {
    const bool is_enter = instruction.opcode == Opcode::enter;
    Facts results = is_enter ? entered(instruction, frame.operands) : Facts();
    if (instruction.opcode == Opcode::kernel) {
      for (const std::uint32_t reg : instruction.outs) frame.operands.push_back(frame.registers[reg]);
    }
    ops::Values args;
    bool has_ranks = true;
    for (const Fact* fact : is_enter ? results : frame.operands) {
      const std::size_t index = args.size();
      args.push_back(fact != nullptr ? fact->value : nullptr);
      const bool is_omitted =
          index < instruction.args.size() && instruction.args[index].kind == vm::Operand::Kind::omitted;
      has_ranks = has_ranks && (args.back() != nullptr || is_omitted);
    }

    Graph& graph = store_.graph();
    const std::size_t earlier_checks = graph.checks().size();
    try {
      if (has_ranks || is_enter) {
        for (const ops::Value value : graph.apply(executable_, instruction, pc(), std::move(args))) {
          results.push_back(store_.result(value, stack_.back()));
        }
      }
    } catch (const Undecided&) {
    } catch (const Error&) {
      // A host's rule or a limit refused. The run reports that if it gets here.
    } catch (CheckFailed& check) {
      return fail(frame, std::move(check));
    }
    if (results.empty() && instruction.opcode == Opcode::apply) {
      results = {store_.sketched_result(instruction, frame.operands, stack_.back())};
    } else if (results.empty() && instruction.opcode == Opcode::kernel) {
      for (const std::uint32_t reg : instruction.outs) {
        const Fact* out = frame.registers[reg];
        results.push_back(out != nullptr && out->shape ? store_.opaque(out->type.dtype, *out->shape, stack_.back())
                                                       : out);
      }
    }
    const auto checks = std::span(graph.checks()).subspan(earlier_checks);
    // In a loop, a symbol has another value in each turn.
    if (options_.learns && frame.always_runs && !is_in_loop(frame)) {
      for (const Check& check : checks) store_.pool().learn(check.condition);
    }
    conclude(frame, std::move(results), checks);
  }

  void fail(Frame& frame, CheckFailed check) {
    is_stopped_ = !(*observer_)({stack_, frame.operands, {}, {}, frame.always_runs, is_in_loop(frame)});
    frame.has_block = false;
    frame.has_failed_path = true;
    if (!frame.always_runs) return;
    result_.failure = {stack_, frame.operands, std::move(check)};
    is_stopped_ = true;
  }

  /// The branch's condition, if it is the same in every run that the facts cover.
  std::optional<std::int64_t> outcome(const Fact* condition) {
    if (condition == nullptr || condition->value == nullptr) return std::nullopt;
    const std::optional<Dims> values = store_.graph().known_values(condition->value);
    return values && values->size() == 1 ? store_.pool().sample(values->front()) : std::nullopt;
  }

  /// Ends the instruction at hand and moves on. Results that are missing are unknown.
  void conclude(Frame& frame, Facts results, std::span<const Check> checks = {}) {
    const vm::Instruction& instruction = frame.function.code[pc()];
    if (instruction.opcode == Opcode::enter) {
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (instruction.args[i].kind == vm::Operand::Kind::reg)
          frame.registers.set(instruction.args[i].index, results[i]);
      }
    } else {
      results.resize(instruction.outs.size());
    }
    for (std::size_t i = 0; i < instruction.outs.size(); ++i) {
      if (results[i] == nullptr) results[i] = store_.unknown(instruction.out_types[i], stack_.back());
      frame.registers.set(instruction.outs[i], results[i]);
    }
    is_stopped_ = !(*observer_)({stack_, frame.operands, results, checks, frame.always_runs, is_in_loop(frame)});
    for (const std::uint32_t reg : instruction.releases) frame.registers.set(reg, nullptr);

    if (instruction.opcode == Opcode::ret) {
      frame.returned[pc()] = frame.operands;
      frame.has_block = false;
    } else if (instruction.opcode == Opcode::jump) {
      go_to(frame, instruction.target);
    } else if (instruction.opcode == Opcode::branch) {
      const std::optional<std::int64_t> condition = outcome(frame.operands[0]);
      frame.follows_one_path = frame.follows_one_path && condition;
      if (condition != 0) go_to(frame, instruction.target);
      if (condition.value_or(0) == 0) go_to(frame, instruction.otherwise);
    } else if (++pc() == frame.layout.blocks[frame.block].end) {
      go_to(frame, pc());
    }
  }

  FactStore& store_;
  const vm::Executable& executable_;
  const FlowOptions options_;
  std::vector<std::optional<BlockOrder>> layouts_;
  std::size_t call_allowance_ = extra_visits;
  std::size_t turn_allowance_ = 0;
  LoopId loops_ = 0;

  const Observer* observer_ = nullptr;
  std::deque<Frame> frames_;
  std::vector<vm::Site> stack_;
  std::vector<std::uint32_t> active_calls_;  ///< By function.
  FlowResult result_;
  bool is_stopped_ = false;
};

Flow::Flow(FactStore& store, FlowOptions options) : walker_(std::make_unique<Walker>(store, options)) {}

Flow::~Flow() = default;

FlowResult Flow::run(std::uint32_t function, const Facts& inputs, const Observer& observer) {
  return walker_->run(function, inputs, observer);
}

}  // namespace shapevm::compiler
