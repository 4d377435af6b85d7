#include <algorithm>
#include <cctype>

#include "api/streams.hpp"
#include "api/vm_state.hpp"
#include "core/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

/// The name with one of these words cut out, and with dots for underscores. Nothing if it has none of them.
std::optional<std::string> without_word(std::string_view name, std::initializer_list<std::string_view> words) {
  for (const std::string_view word : words) {
    const std::size_t at = name.find(word);
    if (at == std::string::npos || (at > 0 && std::isalpha(static_cast<unsigned char>(name[at - 1])) != 0)) continue;
    std::string rest = cat({name.substr(0, at), "*", name.substr(at + word.size())});
    std::ranges::replace(rest, '_', '.');
    return rest;
  }
  return std::nullopt;
}

std::vector<Carry> paired_by_name(const Program& program) {
  std::unordered_map<std::string, const std::string*> outputs;
  for (const std::string& name : program.output_names()) {
    if (const auto rest = without_word(name, {"present_key_values", "presents", "present"}))
      outputs.emplace(*rest, &name);
  }
  std::vector<Carry> carry;
  for (const ValueInfo& input : program.inputs()) {
    const auto rest = without_word(input.name, {"past_key_values", "past"});
    if (rest && outputs.contains(*rest)) carry.push_back({input.name, *outputs[*rest]});
  }
  if (carry.empty()) {
    throw Error(ErrorCode::invalid_argument,
                "no input named with 'past' or 'past_key_values' pairs with an output named with 'present': say which "
                "outputs to carry to which inputs");
  }
  return carry;
}

}  // namespace

Stream::Stream(Program program) : Stream(program, paired_by_name(program)) {}

Stream::Stream(Program program, std::span<const Carry> carry) : VM(std::move(program)) {
  std::vector<vm::Carry> carries;
  std::vector<char> is_carried(state_->entry.inputs.size());
  for (const auto& [input, output] : carry) {
    carries.push_back({static_cast<std::uint32_t>(state_->program.input_index(input)),
                       static_cast<std::uint32_t>(state_->program.output_index(output))});
    if (std::exchange(is_carried[carries.back().input], 1) != 0) {
      throw Error(ErrorCode::invalid_argument, cat({"input ", quote(input), " is carried twice"}));
    }
  }
  const vm::DefaultFloatMode mode;
  state_->carried = std::make_unique<vm::CarriedState>(state_->machine, state_->entry.entry(),
                                                       state_->entry.module->carries(state_->entry.function, carries));
}

std::vector<Carry> Stream::Access::carry(const VM& vm) {
  const bytecode::Function& function = vm.state_->entry.entry();
  std::vector<Carry> names;
  for (const vm::Carry& carry : *vm.state_->carried->carries()) {
    names.push_back({function.inputs[carry.input].name, function.outputs[carry.output]});
  }
  return names;
}

void Stream::Access::require_returned(const VM& vm, std::string_view output) {
  if (!vm.state_->idle_state().withholds(vm.program().output_index(output))) return;
  throw Error(ErrorCode::invalid_argument, cat({"output ", quote(output), " is carried: ask for the stream's state"}));
}

Tensor Stream::Access::state(const VM& vm, std::string_view input) {
  const vm::CarriedState& carried = vm.state_->idle_state();
  const std::vector<vm::Carry>& carries = *carried.carries();
  const auto found = std::ranges::find(carries, vm.program().input_index(input), &vm::Carry::input);
  if (found == carries.end())
    throw Error(ErrorCode::invalid_argument, cat({"input ", quote(input), " is not carried"}));
  return carried.copy_of(found - carries.begin());
}

VM Stream::Access::fork(const VM& vm) {
  const vm::CarriedState& carried = vm.state_->idle_state();
  VM other(vm.program());
  vm::Machine& from = vm.state_->machine;
  vm::Machine& to = other.state_->machine;
  to.heap().set_allocator(from.heap().allocator());
  to.heap().set_limit(from.heap().limit());
  to.governor().budget = from.governor().budget;
  to.governor().deadline = from.governor().deadline;
  to.governor().timeout = from.governor().timeout;
  other.state_->carried = std::make_unique<vm::CarriedState>(to, vm.state_->entry.entry(), carried.carries());
  other.state_->carried->copy_from(carried);
  return other;
}

std::int64_t Stream::Access::length(const VM& vm) { return vm.state_->idle_state().length(); }
bool Stream::Access::has_state(const VM& vm) { return !vm.state_->idle_state().is_empty(); }
void Stream::Access::truncate(VM& vm, std::int64_t length) { vm.state_->idle_state().truncate(length); }
void Stream::Access::select(VM& vm, std::span<const std::int64_t> rows) { vm.state_->idle_state().select(rows); }
void Stream::Access::reset(VM& vm) { vm.state_->idle_state().reset(); }

std::vector<Carry> Stream::carry() const { return Access::carry(*this); }
Tensor Stream::state(std::string_view input) const { return Access::state(*this, input); }
std::int64_t Stream::length() const { return Access::length(*this); }
Stream Stream::fork() const { return Stream(Access::fork(*this)); }
void Stream::truncate(std::int64_t length) { Access::truncate(*this, length); }
void Stream::select(std::span<const std::int64_t> rows) { Access::select(*this, rows); }
void Stream::reset() { Access::reset(*this); }

}  // namespace shapevm
