#include "vm/carry/carried_state.hpp"

#include <algorithm>
#include <bit>

#include "core/bytes.hpp"
#include "core/half.hpp"
#include "core/text.hpp"
#include "vm/carry/roomy.hpp"

namespace shapevm::vm {
namespace {

/// The one axis on which `after` is longer than `before`, if they agree on all others.
std::optional<std::uint8_t> grown_axis(Tensor::Shape before, Tensor::Shape after) {
  if (before.size() != after.size()) return std::nullopt;
  const auto [a, b] = std::ranges::mismatch(before, after);
  if (a == before.end() || *b < *a || !std::equal(a + 1, before.end(), b + 1)) return std::nullopt;
  return static_cast<std::uint8_t>(a - before.begin());
}

/// A float32 tensor as a roomy one of `dtype`. Empty if that would change an element.
Tensor narrowed(Heap& heap, const Object& wide, DType dtype, std::uint8_t axis) {
  const Runs runs(wide, axis);
  // Half the bytes for each of twice the entries.
  const Tensor storage = heap.allocate(dtype, wide.rank, wide.shape, runs.count * runs.bytes);
  auto* const narrow = static_cast<std::uint16_t*>(Object::of(storage)->data);
  const auto count = static_cast<std::int64_t>(runs.bytes / sizeof(float));
  for (std::size_t run = 0; run < runs.count; ++run) {
    const std::byte* first = static_cast<const std::byte*>(wide.data) + run * runs.stride;
    for (std::int64_t i = 0; i < count; ++i) {
      const auto number = load_at<float>(first, i);
      const std::uint16_t bits = dtype == DType::float16 ? to_float16(number) : to_bfloat16(number);
      const float back = dtype == DType::float16 ? from_float16(bits) : from_bfloat16(bits);
      if (std::bit_cast<std::uint32_t>(back) != std::bit_cast<std::uint32_t>(number)) return {};
      narrow[static_cast<std::int64_t>(run) * 2 * count + i] = bits;
    }
  }
  make_roomy(storage, axis, wide.shape[axis], true);
  return storage;
}

Tensor host_copy(const Tensor& value) {
  if (value.is_sequence()) {
    std::vector<Tensor> items;
    for (const Tensor& item : value.items()) items.push_back(host_copy(item));
    return make_sequence(value.dtype(), std::move(items), value.kind());
  }
  if (Object::of(value)->spare_axis == Object::no_axis)
    return Tensor::copy_of(value.dtype(), value.shape(), value.data());
  Tensor copy = Tensor::zeros(outward_dtype(*Object::of(value)), value.shape());
  copy_densely(*Object::of(value), copy.mutable_data());
  return copy;
}

}  // namespace

CarriedState::CarriedState(Machine& machine, const bytecode::Function& function, Carries carries)
    : machine_(machine),
      heap_(machine.heap()),
      function_(function),
      carries_(std::move(carries)),
      withheld_(function.outputs.size()),
      entries_(carries_->size()) {
  for (const Carry& carry : *carries_) withheld_[carry.output] = 1;
  reset();
}

bool CarriedState::is_empty() const {
  return std::ranges::none_of(entries_, [](const Entry& entry) { return static_cast<bool>(entry.value); });
}

Tensor CarriedState::copy_of(std::size_t carry) const {
  return entries_[carry].value ? host_copy(entries_[carry].value) : Tensor();
}

std::int64_t CarriedState::length() const {
  for (const auto& [value, axis] : entries_) {
    if (value && Object::of(value)->spare_axis != Object::no_axis) return value.shape()[*axis];
  }
  return 0;
}

Tensor CarriedState::empty_start(const Carry& carry, std::span<const Tensor> given) const {
  const bytecode::Input& input = function_.inputs[carry.input];
  if (input.kind == ValueKind::sequence) return Tensor::sequence(input.dtype, {});
  if (!carry.sizes) return {};
  constexpr std::int64_t open = -1;
  std::vector<std::int64_t> shape;
  for (const Carry::Size& size : *carry.sizes) {
    shape.push_back(size.fixed.value_or(open));
    for (const auto [other, axis] : size.equals) {
      if (shape.back() == open && given[other] && axis < given[other].shape().size()) {
        shape.back() = given[other].shape()[axis];
      }
    }
  }
  // What one run makes and later ones only read, such as the keys of an encoder, is empty where its placeholder is
  // open.
  std::optional<std::size_t> empty_axis = carry.growing_axis;
  for (std::size_t axis = 0; axis < shape.size() && !carry.growing_axis; ++axis) {
    const bool is_free = !(*carry.sizes)[axis].fixed;
    if (carry.placeholder.empty() ? shape[axis] == open : is_free) empty_axis = axis;
  }
  if (!empty_axis) return {};
  shape[*empty_axis] = 0;
  if (const auto unknown = std::ranges::find(shape, open); unknown != shape.end()) {
    throw Error(ErrorCode::invalid_input, cat({"input ", quote(input.name),
                                               " cannot start empty, since no other input tells the size of its axis ",
                                               unknown - shape.begin(), ": give it to the first run"}));
  }
  return Tensor::zeros(input.dtype, shape);
}

std::span<const Tensor> CarriedState::complete(std::span<const Tensor> given) {
  inputs_.assign(given.begin(), given.end());
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    Tensor& input = inputs_[(*carries_)[i].input];
    is_given_.push_back(input || !entries_[i].value ? 1 : 0);
    if (is_given_.back() != 0) continue;
    const Object& state = *Object::of(entries_[i].value);
    input = holds_numbers(entries_[i].value) ? heap_.lend(outward_dtype(state), state.rank, state.shape, state.data)
                                             : entries_[i].value;
  }
  for (const Carry& carry : *carries_) {
    if (inputs_[carry.input] || !function_.inputs[carry.input].default_constant.empty()) continue;
    inputs_[carry.input] = empty_start(carry, inputs_);
  }
  return inputs_;
}

