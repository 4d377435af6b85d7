// The shapes of results that the graph cannot give: of operators on sequences, and on tensors of unknown rank. Their
// checks are left to the run.
#include "compiler/inference_facts.hpp"
#include "core/limits.hpp"

namespace shapevm::compiler {
namespace {

/// The position of the instruction's `axis` among `rank` axes, if it is one of them.
std::optional<std::ptrdiff_t> axis_of(const vm::Instruction& instruction, std::size_t rank) {
  const std::int64_t axis = instruction.attrs["axis"].integer;
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count || count > limits::rank) return std::nullopt;
  return axis < 0 ? axis + count : axis;
}

}  // namespace

const Fact* FactStore::result_without_rank(const vm::Instruction& instruction, const Facts& operands, vm::Site site) {
  const std::string& name = instruction.op->name;
  if (name == "size") return opaque(DType::int64, {}, site);
  if (name == "shape") return opaque(DType::int64, {any_size}, site);
  if (name != "reshape" && name != "broadcast_to") return nullptr;
  const ops::Value target = operands[1] != nullptr ? operands[1]->value : nullptr;
  if (target == nullptr || target->shape.size() != 1) return nullptr;
  const Dim rank = pool_.simplify(target->shape[0]);
  if (!rank.is_constant() || rank.value() > limits::rank) return nullptr;
  Dims shape = graph_->known_values(target).value_or(Dims(static_cast<std::size_t>(rank.value()), any_size));
  // Smaller numbers may stand for other sizes.
  const std::int64_t least = instruction.attrs["copy_zeros"].flag() ? 1 : 0;
  for (Dim& size : shape) size = range_of(size).lowest >= least ? size : any_size;
  return opaque(instruction.out_types[0].dtype, std::move(shape), site);
}

const Fact* FactStore::sequence_result(const vm::Instruction& instruction, const Facts& operands, vm::Site site) {
  const std::string& name = instruction.op->name;
  const ops::RegisterType type = instruction.out_types[0];
  const auto operand = [&](std::size_t index) { return index < operands.size() ? operands[index] : nullptr; };
  const Fact* first = operand(0);
  Meeting meeting{site};
  const auto with_item = [&](Fact sequence, const Fact* item) {
    const Dim length = sequence.length + 1;
    const Fact single{type, item != nullptr ? item->shape : std::nullopt, nullptr, 1};
    if (sequence.length == 0) return Fact{type, single.shape, nullptr, length};
    sequence.length = 1;
    return Fact{type, merge_sequences(sequence, single, meeting)->shape, nullptr, length};
  };

  if (name == "sequence_empty" || name == "sequence_construct") {
    Fact sequence{type};
    for (const Fact* item : operands) sequence = with_item(sequence, item);
    return keep(sequence);
  }
  if (name == "sequence_length") {
    return first != nullptr ? tensor(graph_->from_dims({first->length}, {})) : opaque(type.dtype, {}, site);
  }
  if (first == nullptr) return unknown(type, site);
  if (name == "sequence_insert") return keep(with_item(*first, operand(1)));

  const bool joins = name == "sequence_concat" || name == "sequence_stack";
  if (joins && first->length == 0 && operand(1) != nullptr) return operand(1);
  if (!first->shape) return unknown(type, site);
  Dims shape = *first->shape;
  if (name == "sequence_at") return opaque(type.dtype, shape, site);

  const std::optional<std::ptrdiff_t> axis = axis_of(instruction, shape.size() + (name == "sequence_stack" ? 1 : 0));
  if (axis && name == "sequence_split") {
    const Dim length = operand(1) == nullptr ? shape[*axis] : unknown(type, site)->length;
    shape[*axis] = operand(1) == nullptr ? 1 : any_size;
    if (operand(1) == nullptr && !instruction.attrs["keepdims"].flag()) shape.erase(shape.begin() + *axis);
    return keep({type, shape, nullptr, length});
  }
  if (!axis || !joins) return unknown(type, site);
  if (name == "sequence_stack") {
    shape.insert(shape.begin() + *axis, first->length);
  } else if (shape[*axis] != any_size) {
    shape[*axis] = shape[*axis] * first->length;
  }
  const Fact* joined = opaque(type.dtype, shape, site);
  return operand(1) == nullptr || equal(first->length, 0) == 0 ? joined : merge(joined, operand(1), meeting);
}

}  // namespace shapevm::compiler
