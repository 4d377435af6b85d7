// Has a machine rehearse the regions that a run would take, which runs only their shape functions.
#include "compiler/reports/footprint.hpp"

#include <algorithm>
#include <exception>

#include "compiler/lower/lower.hpp"
#include "jit/code_cache.hpp"
#include "vm/machine.hpp"

namespace shapevm::compiler {
namespace {

/// A loop longer than this is not followed to its end.
constexpr std::size_t most_regions = 10'000;

/// A tensor with a shape and no data.
Tensor sketch(DType dtype, Tensor::Shape shape) { return make_view(Tensor::zeros(dtype, {}), dtype, shape, nullptr); }

class Walk final : vm::SiteCompiler {
 public:
  explicit Walk(const Module& module) : module_(module), machine_(module.executable(), *this, 1) {}

  std::optional<Footprint> run(std::uint32_t function, std::span<const InputSketch> inputs) {
    const vm::Executable& executable = module_.executable();
    for (const bytecode::Input& input : executable.source.functions[function].inputs) {
      const InputSketch& given = inputs[held_.size()];
      held_.push_back(given.value ? given.value : sketch(input.dtype, given.shape));
    }
    const std::vector<Tensor> arguments = held_;
    machine_.start(function, arguments);
    for (std::size_t count = 0; count < most_regions + executable.functions[function].code.size(); ++count) {
      const vm::Site site = machine_.stack().back();
      const vm::Instruction& instruction = executable.functions[site.function].code[site.pc];
      if (vm::starts_region(instruction.opcode)) {
        if (!rehearse(site)) break;
      } else if (needs_contents(instruction)) {
        break;
      } else if (machine_.step()) {
        footprint_.peak_bytes =
            static_cast<std::int64_t>(std::min<std::uint64_t>(machine_.stats().peak_bytes, INT64_MAX));
        return footprint_;
      }
    }
    return std::nullopt;
  }

 private:
  // The machine steps only through what is no region.
  Compiled compile(const vm::RunState&) override { std::terminate(); }
  Error explain(const vm::RunState&, const vm::Step&, const ops::Fault&) override { std::terminate(); }

  std::span<Tensor> registers() { return machine_.registers(machine_.stack().size() - 1); }

  bool needs_contents(const vm::Instruction& instruction) {
    if (instruction.opcode != vm::Opcode::branch) return instruction.opcode == vm::Opcode::direct;
    const vm::Operand condition = instruction.args[0];
    return condition.kind == vm::Operand::Kind::reg && registers()[condition.index].data() == nullptr;
  }

  bool rehearse(vm::Site site) {
    // An empty budget folds nothing large, so no weight is touched.
    ConstantStore store;
    jit::CodeCache portable({});
    const std::unordered_set<const void*> none;
    const TraceRequest request{module_.executable(), module_.inference(), store, module_.options().optimize, site,
                               registers()};
    const std::unique_ptr<Trace> trace = Trace::of(request);
    if (trace->end == site.pc) return false;
    const Lowered lowered = lower(*trace, {portable, store, none}, false);
    const vm::Region& region = *lowered.region;
    if (!machine_.rehearse(region)) return false;
    held_.insert(held_.end(), region.constants.begin(), region.constants.end());

    std::vector<std::int64_t> changes;
    for (const Lifetime& buffer : lowered.buffers) {
      const std::int64_t bytes = trace->pool.sample(buffer.bytes).value_or(0);
      changes.resize(std::max(changes.size(), buffer.last + 2));
      changes[buffer.first] += bytes;
      changes[buffer.last + 1] -= bytes;
    }
    std::int64_t live = 0;
    for (const std::int64_t change : changes) footprint_.live_bytes = std::max(footprint_.live_bytes, live += change);
    footprint_.arena_bytes = std::max(footprint_.arena_bytes, machine_.slots()[region.arena_bytes_slot]);
    return true;
  }

  const Module& module_;
  std::vector<Tensor> held_;  ///< The inputs and constants that registers borrow.
  vm::Machine machine_;
  Footprint footprint_;
};

}  // namespace

std::optional<Footprint> predict_footprint(const Module& module, std::uint32_t function,
                                           std::span<const InputSketch> inputs) {
  try {
    return Walk(module).run(function, inputs);
  } catch (const TraceFailed&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace shapevm::compiler