Tensor CarriedState::alias(const Tensor& tensor) {
  const Object& object = *Object::of(tensor);
  Tensor view = heap_.view(tensor, object.dtype, object.rank, object.shape, object.data);
  make_roomy(view, object.spare_axis, object.shape[Object::spare_index], object.is_narrowed);
  return view;
}

void CarriedState::enter() {
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Carry& carry = (*carries_)[i];
    const auto& [value, axis] = entries_[i];
    Tensor& input = machine_.registers(0)[carry.input];
    if (!holds_numbers(input)) continue;
    if (is_given_[i] != 0) {
      if (!axis || *axis >= input.shape().size()) continue;
      const bool is_narrowed = carry.narrow_dtype && input.size() == 0;
      if (is_narrowed) Object::of(input)->dtype = *carry.narrow_dtype;
      make_roomy(input, *axis, 0, is_narrowed);
      continue;
    }
    // What lies beyond the state was truncated, or written by a run that failed.
    const std::uint8_t spare_axis = Object::of(value)->spare_axis;
    if (Heap::is_sole(value))
      *Heap::use_of(value) = {spare_axis != Object::no_axis ? value.shape()[spare_axis] : -1, true};
    input = alias(value);
    bytes += value.bytes();
  }
  machine_.journal().start(bytes);
}

Tensor CarriedState::kept(const Tensor& item) {
  if (item.dtype() == DType::string) return host_copy(item);
  return Heap::use_of(item) != nullptr ? item : heap_.copy(item);
}

CarriedState::Entry CarriedState::adopt(std::size_t index, Tensor value) {
  const Carry& carry = (*carries_)[index];
  const Tensor& before = inputs_[carry.input];
  Entry entry{{}, entries_[index].growing_axis};
  if (value.is_sequence()) {
    std::vector<Tensor> items;
    for (const Tensor& item : value.items()) items.push_back(kept(item));
    return {make_sequence(value.dtype(), std::move(items), value.kind())};
  }
  if (!holds_numbers(value)) return {kept(value)};
  if (!carry.placeholder.empty() && before && std::ranges::equal(value.shape(), carry.placeholder)) {
    value = is_given_[index] != 0 ? heap_.lend(before) : entries_[index].value;
  }
  if (!carry.is_understood && !entry.growing_axis && before)
    entry.growing_axis = grown_axis(before.shape(), value.shape());

  const std::uint8_t axis =
      entry.growing_axis < value.shape().size() ? entry.growing_axis.value_or(Object::no_axis) : Object::no_axis;
  if (Object::of(value)->spare_axis != axis) heap_.make_dense(value);
  if (carry.narrow_dtype && axis != Object::no_axis && value.dtype() == DType::float32) {
    if (Tensor narrow = narrowed(heap_, *Object::of(value), *carry.narrow_dtype, axis)) value = std::move(narrow);
  }
  entry.value = alias(kept(value));
  Object::of(entry.value)->spare_axis = axis;
  return entry;
}

void CarriedState::finish(std::span<Tensor> outputs) {
  std::uint64_t copied = 0;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Entry& next = next_.emplace_back(adopt(i, machine_.result((*carries_)[i].output)));
    const Tensor& before = entries_[i].value;
    const bool has_moved = is_given_[i] == 0 && next.growing_axis && next.value.data() != before.data();
    copied += has_moved ? before.bytes() : 0;
  }
  machine_.take_outputs(outputs, withheld_);
  // The machine counts its own copies, and knows nothing of those that kernels make.
  machine_.stats().copied_bytes = std::max(machine_.stats().copied_bytes, copied);
  machine_.journal().start(0);
  entries_.swap(next_);
}

void CarriedState::leave() noexcept {
  machine_.journal().roll_back();
  for (const std::vector<Entry>* entries : {&entries_, &next_}) {
    for (const Entry& entry : *entries) {
      if (entry.value && holds_numbers(entry.value)) Heap::use_of(entry.value)->is_state = false;
    }
  }
  inputs_.clear();
  is_given_.clear();
  next_.clear();
}

}  // namespace shapevm::vm
