#include "api/debug/history.hpp"

#include <algorithm>
#include <unordered_map>

#include "api/debug/state.hpp"

namespace shapevm::api {
namespace {

/// Storage that something else holds too is counted all the same, so the limit errs on the safe side.
std::size_t weight(const Tensor& value) {
  if (!value) return sizeof value;
  std::size_t bytes = sizeof(Object) + value.bytes();
  for (const Tensor& item : value.items()) bytes += sizeof item + item.bytes();
  return bytes;
}

}  // namespace

void History::reset() {
  changes_.clear();
  dimensions_.clear();
  steps_ = bytes_ = 0;
  finished_ = false;
  bind_dimensions();
}

void History::bind_dimensions() {
  const std::span<const Tensor> registers = machine_.registers(machine_.stack().size() - 1);
  const std::vector<bytecode::Input>& inputs = executable_.source.functions[machine_.stack().back().function].inputs;
  std::vector<DimensionValue>& bound = dimensions_.emplace_back();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor::Shape sizes = registers[i].shape();
    if (!inputs[i].shape || inputs[i].shape->size() != sizes.size()) continue;
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      const std::string& symbol = (*inputs[i].shape)[axis].symbol;
      if (!symbol.empty() && !(*inputs[i].shape)[axis].is_expression &&
          std::ranges::count(bound, symbol, &DimensionValue::name) == 0) {
        bound.push_back({symbol, sizes[axis]});
      }
    }
  }
}

History::Change History::begin_change() const {
  return {false, finished_, machine_.stack().back(), machine_.stack().size()};
}

void History::push(Change change) {
  change.bytes = sizeof change;
  for (const Overwritten& old : change.registers) change.bytes += weight(old.value);
  for (const Overwritten& old : change.released) change.bytes += weight(old.value);
  for (const Tensor& value : change.left_frame) change.bytes += weight(value);
  changes_.push_back(std::move(change));
  bytes_ += changes_.back().bytes;
  steps_ += changes_.back().starts_step ? 1 : 0;
}

void History::advance(bool continues) {
  Change change = begin_change();
  change.starts_step = !continues;
  const auto instruction_at = [&](vm::Site site) { return &executable_.functions[site.function].code[site.pc]; };
  const auto save = [&](std::size_t frame, std::uint32_t reg) {
    change.registers.push_back({reg, machine_.registers(frame)[reg]});
  };
  const auto save_released = [&](std::size_t frame, std::span<const std::uint32_t> releases) {
    for (const std::uint32_t reg : releases) change.released.push_back({reg, machine_.registers(frame)[reg]});
  };
  const vm::Instruction* instruction = instruction_at(change.site);
  const std::size_t frame = change.depth - 1;
  if (const vm::Region* region = machine_.prepare()) {
    for (const vm::RegionResult& result : region->results) save(frame, result.reg);
    save_released(frame, region->releases);
  } else if (instruction->opcode == vm::Opcode::ret && frame > 0) {
    const std::span<const Tensor> registers = machine_.registers(frame);
    change.left_frame.assign(registers.begin(), registers.end());
    change.left_dimensions = dimensions_.back();
    const vm::Instruction* call = instruction_at(machine_.stack()[frame - 1]);
    for (const std::uint32_t reg : call->outs) save(frame - 1, reg);
    save_released(frame - 1, call->releases);
  } else {
    save_released(frame, instruction->releases);
    if (instruction->opcode != vm::Opcode::call) {
      for (const std::uint32_t reg : instruction->outs) save(frame, reg);
    }
  }

  finished_ = machine_.step();
  if (machine_.stack().size() > change.depth) bind_dimensions();
  dimensions_.resize(machine_.stack().size());
  push(std::move(change));
}

