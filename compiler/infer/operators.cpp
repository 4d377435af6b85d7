// The shapes of results that the graph cannot give: of operators on sequences, and where a rank or an axis is not
// known. Their checks are left to the run.
#include "compiler/infer/facts.hpp"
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

/// For an operator whose axes are not known until it runs: the result's rank, if the number of axes decides it.
std::optional<std::int64_t> rank_for_any_axes(const vm::Instruction& instruction, std::int64_t rank,
                                              std::optional<std::int64_t> axis_count) {
  const std::string& name = instruction.op->name;
  const bool reduces = name.starts_with("reduce_");
  if (name == "strided_slice" || name == "pad" || (reduces && instruction.attrs["keepdims"].flag())) return rank;
  if (axis_count.value_or(0) == 0) return std::nullopt;
  if (name == "expand_dims") return rank + *axis_count;
  return reduces || name == "squeeze" ? std::optional(rank - *axis_count) : std::nullopt;
}

}  // namespace

const Fact* FactStore::undecided_result(const vm::Instruction& instruction, const Facts& operands, vm::Site site) {
  if (instruction.outs.size() != 1 || instruction.op->is_custom || operands.empty()) return nullptr;
  const std::string& name = instruction.op->name;
  const DType dtype = instruction.out_types[0].dtype;
  if (name == "size") return opaque(dtype, {}, site);
  if (name == "shape") return opaque(dtype, {any_size}, site);

  const ops::Value first = operands[0] != nullptr ? operands[0]->value : nullptr;
  const ops::Value list = operands.size() > 1 && operands[1] != nullptr ? operands[1]->value : nullptr;
  const Dim length = list != nullptr ? product(list->shape) : Dim(0);
  const bool is_counted = list != nullptr && length.is_constant() && length.value() <= limits::rank;
  const auto with_rank = [](std::int64_t rank) { return Dims(static_cast<std::size_t>(rank), any_size); };
  if ((name == "reshape" || name == "broadcast_to") && is_counted) {
    Dims shape = graph_.known_values(list).value_or(with_rank(length.value()));
    // Smaller numbers may stand for other sizes.
    const std::int64_t least = instruction.attrs["copy_zeros"].flag() ? 1 : 0;
    for (Dim& size : shape) size = range_of(size).lowest >= least ? size : any_size;
    return opaque(dtype, std::move(shape), site);
  }
  if (first == nullptr) return nullptr;
  if (name == "cumsum") return opaque(dtype, first->shape, site);
  const auto rank =
      rank_for_any_axes(instruction, ops::rank_of(first), is_counted ? std::optional(length.value()) : std::nullopt);
  return rank >= 0 && rank <= limits::rank ? opaque(dtype, with_rank(*rank), site) : nullptr;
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
    return first != nullptr ? tensor(graph_.from_dims({first->length}, {})) : opaque(type.dtype, {}, site);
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
