#include "compiler/lower/trace.hpp"

#include <algorithm>

#include "core/elements.hpp"
#include "core/text.hpp"
#include "vm/carry/roomy.hpp"

namespace shapevm::compiler {
namespace {

constexpr Dim unpredicted = -1;
/// A site that has missed this often stops compiling for the elements of its inputs, and then for their patterns.
constexpr std::size_t most_element_variants = 4;
constexpr std::size_t most_pattern_variants = 8;

GraphOptions options_for(const TraceRequest& request) {
  return {.track_values = request.optimize,
          .sampled = request.registers.has_value(),
          .assumes_elements = request.missed_variants < most_element_variants,
          .assumes_patterns = request.missed_variants < most_pattern_variants};
}

}  // namespace

Trace::Trace(const TraceRequest& wanted, GrowingAxes growing)
    : request(wanted),
      graph(pool, options_for(wanted), &wanted.store),
      end(wanted.start.pc),
      function_(wanted.executable.functions[wanted.start.function]),
      growing_(std::move(growing)) {}

std::unique_ptr<Trace> Trace::of(const TraceRequest& request, std::uint32_t limit) {
  std::unique_ptr<Trace> trace = longest(request, limit, {});
  const GrowingAxes growing = trace->find_growing();
  if (growing.empty()) return trace;
  std::unique_ptr<Trace> roomy = longest(request, trace->end, growing);
  if (roomy->end == trace->end) return roomy;
  // A rule needs the elements of one of them.
  for (vm::RegionInput& input : trace->inputs) input.copied_axis = Object::no_axis;
  return trace;
}

std::unique_ptr<Trace> Trace::longest(const TraceRequest& request, std::uint32_t limit, const GrowingAxes& growing) {
  for (;;) {
    auto trace = std::make_unique<Trace>(request, growing);
    if (trace->follow(limit)) return trace;
    limit = trace->end;
  }
}

bool Trace::ends_value_of(std::uint32_t reg) const { return releases.contains(reg) || bindings.contains(reg); }

Trace::GrowingAxes Trace::find_growing() {
  GrowingAxes growing;
  if (!request.optimize || graph.appends().empty()) return growing;
  std::unordered_set<const Node*> kept;
  for (const auto& [reg, binding] : bindings) {
    if (binding.value == nullptr) continue;
    const Node* node = edge_of(binding.value)->node;
    kept.insert(node->producer != nullptr && node->producer->updates ? node->producer->args[0]->node : node);
  }
  std::unordered_map<const Node*, vm::RegionInput*> input_of;
  for (std::size_t i = 0; i < inputs.size(); ++i) input_of[input_nodes[i]] = &inputs[i];
  for (const auto& [node, result, axis] : graph.appends()) {
    vm::RegionInput& input = *input_of.at(node);
    // The texts of strings lie in the storage that they were made in.
    if (input.dtype == DType::string) continue;
    const std::uint8_t spare_axis =
        request.registers ? Object::of((*request.registers)[input.reg])->spare_axis : Object::no_axis;
    const bool is_looped =
        function_.code[request.start.pc].is_in_loop && kept.contains(result) && ends_value_of(input.reg);
    if (spare_axis == axis || (spare_axis == Object::no_axis && is_looped)) growing[input.reg] = axis;
    input.copied_axis = static_cast<std::uint8_t>(axis);
  }
  return growing;
}

bool Trace::follow(std::uint32_t limit) {
  for (next = end; end < limit; next = ++end) {
    const vm::Instruction& instruction = function_.code[end];
    if (end > request.start.pc && (!request.optimize || instruction.is_jump_target)) break;
    if (instruction.opcode == vm::Opcode::jump) {
      next = instruction.target;
      ++end;
      break;
    }
    if (instruction.opcode == vm::Opcode::branch) {
      branch(instruction);
      break;
    }
    if (instruction.opcode == vm::Opcode::move) {
      move(instruction);
    } else if (vm::starts_region(instruction.opcode)) {
      try {
        apply(instruction);
      } catch (const Undecided&) {
        return false;
      } catch (CheckFailed& check) {
        throw TraceFailed{operands_at(end), std::move(check)};
      }
    } else {
      break;
    }
    release(instruction);
  }
  return true;
}

void Trace::apply(const vm::Instruction& instruction) {
  const ops::Values args = arguments(end);
  Key key;
  key.add(static_cast<std::int64_t>(instruction.opcode)).add(instruction.op);
  for (const ops::Value arg : args) key.add(arg);
  const ops::Values* results = nullptr;
  if (instruction.op != nullptr && instruction.op->is_pure()) {
    for (auto [same, last] = applied_.equal_range(key.bytes); same != last && results == nullptr; ++same) {
      const vm::Instruction& earlier = *same->second.instruction;
      if (earlier.attrs == instruction.attrs && earlier.outs.size() == instruction.outs.size()) {
        results = &same->second.results;
      }
    }
  }
  if (results == nullptr) {
    Applied applied{&instruction, graph.apply(request.executable, instruction, end, args)};
    results = &applied_.emplace(key.bytes, std::move(applied))->second.results;
  }
  for (std::size_t i = 0; i < instruction.outs.size(); ++i) bindings[instruction.outs[i]] = {(*results)[i]};
}

void Trace::move(const vm::Instruction& instruction) {
  const vm::Operand source = instruction.args[0];
  Binding binding{nullptr, source.index};
  if (source.kind == vm::Operand::Kind::constant) {
    binding.value = graph.constant(request.executable.constants[source.index]);
  } else if (const auto bound = bindings.find(source.index); bound != bindings.end()) {
    binding = bound->second;
  } else {
    held_at_start.insert(source.index);
  }
  bindings[instruction.outs[0]] = binding;
}

/// The region takes the branch in if its shape function has the condition. Otherwise it ends before the branch.
void Trace::branch(const vm::Instruction& instruction) {
  const auto bound = bindings.find(instruction.args[0].index);
  if (instruction.args[0].kind != vm::Operand::Kind::reg || bound == bindings.end()) return;
  std::optional<Dims> elements;
  try {
    elements = graph.known_values(read(end, 0, instruction.args[0]));
  } catch (const Undecided&) {
    return;
  }
  if (!elements || elements->size() != 1) return;
  condition = elements->front();
  next = instruction.target;
  otherwise = instruction.otherwise;
  release(instruction);
  ++end;
}

void Trace::release(const vm::Instruction& instruction) {
  for (const std::uint32_t reg : instruction.releases) {
    bindings.erase(reg);
    releases.insert(reg);
  }
}

ops::Values Trace::arguments(std::uint32_t pc) {
  const vm::Instruction& instruction = function_.code[pc];
  ops::Values args;
  for (const vm::Operand operand : instruction.args) args.push_back(read(pc, args.size(), operand));
  if (instruction.opcode == vm::Opcode::kernel) {
    for (const std::uint32_t reg : instruction.outs)
      args.push_back(read(pc, args.size(), {vm::Operand::Kind::reg, reg}));
  }
  return args;
}

ops::Value Trace::read(std::uint32_t pc, std::size_t index, vm::Operand operand) {
  if (operand.kind == vm::Operand::Kind::omitted) return nullptr;
  if (operand.kind == vm::Operand::Kind::constant) return graph.constant(request.executable.constants[operand.index]);
  const vm::Instruction& instruction = function_.code[pc];
  const bytecode::Input* input = nullptr;
  if (instruction.opcode == vm::Opcode::enter) {
    input = &request.executable.source.functions[instruction.target].inputs[index];
    if (!input->is_tensor()) return nullptr;
  }
  std::uint32_t reg = operand.index;
  if (const auto bound = bindings.find(reg); bound != bindings.end()) {
    if (bound->second.value != nullptr) return bound->second.value;
    reg = bound->second.moved_from;
  }
  if (const auto found = loaded_.find(reg); found != loaded_.end()) return found->second;
  const Prediction* prediction = request.inference.operand({request.start.function, pc}, index);
  // A function's own inputs have their declared ranks. Their sizes are for `enter` to check.
  Prediction declared;
  if (input != nullptr && pc == 0 && input->shape) {
    declared = {input->dtype, Dims(input->shape->size(), unpredicted)};
    prediction = &declared;
  }
  return loaded_[reg] = add_input(reg, prediction, input);
}

/// The name that the program gives the size, the first time that it is met.
std::string Trace::axis_name(const std::string& reg, const bytecode::Input* declaration, std::uint32_t axis) {
  if (declaration != nullptr && declaration->shape && axis < declaration->shape->size()) {
    const std::string& symbol = (*declaration->shape)[axis].symbol;
    if (!symbol.empty() && names_.insert(symbol).second) return symbol;
  }
  return cat({reg, ".shape[", axis, "]"});
}

ops::Value Trace::add_input(std::uint32_t reg, const Prediction* prediction, const bytecode::Input* declaration) {
  const std::string& name = function_.register_names[reg];
  const Tensor* sample = request.registers ? &(*request.registers)[reg] : nullptr;
  if (sample == nullptr && prediction == nullptr) throw Undecided{};
  if (sample != nullptr && (!*sample || sample->is_sequence())) {
    throw Error(ErrorCode::invalid_input, cat({quote(name), " must hold a tensor"}),
                {vm::locations_of(request.executable, {request.start.function, end})});
  }
  const DType dtype = sample != nullptr ? sample->dtype() : prediction->dtype;
  const std::size_t rank = sample != nullptr ? sample->shape().size() : prediction->shape.size();
  if (rank > limits::rank) throw Undecided{};
  const auto input = static_cast<std::uint32_t>(inputs.size());
  held_at_start.insert(reg);
  inputs.push_back({reg, dtype, static_cast<std::uint8_t>(rank)});

  Dims shape;
  for (std::uint32_t axis = 0; axis < rank; ++axis) {
    sources.push_back({input, axis});
    const auto value = sample != nullptr ? std::optional(sample->shape()[axis]) : std::nullopt;
    shape.push_back(pool.symbol(axis_name(name, declaration, axis), {0}, value));
    if (prediction == nullptr || prediction->shape.size() != rank) continue;
    const Dim expected = prediction->shape[axis];
    if (expected == unpredicted) continue;
    const Dim same =
        expected.is_constant() ? expected : predicted_.try_emplace(expected.node(), shape.back()).first->second;
    graph.expect(equal(shape.back(), same));
  }

  if (growing_.contains(reg) || (sample != nullptr && !vm::is_contiguous(*Object::of(*sample)))) {
    return add_roomy_input(std::move(shape), sample);
  }

  std::function<Dim(std::int64_t)> element;
  if (sample == nullptr || sample->data() != nullptr || sample->size() == 0) {
    element = [this, input, dtype, sample, &name, symbols = std::map<std::int64_t, Dim>()](std::int64_t at) mutable {
      if (at > UINT32_MAX || (sample != nullptr && at >= sample->size())) throw Undecided{};
      const auto [symbol, is_new] = symbols.try_emplace(at);
      if (is_new) {
        sources.push_back({input, static_cast<std::uint32_t>(at), true, dtype});
        const auto value = sample != nullptr ? std::optional(integer_at(*sample, at)) : std::nullopt;
        symbol->second = pool.symbol(cat({name, "[", at, "]"}), value_range(dtype), value);
      }
      return symbol->second;
    };
  }
  const ops::Value value = graph.input(dtype, std::move(shape), std::move(element));
  input_nodes.push_back(edge_of(value)->node);
  return value;
}

ops::Value Trace::add_roomy_input(Dims shape, const Tensor* sample) {
  vm::RegionInput& input = inputs.back();
  const Object* object = sample != nullptr ? Object::of(*sample) : nullptr;
  const auto wanted = growing_.find(input.reg);
  input.spare_axis = wanted != growing_.end() ? static_cast<std::uint8_t>(wanted->second) : object->spare_axis;
  // Outside a loop, a dense tensor comes from a plain run, whose results are best left dense.
  input.takes_dense = function_.code[request.start.pc].is_in_loop;
  sources.push_back({static_cast<std::uint32_t>(inputs.size() - 1), Object::spare_index});
  const Dim spare = pool.symbol(function_.register_names[input.reg] + ".spare", {0},
                                object != nullptr ? std::optional(object->shape[Object::spare_index]) : std::nullopt);
  // A model's caches grow in step, and then share their strides.
  const Dim length = pool.simplify(shape[input.spare_axis]);
  if (!input.takes_dense) graph.expect(equal(spare, spares_.try_emplace(length.node(), spare).first->second));
  const ops::Value value = graph.roomy_input(input.dtype, std::move(shape), input.spare_axis, spare);
  input_nodes.push_back(edge_of(value)->node);
  return object != nullptr && object->is_narrowed ? graph.cast(value, DType::float32) : value;
}

FailedInstruction Trace::operands_at(std::uint32_t pc) {
  FailedInstruction failed{pc, {}};
  if (!request.registers) return failed;
  const auto sampled = [&](const Dims& dims) {
    std::vector<std::int64_t> numbers;
    for (const Dim dim : dims) numbers.push_back(dim.is_constant() ? dim.value() : pool.sample(dim).value_or(0));
    return numbers;
  };
  for (ops::Value arg : arguments(pc)) {
    std::optional<ConcreteOperand>& operand = failed.operands.emplace_back();
    if (arg == nullptr) continue;
    operand = {arg->dtype, sampled(arg->shape), std::nullopt};
    arg = graph.reshape(arg, Dims(operand->shape.begin(), operand->shape.end()));
    if (const std::optional<Dims> values = graph.readable_values(arg, Graph::max_tracked))
      operand->values = sampled(*values);
  }
  return failed;
}

}  // namespace shapevm::compiler
