// Hands a run's results to the host. Each gets storage that nothing else refers to, or lands in the host's buffer.
#include <algorithm>

#include "core/sequence.hpp"
#include "core/text.hpp"
#include "vm/carry/roomy.hpp"
#include "vm/machine.hpp"

namespace shapevm::vm {
namespace {

bool overlaps(const Tensor& tensor, const OutputBuffer& buffer) {
  if (tensor.is_sequence()) {
    return std::ranges::any_of(tensor.items(), [&](const Tensor& item) { return overlaps(item, buffer); });
  }
  const auto first = reinterpret_cast<std::uintptr_t>(tensor.data());
  const auto start = reinterpret_cast<std::uintptr_t>(buffer.data);
  return first < start ? start - first < tensor.bytes() : first - start < buffer.capacity;
}

}  // namespace

Tensor Machine::place_in_buffer(const Region& region, const RegionResult& result) {
  const Instruction& next = executable_.functions[stack_.back().function].code[region.next];
  if (stack_.size() != 1 || region.condition_slot || next.opcode != Opcode::ret) return {};
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const OutputBuffer& buffer = buffers_[i];
    if (next.args[i].kind != Operand::Kind::reg || next.args[i].index != result.reg || buffer.data == nullptr) continue;
    if (reinterpret_cast<std::uintptr_t>(buffer.data) % Heap::alignment != 0) continue;
    if (static_cast<std::size_t>(slots_[result.bytes_slot]) > buffer.capacity) continue;
    if (std::ranges::any_of(entry_inputs_, [&](const Tensor& input) { return overlaps(input, buffer); })) continue;
    return heap_.lend(result.dtype, result.rank, slots_.data() + result.shape_slot, buffer.data);
  }
  return {};
}

void Machine::make_exclusive(Tensor& value) {
  if (Object::of(value)->rank != Object::sequence_rank) return heap_.make_exclusive(value);
  if (Object::of(value)->references.load(std::memory_order_acquire) > 1) {
    value = make_sequence(value.dtype(), {value.items().begin(), value.items().end()}, value.kind());
  }
  constexpr std::int64_t item_cycles = 200;
  ops::Pace pace;
  for (Tensor& item : mutable_items(value)) {
    if (!pace.spend(item_cycles)) return;
    heap_.make_exclusive(item);
  }
}

void Machine::fill_buffers(const Instruction& ret) {
  const std::vector<std::string>& names = executable_.source.functions[stack_.back().function].outputs;
  for (std::size_t i = 0; i < ret.args.size(); ++i) {
    Tensor& value = pending_[i];
    if (buffers_[i].data == nullptr) continue;
    if (value.is_sequence()) {
      throw Error(ErrorCode::invalid_argument,
                  cat({"output ", quote(names[i]), " is a sequence, and takes no buffer"}));
    }
    if (value.dtype() == DType::string) {
      throw Error(ErrorCode::invalid_argument,
                  cat({"output ", quote(names[i]), " holds strings, and takes no buffer"}));
    }
    if (value.bytes() > buffers_[i].capacity) {
      throw Error(ErrorCode::invalid_argument,
                  cat({"output ", quote(names[i]), " is ", value.dtype(), value.shape(), " and needs ", value.bytes(),
                       " bytes, but its buffer has ", buffers_[i].capacity}));
    }
    // It may be a view of an input that the host also gave as a buffer, and so be about to be overwritten.
    const auto is_overwritten_by = [&](const OutputBuffer& buffer) { return overlaps(value, buffer); };
    if (value.data() != buffers_[i].data && std::ranges::any_of(buffers_, is_overwritten_by)) value = heap_.copy(value);
  }
  for (std::size_t i = 0; i < ret.args.size(); ++i) {
    if (buffers_[i].data == nullptr) continue;
    Tensor& value = pending_[i];
    const Object* object = Object::of(value);
    if (object->data != buffers_[i].data) copy_densely(*object, buffers_[i].data);
    value = heap_.lend(object->dtype, object->rank, object->shape, buffers_[i].data);
  }
}

void Machine::take_outputs(std::span<Tensor> outputs, std::span<const char> withheld) {
  const Instruction& ret = current();
  const ops::RunContext::Scope scope(&supervisor_);
  try {
    reserve_pending(outputs.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (withheld.empty() || withheld[i] == 0) pending_[i] = result(i);
    }
    for (; top_ > 0; --top_) heap_.drop(registers_[top_ - 1]);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      heap_.make_dense(pending_[i]);
      if (pending_[i] && (buffers_.empty() || buffers_[i].data == nullptr)) make_exclusive(pending_[i]);
      supervisor_.rethrow_if_stopped();
    }
    stats_.peak_bytes = std::max<std::uint64_t>(stats_.peak_bytes, heap_.live());
    if (!buffers_.empty()) fill_buffers(ret);
    supervisor_.rethrow_if_stopped();
  } catch (...) {
    rethrow_located();
  }

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (pending_[i] && Object::of(pending_[i])->rank != Object::sequence_rank) [[likely]] {
      heap_.export_tensor(pending_[i]);
    } else if (pending_[i]) {
      for (const Tensor& item : pending_[i].items()) heap_.export_tensor(item);
    }
    heap_.drop(outputs[i]);
    outputs[i] = std::move(pending_[i]);
  }
}

}  // namespace shapevm::vm
