#include <algorithm>
#include <cstring>
#include <new>

#include "core/object.hpp"
#include "core/sequence.hpp"
#include "core/tensor_source.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm {
namespace {

constexpr std::align_val_t alignment{64};

thread_local TensorSource* current_source = nullptr;

/// The elements follow the header in the same allocation.
struct alignas(64) Owned : Object {};

struct Borrowed : Object {
  void (*on_release)(void*) = nullptr;
  void* context = nullptr;
};

struct View : Object {
  Tensor owner;
};

struct Sequence : Object {
  std::vector<Tensor> items;
};

template <typename Kind>
void destroy_as(Object* object) noexcept {
  delete static_cast<Kind*>(object);
}

Tensor describe(Object* object, DType dtype, Tensor::Shape shape, const void* data) {
  object->dtype = dtype;
  object->rank = static_cast<std::uint8_t>(shape.size());
  object->data = const_cast<void*>(data);
  std::copy(shape.begin(), shape.end(), object->shape);
  return Object::adopt(object);
}

Tensor uninitialized(DType dtype, Tensor::Shape shape) {
  const std::size_t bytes = checked_bytes(dtype, shape);
  if (current_source != nullptr) return current_source->allocate(dtype, shape, bytes);
  void* memory = ::operator new(sizeof(Owned) + bytes, alignment, std::nothrow);
  if (memory == nullptr) {
    throw Error(ErrorCode::out_of_memory, cat({"out of memory: ", dtype, shape, " needs ", bytes, " bytes"}));
  }
  auto* object = new (memory) Owned;
  object->destroy = [](Object* self) noexcept { ::operator delete(self, alignment); };
  return describe(object, dtype, shape, object + 1);
}

}  // namespace

TensorSource::TensorSource() noexcept : outer_(std::exchange(current_source, this)) {}
TensorSource::~TensorSource() { current_source = outer_; }

std::size_t checked_bytes(DType dtype, Tensor::Shape shape) {
  if (shape.size() > limits::rank) {
    throw Error(ErrorCode::limit, cat({"rank ", shape.size(), " is above the limit of ", limits::rank}));
  }
  // Sizes of 0 count as 1, as in NumPy, so that no stride of an empty tensor overflows either.
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) throw Error(ErrorCode::shape, cat({"shape ", shape, " has a negative size"}));
    empty = empty || size == 0;
    if (size != 0 && __builtin_mul_overflow(bytes, size, &bytes)) {
      throw Error(ErrorCode::shape, cat({"the size of ", dtype, shape, " overflows int64"}));
    }
  }
  return empty ? 0 : static_cast<std::size_t>(bytes);
}

Tensor make_view(const Tensor& owner, DType dtype, Tensor::Shape shape, const void* data) {
  checked_bytes(dtype, shape);
  auto* view = new View;
  view->destroy = destroy_as<View>;
  // Views never chain, so that dropping one does not recurse.
  view->owner = owner_of(owner);
  return describe(view, dtype, shape, data);
}

const Tensor& owner_of(const Tensor& tensor) noexcept {
  const Object* object = Object::of(tensor);
  return object->destroy == destroy_as<View> ? static_cast<const View*>(object)->owner : tensor;
}

Tensor make_sequence(DType dtype, std::vector<Tensor> items) {
  auto* sequence = new Sequence;
  sequence->destroy = destroy_as<Sequence>;
  sequence->dtype = dtype;
  sequence->rank = Object::sequence_rank;
  sequence->items = std::move(items);
  return Object::adopt(sequence);
}

std::vector<Tensor>& mutable_items(Tensor& sequence) noexcept {
  return static_cast<Sequence*>(Object::of(sequence))->items;
}

Tensor::Tensor(const Tensor& other) noexcept : object_(other.object_) {
  if (object_ != nullptr) object_->references.fetch_add(1, std::memory_order_relaxed);
}

void Tensor::drop() noexcept {
  // The only holder needs no locked instruction.
  if (object_->references.load(std::memory_order_acquire) == 1 ||
      object_->references.fetch_sub(1, std::memory_order_acq_rel) == 1) {
    object_->destroy(object_);
  }
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor = uninitialized(dtype, shape);
  std::memset(tensor.mutable_data(), 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::copy_of(DType dtype, Shape shape, const void* data) {
  Tensor tensor = uninitialized(dtype, shape);
  std::copy_n(static_cast<const char*>(data), tensor.bytes(), static_cast<char*>(tensor.mutable_data()));
  return tensor;
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data, void (*release)(void*), void* context) {
  if (checked_bytes(dtype, shape) > 0 && data == nullptr) {
    throw Error(ErrorCode::invalid_argument, cat({"the data of a ", dtype, shape, " tensor is null"}));
  }
  auto* object = new Borrowed;
  object->on_release = release;
  object->context = context;
  object->destroy = [](Object* self) noexcept {
    auto* borrowed = static_cast<Borrowed*>(self);
    if (borrowed->on_release != nullptr) borrowed->on_release(borrowed->context);
    delete borrowed;
  };
  return describe(object, dtype, shape, data);
}

Tensor Tensor::sequence(DType dtype, std::span<const Tensor> items) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!items[i] || items[i].is_sequence() || items[i].dtype() != dtype) {
      throw Error(ErrorCode::invalid_argument, cat({"item ", i, " of a sequence is not a tensor of ", dtype}));
    }
  }
  return make_sequence(dtype, {items.begin(), items.end()});
}

DType Tensor::dtype() const noexcept { return object_->dtype; }
Tensor::Shape Tensor::shape() const noexcept { return {object_->shape, is_sequence() ? 0U : object_->rank}; }

std::int64_t Tensor::size() const noexcept {
  std::int64_t count = is_sequence() ? 0 : 1;
  for (const std::int64_t size : shape()) count *= size;
  return count;
}

std::size_t Tensor::bytes() const noexcept { return static_cast<std::size_t>(size()) * size_of(dtype()); }
const void* Tensor::data() const noexcept { return object_->data; }
void* Tensor::mutable_data() noexcept { return object_->data; }
bool Tensor::is_sequence() const noexcept { return object_->rank == Object::sequence_rank; }

std::span<const Tensor> Tensor::items() const noexcept {
  if (!is_sequence()) return {};
  return static_cast<const Sequence*>(object_)->items;
}

}  // namespace shapevm
