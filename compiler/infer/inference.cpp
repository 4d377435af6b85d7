#include "compiler/infer/inference.hpp"

#include <algorithm>
#include <unordered_map>

#include "compiler/explain/origins.hpp"
#include "compiler/infer/flow.hpp"
#include "compiler/verify/control_flow.hpp"

namespace shapevm::compiler {

struct Inference::State {
  /// Fills `operands`, unless it finds a failure of function `entry`.
  std::optional<Error> analyze(const vm::Executable& executable, std::optional<std::uint32_t> entry, bool trusts_hints);

  DimPool pool;
  std::unordered_map<const Fact*, Prediction> predictions;  ///< The keys only tell facts apart.
  /// By function, pc and operand.
  std::vector<std::vector<std::vector<const Prediction*>>> operands;
};

std::optional<Error> Inference::State::analyze(const vm::Executable& executable, std::optional<std::uint32_t> entry,
                                               bool trusts_hints) {
  FactStore store(executable, pool, trusts_hints);
  Flow flow(store, {});
  // Callers go first, so that an input with no declared rank can take the rank of its first argument.
  std::vector<std::uint32_t> order = callees_first(executable);
  std::stable_partition(order.begin(), order.end(), [&](std::uint32_t function) { return function != entry; });
  std::vector<Facts> first_arguments(order.size());
  operands.resize(order.size());

  for (; !order.empty(); order.pop_back()) {
    const std::uint32_t function = order.back();
    const std::vector<vm::Instruction>& code = executable.functions[function].code;
    Facts inputs = store.declared_inputs(function, trusts_hints);
    for (std::size_t i = 0; i < first_arguments[function].size(); ++i) {
      const Fact* argument = first_arguments[function][i];
      if (inputs[i]->shape || argument == nullptr || argument->value == nullptr) continue;
      inputs[i] = store.opaque(argument->type.dtype, Dims(argument->shape->size(), any_size), {function, 0});
    }

    std::vector<Facts> seen(code.size());
    std::vector<bool> is_settled(code.size());
    const FlowResult result = flow.run(function, inputs, [&](const Visit& visit) {
      if (visit.stack.size() > 1) return true;
      const std::uint32_t pc = visit.stack[0].pc;
      seen[pc] = visit.operands;
      is_settled[pc] = visit.always_runs && !visit.is_in_loop;
      if (code[pc].opcode == vm::Opcode::call && first_arguments[code[pc].target].empty()) {
        first_arguments[code[pc].target] = visit.operands;
      }
      return true;
    });
    if (result.failure && function == entry) return explain_certain(store, *result.failure, {});

    operands[function].resize(code.size());
    for (std::uint32_t pc = 0; pc < code.size(); ++pc) {
      if (!result.is_complete && !is_settled[pc]) continue;
      for (const Fact* fact : seen[pc]) {
        const std::size_t index = operands[function][pc].size();
        const bool is_register = index >= code[pc].args.size() || code[pc].args[index].kind == vm::Operand::Kind::reg;
        const Prediction*& prediction = operands[function][pc].emplace_back();
        if (!is_register || fact == nullptr || fact->value == nullptr) continue;
        prediction = &predictions.try_emplace(fact, Prediction{fact->type.dtype, *fact->shape}).first->second;
      }
    }
  }
  for (auto& [fact, prediction] : predictions) {
    for (Dim& size : prediction.shape) size = pool.simplify(size);
  }
  return std::nullopt;
}

Inference::Inference(const vm::Executable& executable, std::string_view entry) : state_(std::make_unique<State>()) {
  std::optional<std::uint32_t> entry_index;
  for (std::uint32_t index = 0; index < executable.functions.size(); ++index) {
    if (executable.source.functions[index].name == entry) entry_index = index;
  }
  if (!state_->analyze(executable, entry_index, true)) return;
  // The failure may rest on a hint, which a run is free to break, or on integers that would have wrapped.
  state_ = std::make_unique<State>();
  if (const std::optional<Error> error = state_->analyze(executable, entry_index, false)) throw *error;
}

Inference::~Inference() = default;

const Prediction* Inference::operand(vm::Site site, std::size_t index) const {
  const std::vector<const Prediction*>& predictions = state_->operands[site.function][site.pc];
  return index < predictions.size() ? predictions[index] : nullptr;
}

}  // namespace shapevm::compiler
