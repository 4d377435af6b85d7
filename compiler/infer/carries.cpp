#include "compiler/infer/carries.hpp"

#include <algorithm>

#include "compiler/infer/flow.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

/// Where paths meet, their sizes merge into a symbol that says nothing. So this looks at each path's own result.
class CarryAnalysis {
 public:
  CarryAnalysis(const vm::Executable& executable, std::uint32_t function)
      : code_(executable.functions[function].code),
        declared_(executable.source.functions[function]),
        store_(executable, pool_, true),
        inputs_(store_.declared_inputs(function, true)),
        results_(code_.size()) {
    outputs_ = Flow(store_, {})
                   .run(function, inputs_,
                        [&](const Visit& visit) {
                          if (visit.stack.size() == 1) results_[visit.stack[0].pc] = visit.results;
                          return true;
                        })
                   .outputs;
    for (std::uint32_t pc = 0; pc < code_.size(); ++pc) {
      if (code_[pc].opcode == vm::Opcode::ret) returns_.push_back(pc);
      for (const std::uint32_t reg : code_[pc].outs) writers_.emplace(reg, pc);
    }
    for (std::uint32_t input = 0; input < inputs_.size(); ++input) {
      for (std::uint32_t axis = 0; inputs_[input]->shape && axis < inputs_[input]->shape->size(); ++axis) {
        const Dim size = pool_.simplify((*inputs_[input]->shape)[axis]);
        if (!size.is_constant()) axes_of_size_[size.node()].push_back({input, axis});
      }
    }
  }

  void describe(vm::Carry& carry) {
    check_types(carry);
    const Facts origins = origins_of(carry);
    if (!inputs_[carry.input]->shape || !inputs_[carry.input]->type.is_tensor()) return;
    const Dims before = simplified(pool_, *inputs_[carry.input]->shape);
    carry.sizes.emplace();
    for (const Dim size : before) {
      vm::Carry::Size& described = carry.sizes->emplace_back();
      if (size.is_constant()) {
        described.fixed = size.value();
      } else {
        described.equals = axes_of_size_.at(size.node());
      }
    }
    carry.is_understood = !origins.empty();
    for (const Fact* origin : origins) {
      if (origin == nullptr || !origin->shape || origin->shape->size() != before.size()) {
        carry.is_understood = false;
      } else {
        compare(carry, before, simplified(pool_, *origin->shape));
      }
    }
    if (carry.growing_axis) carry.placeholder.clear();
  }

 private:
  void check_types(const vm::Carry& carry) const {
    const bytecode::Input& input = declared_.inputs[carry.input];
    const Fact* output = carry.output < outputs_.size() ? outputs_[carry.output] : nullptr;
    if (output == nullptr || is_optional(input.kind) || output->type == ops::RegisterType{input.dtype, input.kind})
      return;
    const auto type_text = [](DType dtype, bool is_tensor) { return cat({is_tensor ? "" : "a list of ", dtype}); };
    throw Error(ErrorCode::invalid_argument,
                cat({"output ", quote(declared_.outputs[carry.output]), " is ",
                     type_text(output->type.dtype, output->type.is_tensor()), ", and cannot be carried to input ",
                     quote(input.name), ", which is ", type_text(input.dtype, input.is_tensor())}));
  }

  /// What the output may be, before moves and casts. Notes the dtype of a cast that widens it.
  Facts origins_of(vm::Carry& carry) {
    Facts origins;
    std::vector<vm::Operand> pending;
    std::unordered_set<std::uint32_t> seen;
    for (const std::uint32_t pc : returns_) pending.push_back(code_[pc].args[carry.output]);
    while (!pending.empty()) {
      const vm::Operand operand = pending.back();
      pending.pop_back();
      if (operand.kind == vm::Operand::Kind::constant) origins.push_back(store_.constant(operand.index));
      if (operand.kind != vm::Operand::Kind::reg || !seen.insert(operand.index).second) continue;
      if (operand.index < inputs_.size()) origins.push_back(inputs_[operand.index]);
      for (auto [writer, last] = writers_.equal_range(operand.index); writer != last; ++writer) {
        const vm::Instruction& instruction = code_[writer->second];
        const Facts& results = results_[writer->second];
        if (instruction.opcode == vm::Opcode::move || (instruction.op != nullptr && instruction.op->name == "cast")) {
          pending.push_back(instruction.args[0]);
        } else if (!results.empty()) {
          const Fact* result = results[std::ranges::find(instruction.outs, operand.index) - instruction.outs.begin()];
          origins.push_back(result);
          const DType dtype = result->type.dtype;
          const bool widens =
              declared_.inputs[carry.input].dtype == DType::float32 && is_float(dtype) && size_of(dtype) == 2;
          if (widens) carry.narrow_dtype = dtype;
        }
      }
    }
    return origins;
  }

  void compare(vm::Carry& carry, const Dims& before, const Dims& after) {
    std::vector<std::int64_t> on_free_axes;
    for (std::size_t axis = 0; axis < before.size(); ++axis) {
      if (before[axis].is_constant() || after[axis] == before[axis]) continue;
      if (after[axis].is_constant()) on_free_axes.push_back(after[axis].value());
      const std::vector<std::uint32_t> own = symbols_of(before[axis]);
      for (const std::uint32_t symbol : symbols_of(after[axis])) {
        if (!store_.origins()[symbol].is_input()) carry.is_understood = false;
        if (std::ranges::binary_search(own, symbol)) carry.growing_axis = static_cast<std::uint8_t>(axis);
      }
    }
    // Optimum's merged decoders give such a constant for the encoder's keys, in the branch that only reads them: of the
    // free sizes, the first is 0 and the others are 1.
    if (all_constant(after) && on_free_axes.size() > 1 && on_free_axes[0] == 0 &&
        std::all_of(on_free_axes.begin() + 1, on_free_axes.end(), [](std::int64_t size) { return size == 1; })) {
      carry.placeholder = numbers_of(after);
    }
  }

  const std::vector<vm::Instruction>& code_;
  const bytecode::Function& declared_;
  DimPool pool_;
  FactStore store_;
  Facts inputs_;
  Facts outputs_;
  std::vector<Facts> results_;  ///< By pc.
  std::vector<std::uint32_t> returns_;
  std::unordered_multimap<std::uint32_t, std::uint32_t> writers_;  ///< Of each register.
  std::unordered_map<const DimNode*, std::vector<vm::Carry::InputAxis>> axes_of_size_;
};

}  // namespace

void infer_carries(const vm::Executable& executable, std::uint32_t function, std::vector<vm::Carry>& carries) {
  CarryAnalysis analysis(executable, function);
  for (vm::Carry& carry : carries) analysis.describe(carry);
}

}  // namespace shapevm::compiler
