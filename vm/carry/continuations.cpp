// The run-time half of growing and updating in place: whether anything else could see the change.
#include "ops/kernels/update.hpp"
#include "vm/carry/roomy.hpp"
#include "vm/machine.hpp"

namespace shapevm::vm {

Tensor Machine::new_storage(const Continuation& continuation) {
  const std::int64_t bytes = slots_[continuation.bytes_slot];
  const auto size = static_cast<std::size_t>(bytes);
  Tensor storage =
      rehearsing_ ? heap_.pretend(DType::uint8, 1, &bytes, size) : heap_.allocate(DType::uint8, 1, &bytes, size);
  if (continuation.is_roomy) Heap::use_of(storage)->filled = slots_[continuation.length_slot];
  return storage;
}

Tensor Machine::extend(const Continuation& continuation, const Tensor& earlier, std::size_t axis) {
  const Object& object = *Object::of(earlier);
  const std::int64_t length = slots_[continuation.length_slot];
  const std::int64_t capacity = slots_[continuation.capacity_slot];
  if (length == object.shape[axis]) return Heap::share(earlier);
  Heap::Use* use = Heap::use_of(earlier);
  if (capacity == object.shape[axis] + object.shape[Object::spare_index] && use != nullptr &&
      use->filled == object.shape[axis]) {
    use->filled = length;
    return Heap::share(earlier);
  }
  Tensor storage = new_storage(continuation);
  if (rehearsing_) return storage;
  const Runs runs(object, axis);
  copy_runs(object.data, runs, Object::of(storage)->data, runs.entry_bytes * static_cast<std::size_t>(capacity));
  supervisor_.rethrow_if_stopped();
  stats_.copied_bytes += runs.count * runs.bytes;
  governor_.cycles -= static_cast<std::int64_t>(runs.count * runs.bytes / 4);
  return storage;
}

void Machine::make_continuations(const Region& region, const Tensor* registers) {
  continued_.reserve(region.continuations.size());
  for (const Continuation& continuation : region.continuations) {
    if (continuation.kind == Continuation::Kind::fresh) {
      continued_.push_back({new_storage(continuation), true});
      continue;
    }
    const std::uint32_t index = continuation.from.index;
    const bool is_input = continuation.from.kind == Buffer::Kind::input;
    const Tensor& earlier = is_input ? registers[region.inputs[index].reg] : continued_[index].storage;
    const bool is_private = is_input ? Heap::is_sole(earlier) : continued_[index].is_private;
    if (continuation.kind == Continuation::Kind::extend) {
      Tensor storage = extend(continuation, earlier, region.inputs[index].spare_axis);
      const bool is_new = Object::of(storage) != Object::of(earlier);
      continued_.push_back({std::move(storage), is_new || is_private});
    } else if (is_private && !(Heap::use_of(earlier)->is_state && journal_.is_full())) {
      continued_.push_back({Heap::share(earlier), true});
    } else {
      continued_.push_back({new_storage(continuation), true});
      // The first copy of a host's input is no more than a plain run must make.
      if (Heap::use_of(earlier) != nullptr) stats_.copied_bytes += slots_[continuation.bytes_slot];
    }
  }
}

void Machine::save_overwritten(const Step& step, const ops::KernelArgs& args) {
  if (!Heap::use_of(continued_[*step.updated].storage)->is_state) return;
  auto* const output = static_cast<std::byte*>(args.data[step.pointers.size() - 1]);
  static_cast<const ops::UpdateKernel&>(*step.kernel).report_writes(args, [&](std::int64_t offset, std::int64_t bytes) {
    journal_.save(output + offset, static_cast<std::size_t>(bytes));
  });
  // A report that was cut short must not be followed by the writes.
  supervisor_.rethrow_if_stopped();
}

void Machine::drop_continuations() noexcept {
  for (Continued& continued : continued_) heap_.drop(continued.storage);
  continued_.clear();
}

}  // namespace shapevm::vm