void History::edit(std::size_t frame, std::uint32_t reg, Tensor value) {
  Tensor& target = machine_.registers(frame)[reg];
  Change change = begin_change();
  change.edited_frame = frame;
  change.registers.push_back({reg, target});
  change.left_dimensions = dimensions_[frame];
  if (is_entry_input(frame, reg)) change.old_input = std::exchange(inputs_[reg], value);
  push(std::move(change));
  machine_.keep_strings(value);
  target = std::move(value);
  // The names of a mended input's axes follow it.
  const std::vector<bytecode::Input>& inputs = executable_.source.functions[machine_.stack()[frame].function].inputs;
  if (reg < inputs.size() && inputs[reg].shape && inputs[reg].shape->size() == target.shape().size()) {
    for (std::size_t axis = 0; axis < target.shape().size(); ++axis) {
      const auto bound =
          std::ranges::find(dimensions_[frame], (*inputs[reg].shape)[axis].symbol, &DimensionValue::name);
      if (bound != dimensions_[frame].end()) *bound = {bound->name, target.shape()[axis]};
    }
  }
  prune();
}

void History::take_over(const History& other) {
  // The tensors lie in the other machine's heap, which ends with it.
  std::unordered_map<const Object*, Tensor> copies;
  const auto copy = [&](Tensor& value) {
    if (!value) return;
    Tensor& own = copies[Object::of(value)];
    if (!own) own = deep_copy(value);
    value = own;
  };
  const std::span<const vm::Site> stack = other.machine_.stack();
  machine_.jump(stack[0].pc);
  for (std::size_t frame = 0; frame < stack.size(); ++frame) {
    if (frame > 0) machine_.push_frame(stack[frame]);
    std::ranges::copy(other.machine_.registers(frame), machine_.registers(frame).begin());
    std::ranges::for_each(machine_.registers(frame), copy);
  }
  changes_ = other.changes_;
  for (Change& change : changes_) {
    std::ranges::for_each(change.registers, copy, &Overwritten::value);
    std::ranges::for_each(change.released, copy, &Overwritten::value);
    std::ranges::for_each(change.left_frame, copy);
  }
  dimensions_ = other.dimensions_;
  steps_ = other.steps_;
  bytes_ = other.bytes_;
  finished_ = other.finished_;
}

std::span<const History::Overwritten> History::overwritten() const {
  return std::find_if(changes_.rbegin(), changes_.rend(), [](const Change& one) { return !one.edited_frame; })
      ->registers;
}

std::optional<vm::Site> History::last_step() const {
  const auto start =
      std::find_if(changes_.rbegin(), changes_.rend(), [](const Change& one) { return one.starts_step; });
  return start == changes_.rend() ? std::nullopt : std::optional(start->site);
}

void History::revert(Change& change) {
  if (change.edited_frame) {
    auto& [reg, value] = change.registers[0];
    machine_.registers(*change.edited_frame)[reg] = std::move(value);
    dimensions_[*change.edited_frame] = std::move(change.left_dimensions);
    if (is_entry_input(*change.edited_frame, reg)) inputs_[reg] = std::move(change.old_input);
    return;
  }
  if (machine_.stack().size() > change.depth) {
    machine_.pop_frame();
    dimensions_.pop_back();
  }
  const std::span<Tensor> registers = machine_.registers(machine_.stack().size() - 1);
  for (Overwritten& old : change.released) registers[old.reg] = std::move(old.value);
  for (Overwritten& old : change.registers) registers[old.reg] = std::move(old.value);
  if (machine_.stack().size() < change.depth) {
    machine_.jump(machine_.stack().back().pc - 1);
    machine_.push_frame(change.site);
    std::ranges::move(change.left_frame, machine_.registers(change.depth - 1).begin());
    dimensions_.push_back(std::move(change.left_dimensions));
  }
  machine_.jump(change.site.pc);
  finished_ = change.was_finished;
}

bool History::undo() {
  if (steps_ == 0) return false;
  for (bool done = false; !done; changes_.pop_back()) {
    revert(changes_.back());
    bytes_ -= changes_.back().bytes;
    done = changes_.back().starts_step;
  }
  --steps_;
  return true;
}

void History::prune() {
  while (!changes_.empty() && (bytes_ > limit || !changes_.front().starts_step)) {
    bytes_ -= changes_.front().bytes;
    steps_ -= changes_.front().starts_step ? 1 : 0;
    changes_.pop_front();
  }
}

}  // namespace shapevm::api
