#include "compiler/module.hpp"

#include <algorithm>
#include <mutex>

#include "compiler/infer/carries.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/passes.hpp"
#include "compiler/verify/verify.hpp"
#include "core/fork_safe_lock.hpp"
#include "core/limits.hpp"
#include "jit/code_cache.hpp"

namespace shapevm::compiler {
namespace {

vm::Executable prepare(bytecode::Program program, const Options& options) {
  vm::Executable executable = verify(std::move(program), options.custom_operators);
  if (options.optimize) {
    inline_calls(executable);
    hoist_invariants(executable);
    sink_widening(executable);
  }
  if (!options.keep_registers) mark_releases(executable);
  for (vm::Function& function : executable.functions) {
    function.sites = std::make_unique<std::atomic<const vm::Region*>[]>(function.code.size());
  }
  return executable;
}

/// Room for a float32 copy of int8 weights and its packed form, and for tables built from nothing.
std::size_t derived_budget(const vm::Executable& executable) {
  std::size_t bytes = std::size_t{64} << 20;
  for (const Tensor& constant : executable.constants) bytes += 16 * constant.bytes();
  return bytes;
}

std::unordered_set<const void*> find_shared_constants(const vm::Executable& executable) {
  std::unordered_set<const void*> shared;
  for (const vm::Function& function : executable.functions) {
    std::unordered_set<const void*> read;
    for (const vm::Instruction& instruction : function.code) {
      for (const vm::Operand operand : instruction.args) {
        if (operand.kind != vm::Operand::Kind::constant) continue;
        const void* data = executable.constants[operand.index].data();
        if (!read.insert(data).second) shared.insert(data);
      }
    }
  }
  return shared;
}

bool takes_types(const vm::Region& region, std::span<const Tensor> registers) {
  return std::ranges::all_of(
      region.inputs, [&](const vm::RegionInput& input) { return input.accepts(Object::of(registers[input.reg])); });
}

bool is_roomy(const Tensor& tensor) { return tensor && Object::of(tensor)->spare_axis != Object::no_axis; }

/// Whether the VM would run `region` on these registers.
bool applies(const vm::Region& region, std::span<const Tensor> registers) {
  if (!takes_types(region, registers)) return false;
  std::vector<const Object*> inputs;
  for (const vm::RegionInput& input : region.inputs) inputs.push_back(Object::of(registers[input.reg]));
  std::vector<std::int64_t> slots(region.shape_program.slot_count);
  return interpret(region.shape_program, inputs.data(), slots.data()) == 0;
}

}  // namespace

struct Module::State {
  State(bytecode::Program program, Options wanted)
      : options(std::move(wanted)),
        executable(prepare(std::move(program), options)),
        inference(executable, options.entry),
        shared_constants(find_shared_constants(executable)),
        code({options.isa, options.keep_listings, options.perf_map}),
        store(derived_budget(executable)) {}

  TraceRequest request(vm::Site site, std::optional<std::span<const Tensor>> registers) {
    return {executable, inference, store, options.optimize, site, registers};
  }

  std::unique_ptr<vm::Region> lower(Trace& trace) {
    return compiler::lower(trace, {code, store, shared_constants, options.threads, options.allows_bfloat16},
                           options.keep_listings)
        .region;
  }

  /// The region at `site` for the usual broadcast pattern, or null if it must wait for a run.
  const vm::Region* compile_ahead(vm::Site site) {
    const TraceRequest wanted = request(site, std::nullopt);
    try {
      const std::unique_ptr<Trace> trace = Trace::of(wanted);
      if (trace->end == site.pc) return nullptr;
      const vm::Region* region = regions.emplace_back(lower(*trace)).get();
      store.keep_pending();
      executable.functions[site.function].sites[site.pc] = region;
      return region;
    } catch (const TraceFailed&) {
      return nullptr;
    }
  }

  /// Compiles what can be reached from the entry.
  void compile_ahead() {
    std::vector<std::vector<bool>> seen;
    std::vector<vm::Site> pending;
    const auto is_entry = [&](const bytecode::Function& function) { return function.name == options.entry; };
    const std::vector<bytecode::Function>& sources = executable.source.functions;
    const bool has_entry = std::any_of(sources.begin(), sources.end(), is_entry);
    for (std::uint32_t index = 0; index < sources.size(); ++index) {
      seen.emplace_back(executable.functions[index].code.size());
      if (!has_entry || is_entry(sources[index])) pending.push_back({index, 0});
    }
    while (!pending.empty()) {
      const auto [function, pc] = pending.back();
      pending.pop_back();
      if (seen[function][pc]) continue;
      seen[function][pc] = true;
      const std::vector<vm::Instruction>& instructions = executable.functions[function].code;
      const vm::Instruction& instruction = instructions[pc];
      std::uint32_t next = pc + 1;
      if (vm::starts_region(instruction.opcode)) {
        if (const vm::Region* region = compile_ahead({function, pc})) {
          next = region->next;
          if (region->condition_slot) pending.push_back({function, region->otherwise});
        } else if (!options.keep_listings) {
          // The region that a run compiles here will take in the instructions that follow.
          while (options.optimize && instructions[next].opcode <= vm::Opcode::move &&
                 !instructions[next].is_jump_target)
            ++next;
        }
      } else if (instruction.opcode == vm::Opcode::jump || instruction.opcode == vm::Opcode::branch) {
        next = instruction.target;
        if (instruction.opcode == vm::Opcode::branch) pending.push_back({function, instruction.otherwise});
      } else if (instruction.opcode == vm::Opcode::call) {
        pending.push_back({instruction.target, 0});
      }
      if (instruction.opcode != vm::Opcode::ret) pending.push_back({function, next});
    }
    store.drop_pending();
    code.publish();
  }

