// Walks the regions that a run would take, and runs only their shape functions.
#include "compiler/reports/footprint.hpp"

#include <algorithm>

#include "compiler/lower/lower.hpp"
#include "core/elements.hpp"
#include "jit/code_cache.hpp"

namespace shapevm::compiler {
namespace {

/// A loop longer than this is not followed to its end.
constexpr int most_regions = 10'000;

/// A tensor with a shape and no data.
Tensor sketch(DType dtype, Tensor::Shape shape) { return make_view(Tensor::zeros(dtype, {}), dtype, shape, nullptr); }

class Walk {
 public:
  Walk(const Module& module, std::uint32_t function)
      : module_(module),
        function_(function),
        registers_(module.executable().functions[function].register_names.size()),
        owned_bytes_(registers_.size()) {}

  std::optional<Footprint> run(std::span<const InputSketch> inputs) {
    const vm::Executable& executable = module_.executable();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const DType dtype = executable.source.functions[function_].inputs[i].dtype;
      registers_[i] = inputs[i].value ? inputs[i].value : sketch(dtype, inputs[i].shape);
    }
    for (int count = 0; count < most_regions + static_cast<int>(executable.functions[function_].code.size()); ++count) {
      const vm::Instruction& instruction = executable.functions[function_].code[pc_];
      if (instruction.opcode == vm::Opcode::ret) return footprint_;
      if (!(vm::starts_region(instruction.opcode) ? region() : control(instruction))) break;
    }
    return std::nullopt;
  }

 private:
  bool control(const vm::Instruction& instruction) {
    if (instruction.opcode == vm::Opcode::jump) {
      pc_ = instruction.target;
      return true;
    }
    if (instruction.opcode != vm::Opcode::move && instruction.opcode != vm::Opcode::branch) return false;
    const vm::Operand source = instruction.args[0];
    const bool is_register = source.kind == vm::Operand::Kind::reg;
    const Tensor value = is_register ? registers_[source.index] : module_.executable().constants[source.index];
    if (instruction.opcode == vm::Opcode::move) {
      owned_bytes_[instruction.outs[0]] = is_register ? std::exchange(owned_bytes_[source.index], 0) : 0;
      registers_[instruction.outs[0]] = value;
      ++pc_;
      return true;
    }
    if (value.data() == nullptr || value.size() != 1) return false;
    pc_ = integer_at(value, 0) != 0 ? instruction.target : instruction.otherwise;
    return true;
  }

  bool region() {
    // An empty budget folds nothing large, so no weight is touched.
    ConstantStore store;
    jit::CodeCache portable({});
    const std::unordered_set<const void*> none;
    const TraceRequest request{module_.executable(),       module_.inference(), store,
                               module_.options().optimize, {function_, pc_},    registers_};
    const std::unique_ptr<Trace> trace = Trace::of(request);
    if (trace->end == pc_) return false;
    const Lowered lowered = lower(*trace, {portable, store, none}, false);
    const vm::Region& region = *lowered.region;
    std::vector<const Object*> inputs;
    for (const vm::RegionInput& input : region.inputs) inputs.push_back(Object::of(registers_[input.reg]));
    std::vector<std::int64_t> slots(region.shape_program.slot_count);
    if (interpret(region.shape_program, inputs.data(), slots.data()) != 0) return false;

    std::vector<std::int64_t> changes(region.end - region.begin + region.steps.size() + 1);
    for (const Lifetime& buffer : lowered.buffers) {
      const std::int64_t bytes = trace->pool.sample(buffer.bytes).value_or(0);
      changes.resize(std::max(changes.size(), buffer.last + 2));
      changes[buffer.first] += bytes;
      changes[buffer.last + 1] -= bytes;
    }
    std::int64_t live = 0;
    for (const std::int64_t change : changes) footprint_.live_bytes = std::max(footprint_.live_bytes, live += change);
    footprint_.arena_bytes = std::max(footprint_.arena_bytes, slots[region.arena_bytes_slot]);
    set_results(region, slots);
    pc_ = region.condition_slot && slots[*region.condition_slot] == 0 ? region.otherwise : region.next;
    return true;
  }

  void set_results(const vm::Region& region, const std::vector<std::int64_t>& slots) {
    using Kind = vm::RegionResult::Kind;
    double total = static_cast<double>(slots[region.arena_bytes_slot]);
    for (const std::int64_t bytes : owned_bytes_) total += static_cast<double>(bytes);
    std::vector<std::pair<Tensor, std::int64_t>> results;
    for (const vm::RegionResult& result : region.results) {
      const std::uint32_t source = result.from.buffer.index;
      if (result.kind == Kind::moved) {
        results.emplace_back(registers_[source], std::exchange(owned_bytes_[source], 0));
        continue;
      }
      const Tensor::Shape shape(slots.data() + result.shape_slot, result.rank);
      Tensor tensor = result.kind == Kind::elements ? Tensor::zeros(result.dtype, shape) : sketch(result.dtype, shape);
      for (std::int64_t i = 0; result.kind == Kind::elements && i < tensor.size(); ++i) {
        const std::size_t size = size_of(result.dtype);
        std::memcpy(static_cast<char*>(tensor.mutable_data()) + i * size, &slots[result.from.offset_slot + i], size);
      }
      std::int64_t bytes = result.kind == Kind::view ? 0 : slots[result.bytes_slot];
      total += static_cast<double>(bytes);
      if (result.kind == Kind::view && result.from.buffer.kind == vm::Buffer::Kind::input) {
        bytes = std::exchange(owned_bytes_[region.inputs[source].reg], 0);
      } else if (result.kind == Kind::view && result.from.buffer.kind == vm::Buffer::Kind::constant) {
        const Tensor& constant = region.constants[source];
        tensor = make_view(constant, result.dtype, shape,
                           static_cast<const char*>(constant.data()) + slots[result.from.offset_slot]);
      }
      results.emplace_back(std::move(tensor), bytes);
    }
    footprint_.peak_bytes = std::max(footprint_.peak_bytes, static_cast<std::int64_t>(std::min(total, 9e18)));
    for (std::size_t i = 0; i < results.size(); ++i) {
      std::tie(registers_[region.results[i].reg], owned_bytes_[region.results[i].reg]) = results[i];
    }
    for (const std::uint32_t reg : region.releases) owned_bytes_[reg] = 0;
  }

  const Module& module_;
  const std::uint32_t function_;
  std::uint32_t pc_ = 0;
  std::vector<Tensor> registers_;
  /// Storage counts for the last register that took it over.
  std::vector<std::int64_t> owned_bytes_;
  Footprint footprint_;
};

}  // namespace

std::optional<Footprint> predict_footprint(const Module& module, std::uint32_t function,
                                           std::span<const InputSketch> inputs) {
  try {
    return Walk(module, function).run(inputs);
  } catch (const TraceFailed&) {
    return std::nullopt;
  }
}

}  // namespace shapevm::compiler
