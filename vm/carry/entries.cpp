// What a host does to a stream's state between runs. New values are all made before any old one goes.
#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "core/text.hpp"
#include "vm/carry/carried_state.hpp"
#include "vm/carry/roomy.hpp"

namespace shapevm::vm {
namespace {

[[noreturn]] void misuse(std::initializer_list<Piece> pieces) { throw Error(ErrorCode::invalid_argument, cat(pieces)); }

std::size_t run_axis(const Object& tensor) { return tensor.spare_axis == Object::no_axis ? 0 : tensor.spare_axis; }

std::size_t count_of(const Object& tensor, std::size_t first_axis, std::size_t last_axis) {
  return std::accumulate(tensor.shape + first_axis, tensor.shape + last_axis, std::size_t{1}, std::multiplies());
}

/// `to` gets the given rows of `axis`. Both have the same spare axis, which is another one.
void copy_rows(const Object& from, const Object& to, std::size_t axis, std::span<const std::int64_t> rows) {
  const std::size_t along = run_axis(from);
  const Runs source(from, along);
  const Runs target(to, along);
  const auto rows_before = static_cast<std::size_t>(from.shape[axis]);
  const auto* const in = static_cast<const std::byte*>(from.data);
  auto* out = static_cast<std::byte*>(to.data);
  // A row is either several runs, or a block in each entry of a run.
  const std::size_t runs_per_row = axis < along ? count_of(from, axis + 1, along) : 1;
  const std::size_t block = size_of(from.dtype) * count_of(from, axis + 1, from.rank);
  for (std::size_t run = 0; run < target.count; ++run, out += target.stride) {
    if (axis < along) {
      const std::size_t row = run / runs_per_row;
      const std::size_t picked = row / rows.size() * rows_before + static_cast<std::size_t>(rows[row % rows.size()]);
      std::memcpy(out, in + (picked * runs_per_row + run % runs_per_row) * source.stride, source.bytes);
      continue;
    }
    for (std::size_t row = 0; row < target.bytes / block; ++row) {
      const std::size_t picked = row / rows.size() * rows_before + static_cast<std::size_t>(rows[row % rows.size()]);
      std::memcpy(out + row * block, in + run * source.stride + picked * block, block);
    }
  }
}

}  // namespace

Tensor CarriedState::allocate_like(const Object& tensor, const std::int64_t* shape) {
  std::vector<std::int64_t> stored(shape, shape + tensor.rank);
  const std::int64_t spare = tensor.shape[Object::spare_index];
  if (tensor.spare_axis != Object::no_axis) stored[tensor.spare_axis] += spare;
  const Tensor storage = heap_.allocate(tensor.dtype, tensor.rank, shape, checked_bytes(tensor.dtype, stored));
  make_roomy(storage, tensor.spare_axis, spare, tensor.is_narrowed);
  return alias(storage);
}

Tensor CarriedState::clone(const Tensor& tensor) {
  if (tensor.is_sequence()) {
    std::vector<Tensor> items;
    for (const Tensor& item : tensor.items()) items.push_back(clone(item));
    return make_sequence(tensor.dtype(), std::move(items), tensor.kind());
  }
  if (!holds_numbers(tensor)) return kept(tensor);
  const Object& object = *Object::of(tensor);
  Tensor copy = allocate_like(object, object.shape);
  const Runs runs(object, run_axis(object));
  copy_runs(object.data, runs, copy.mutable_data(), runs.stride);
  return copy;
}

void CarriedState::copy_from(const CarriedState& other) {
  std::vector<Entry> entries;
  for (const auto& [value, axis] : other.entries_) entries.push_back({value ? clone(value) : Tensor(), axis});
  entries_.swap(entries);
}

void CarriedState::reset() noexcept {
  for (std::size_t i = 0; i < entries_.size(); ++i) entries_[i] = {{}, (*carries_)[i].growing_axis};
}

void CarriedState::truncate(std::int64_t length) {
  if (length < 0) misuse({"cannot truncate to ", length, " entries"});
  if (is_empty() && length > 0) misuse({"cannot truncate to ", length, " entries: the stream holds nothing yet"});
  std::vector<std::size_t> growing;
  for (std::size_t i = 0; i < entries_.size() && !is_empty(); ++i) {
    const Tensor& value = entries_[i].value;
    if (!holds_numbers(value)) misuse({"cannot truncate ", quote(name_of(i)), ", which is no tensor of numbers"});
    if (Object::of(value)->spare_axis == Object::no_axis) continue;
    const std::int64_t held = value.shape()[Object::of(value)->spare_axis];
    if (length > held) misuse({"cannot truncate to ", length, " entries: ", quote(name_of(i)), " has only ", held});
    growing.push_back(i);
  }
  if (growing.empty() && !is_empty()) misuse({"cannot truncate: none of the carried tensors grows"});
  // The entries that go will be written again, which no other tensor may see.
  for (const std::size_t i : growing) {
    if (!Heap::is_sole(entries_[i].value)) entries_[i].value = clone(entries_[i].value);
  }
  for (const std::size_t i : growing) {
    Object& object = *Object::of(entries_[i].value);
    object.shape[Object::spare_index] += std::exchange(object.shape[object.spare_axis], length) - length;
  }
}

/// The first axis that does not grow and has no fixed size. In a program of fixed sizes, the first of all.
std::optional<std::size_t> CarriedState::batch_axis(std::size_t index) const {
  const auto free_axis = [&](std::size_t i) -> std::optional<std::size_t> {
    const auto& sizes = (*carries_)[i].sizes;
    for (std::size_t axis = 0; sizes && axis < sizes->size(); ++axis) {
      if (!(*sizes)[axis].fixed && entries_[i].growing_axis != axis) return axis;
    }
    return std::nullopt;
  };
  const std::size_t rank = entries_[index].value.shape().size();
  if (const auto axis = free_axis(index)) return *axis < rank ? axis : std::nullopt;
  for (std::size_t i = 0; i < entries_.size() && (*carries_)[index].sizes; ++i) {
    if (free_axis(i)) return std::nullopt;
  }
  return rank > 0 && entries_[index].growing_axis != 0 ? std::optional<std::size_t>(0) : std::nullopt;
}

void CarriedState::select(std::span<const std::int64_t> rows) {
  if (is_empty()) misuse({"cannot select rows: the stream holds nothing yet"});
  std::vector<std::pair<std::size_t, Tensor>> selected;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    const Tensor& value = entries_[i].value;
    if (!holds_numbers(value)) misuse({"cannot select rows of ", quote(name_of(i)), ", which is no tensor of numbers"});
    const std::optional<std::size_t> axis = batch_axis(i);
    if (!axis) continue;
    std::vector<std::int64_t> shape(value.shape().begin(), value.shape().end());
    const std::int64_t count = std::exchange(shape[*axis], std::ssize(rows));
    std::vector<std::int64_t> picked;
    for (const std::int64_t row : rows) {
      if (row < -count || row >= count) {
        throw Error(ErrorCode::index,
                    cat({"row ", row, " is out of range: ", quote(name_of(i)), " has ", count, " rows"}));
      }
      picked.push_back(row < 0 ? row + count : row);
    }
    const Tensor& copy = selected.emplace_back(i, allocate_like(*Object::of(value), shape.data())).second;
    copy_rows(*Object::of(value), *Object::of(copy), *axis, picked);
  }
  if (selected.empty()) misuse({"cannot select rows: none of the carried tensors has a batch axis"});
  for (auto& [index, copy] : selected) entries_[index].value = std::move(copy);
}

}  // namespace shapevm::vm