  const Options options;
  vm::Executable executable;
  const Inference inference;
  const std::unordered_set<const void*> shared_constants;

  /// Guards what follows, and the writing of the sites.
  std::mutex mutex;
  jit::CodeCache code;
  ConstantStore store;
  std::vector<std::unique_ptr<vm::Region>> regions;
  std::unordered_map<std::uint32_t, std::shared_ptr<const std::vector<vm::Carry>>> carries;  ///< By function.
};

Module::Module(bytecode::Program program, Options options)
    : state_(std::make_unique<State>(std::move(program), std::move(options))) {
  state_->compile_ahead();
}

Module::~Module() = default;

const Options& Module::options() const { return state_->options; }
const vm::Executable& Module::executable() const { return state_->executable; }
const Inference& Module::inference() const { return state_->inference; }

std::size_t Module::compilations() const {
  const ForkSafeLock lock(state_->mutex);
  return state_->code.compilations();
}

std::shared_ptr<const std::vector<vm::Carry>> Module::carries(std::uint32_t function, std::vector<vm::Carry> pairs) {
  const ForkSafeLock lock(state_->mutex);
  std::shared_ptr<const std::vector<vm::Carry>>& known = state_->carries[function];
  const auto is_same = [](const vm::Carry& a, const vm::Carry& b) {
    return a.input == b.input && a.output == b.output;
  };
  if (known == nullptr || !std::ranges::equal(*known, pairs, is_same)) {
    infer_carries(state_->executable, function, pairs);
    known = std::make_shared<const std::vector<vm::Carry>>(std::move(pairs));
  }
  return known;
}

Module::Compiled Module::compile(const vm::RunState& run) {
  State& state = *state_;
  const vm::Site site = run.stack.back();
  std::optional<ForkSafeLock> lock(std::in_place, state.mutex);
  // Another thread may have added the variant meanwhile.
  std::atomic<const vm::Region*>* link = &state.executable.functions[site.function].sites[site.pc];
  std::size_t variants = 0;
  TraceRequest request = state.request(site, run.registers);
  for (const vm::Region* region = nullptr; (region = link->load()) != nullptr; ++variants) {
    if (applies(*region, run.registers)) return {region};
    request.missed_variants += takes_types(*region, run.registers) ? 1 : 0;
    link = &const_cast<vm::Region*>(region)->sibling;
  }

  state.store.drop_pending();
  const std::size_t earlier = state.code.compilations();
  std::unique_ptr<vm::Region> region;
  try {
    // Every check may hold while a stride or an offset that spans several instructions overflows.
    for (std::uint32_t limit = UINT32_MAX; !region || !applies(*region, run.registers);) {
      if (limit == site.pc) {
        throw Error(ErrorCode::shape, "a size overflows int64", {vm::locations_of(state.executable, site)});
      }
      const std::unique_ptr<Trace> trace = Trace::of(request, limit);
      if (trace->end == site.pc && std::ranges::any_of(run.registers, is_roomy)) return {};
      if (trace->end == site.pc) {
        throw Error(ErrorCode::unsupported, "this instruction's sizes cannot be worked out before it runs",
                    {vm::locations_of(state.executable, site)});
      }
      region = state.lower(*trace);
      limit = site.pc + (trace->end - site.pc) / 2;
    }
  } catch (const TraceFailed& failure) {
    lock.reset();
    throw explain_check(state.executable, run, failure.instruction, failure.check);
  }
  state.code.publish();
  Compiled compiled{region.get(), nullptr, state.code.compilations() - earlier};
  if (variants >= limits::variants) {
    compiled.owned = std::move(region);
    state.store.drop_pending();
  } else {
    state.store.keep_pending();
    state.regions.push_back(std::move(region));
    link->store(compiled.region, std::memory_order_release);
  }
  return compiled;
}

Error Module::explain(const vm::RunState& run, const vm::Step& step, const ops::Fault& fault) {
  ConstantStore store;
  const TraceRequest request{state_->executable,       state_->inference, store,
                             state_->options.optimize, run.stack.back(),  run.registers};
  const std::uint32_t pc = step.sources.front();
  const std::unique_ptr<Trace> trace = Trace::of(request, pc);
  return explain_fault(state_->executable, run, trace->end == pc ? trace->operands_at(pc) : FailedInstruction{pc, {}},
                       fault);
}

}  // namespace shapevm::compiler
