// What a Program says about itself without running.
#include "compiler/reports/reports.hpp"

#include <algorithm>

#include "api/program_state.hpp"
#include "bytecode/disassemble.hpp"
#include "compiler/reports/listing.hpp"
#include "core/fork_safe_lock.hpp"
#include "core/text.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

/// The program's own module if that will do, and otherwise the same program compiled again.
std::shared_ptr<compiler::Module> module_for(const Program::State& state, bool with_listings) {
  compiler::Options options = state.module->options();
  if ((options.keep_listings || !with_listings) && options.entry == state.entry().name) return state.module;
  options.keep_listings = with_listings;
  options.perf_map = false;
  options.entry = state.entry().name;
  return api::compile(state.source(), std::move(options));
}

std::vector<std::optional<compiler::InputSketch>> sketches(const Program::State& state,
                                                           std::span<const InputShape> inputs) {
  std::vector<std::optional<compiler::InputSketch>> given(inputs.empty() ? 0 : state.inputs.size());
  for (const auto& [name, shape, value] : inputs) {
    const std::size_t index = state.input_index(name);
    if (given[index]) throw Error(ErrorCode::invalid_input, cat({"input ", quote(name), " is given twice"}));
    const Tensor::Shape sizes = value ? state.checked_input(index, value).shape() : Tensor::Shape(shape);
    if (!shape.empty() && !std::ranges::equal(shape, sizes)) {
      throw Error(ErrorCode::invalid_input, cat({"input ", quote(name), " is given as both ", shape, " and ", sizes}));
    }
    checked_bytes(state.inputs[index].dtype, sizes);
    given[index] = {{sizes.begin(), sizes.end()}, value};
  }
  // A run with these inputs would take the defaults for the rest.
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Tensor& fallback = state.inputs[i].default_value;
    if (!given[i] && fallback) given[i] = {{fallback.shape().begin(), fallback.shape().end()}, fallback};
  }
  return given;
}

}  // namespace

std::span<const ValueInfo> Program::outputs() const {
  if (const ForkSafeLock lock(state_->outputs_mutex); state_->outputs) return *state_->outputs;
  // Not under the lock, since inference may call a host's shape functions.
  std::vector<ValueInfo> inferred = output_shapes({});
  const ForkSafeLock lock(state_->outputs_mutex);
  if (!state_->outputs) state_->outputs = std::move(inferred);
  return *state_->outputs;
}

std::vector<ValueInfo> Program::output_shapes(std::span<const InputShape> inputs) const {
  const vm::DefaultFloatMode mode;
  return compiler::output_shapes(state_->module->executable(), state_->function, sketches(*state_, inputs));
}

std::string Program::disassembly() const {
  const vm::DefaultFloatMode mode;
  return bytecode::disassemble(state_->source(), bytecode::ShortNames(state_->source()));
}

std::string Program::lowered() const {
  const vm::DefaultFloatMode mode;
  return compiler::lowered_listing(*module_for(*state_, true));
}

std::string Program::assembly() const { return compiler::asm_listing(*module_for(*state_, true)); }

std::string Program::shape_report(std::span<const InputShape> inputs) const {
  const vm::DefaultFloatMode mode;
  return compiler::shape_report(*module_for(*state_, false), state_->function, sketches(*state_, inputs));
}

std::string Program::dot() const {
  const vm::DefaultFloatMode mode;
  return compiler::dot_graph(*module_for(*state_, false), state_->function);
}

}  // namespace shapevm
