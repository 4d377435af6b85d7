#include <algorithm>
#include <cstring>
#include <new>

#include "core/object.hpp"
#include "core/sequence.hpp"
#include "core/strings.hpp"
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
  ValueKind kind = ValueKind::sequence;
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

/// With `extra` bytes after the elements.
Tensor uninitialized(DType dtype, Tensor::Shape shape, std::size_t extra = 0) {
  const std::size_t bytes = checked_bytes(dtype, shape) + extra;
  if (current_source != nullptr) return current_source->allocate(dtype, shape, bytes);
  void* memory = ::operator new(sizeof(Owned) + bytes, alignment, std::nothrow);
  if (memory == nullptr) {
    throw Error(ErrorCode::out_of_memory, cat({"out of memory: ", dtype, shape, " needs ", bytes, " bytes"}));
  }
  auto* object = new (memory) Owned;
  object->destroy = [](Object* self) noexcept { ::operator delete(self, alignment); };
  return describe(object, dtype, shape, object + 1);
}

std::vector<std::int64_t> shape_from(Tensor::Sizes sizes) {
  std::vector<std::int64_t> shape;
  for (const Tensor::Size size : sizes) shape.push_back(size.value);
  return shape;
}

[[noreturn]] void misuse(std::initializer_list<Piece> pieces) { throw Error(ErrorCode::invalid_argument, cat(pieces)); }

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

Tensor make_strings(Tensor::Shape shape, const std::function<std::string_view(std::int64_t)>& text_at) {
  const auto count = static_cast<std::int64_t>(checked_bytes(DType::string, shape) / size_of(DType::string));
  const auto record_bytes = [](std::string_view text) {
    return text.empty() ? 0 : sizeof text.size() + text.size() + 1;
  };
  std::size_t extra = 0;
  for (std::int64_t i = 0; i < count; ++i) extra += record_bytes(text_at(i));
  Tensor tensor = uninitialized(DType::string, shape, extra);
  char* record = static_cast<char*>(tensor.mutable_data()) + tensor.bytes();
  for (std::int64_t i = 0; i < count; ++i) {
    const std::string_view text = text_at(i);
    store_at<const char*>(tensor.mutable_data(), i, text.empty() ? nullptr : record);
    if (text.empty()) continue;
    store_at(record, 0, text.size());
    *std::copy(text.begin(), text.end(), record + sizeof text.size()) = 0;
    record += record_bytes(text);
  }
  return tensor;
}

Tensor make_sequence(DType dtype, std::vector<Tensor> items, ValueKind kind) {
  auto* sequence = new Sequence;
  sequence->kind = kind;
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

Tensor make_unfilled(DType dtype, Tensor::Shape shape) { return uninitialized(dtype, shape); }

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor = uninitialized(dtype, shape);
  std::memset(tensor.mutable_data(), 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::copy_of(DType dtype, Shape shape, const void* data) {
  if (dtype == DType::string) return make_strings(shape, [&](std::int64_t i) { return shapevm::string_at(data, i); });
  Tensor tensor = uninitialized(dtype, shape);
  std::copy_n(static_cast<const char*>(data), tensor.bytes(), static_cast<char*>(tensor.mutable_data()));
  return tensor;
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data, void (*release)(void*), void* context) {
  if (dtype == DType::string) misuse({"strings cannot be borrowed: a tensor of them is made from copies"});
  if (checked_bytes(dtype, shape) > 0 && data == nullptr) misuse({"the data of a ", dtype, shape, " tensor is null"});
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

Tensor Tensor::strings(Shape shape, std::span<const std::string_view> texts) {
  const std::size_t count = checked_bytes(DType::string, shape) / size_of(DType::string);
  if (texts.size() != count) misuse({"string", shape, " has ", count, " elements, not ", texts.size()});
  return make_strings(shape, [&](std::int64_t i) { return texts[i]; });
}

Tensor Tensor::zeros(DType dtype, Sizes shape) { return zeros(dtype, shape_from(shape)); }
Tensor Tensor::copy_of(DType dtype, Sizes shape, const void* data) { return copy_of(dtype, shape_from(shape), data); }
Tensor Tensor::borrow(DType dtype, Sizes shape, const void* data, void (*release)(void*), void* context) {
  return borrow(dtype, shape_from(shape), data, release, context);
}
Tensor Tensor::strings(Sizes shape, std::span<const std::string_view> texts) {
  return strings(shape_from(shape), texts);
}

Tensor Tensor::map(Tensor keys, Tensor values) {
  if (!keys || keys.shape().size() != 1 || (keys.dtype() != DType::int64 && keys.dtype() != DType::string)) {
    misuse({"the keys of a map must be a vector of int64 or strings"});
  }
  const std::size_t rank = values ? values.shape().size() : 0;
  if (rank < 1 || rank > 2 || values.shape().back() != keys.size()) {
    misuse({"the values for ", keys.size(), " keys must be a vector of that length, or a matrix of such rows"});
  }
  const ValueKind kind = keys.dtype() == DType::string ? (rank == 1 ? ValueKind::string_map : ValueKind::string_maps)
                                                       : (rank == 1 ? ValueKind::integer_map : ValueKind::integer_maps);
  const DType dtype = values.dtype();
  return make_sequence(dtype, {std::move(keys), std::move(values)}, kind);
}

Tensor Tensor::none(DType dtype) { return make_sequence(dtype, {}, ValueKind::optional_tensor); }

Tensor Tensor::sequence(DType dtype, std::span<const Tensor> items) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!items[i] || items[i].is_sequence() || items[i].dtype() != dtype) {
      misuse({"item ", i, " of a sequence is not a tensor of ", dtype});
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

std::string_view Tensor::string_at(std::int64_t position) const {
  if (dtype() != DType::string) misuse({"a tensor of ", dtype(), " holds no strings"});
  if (position < 0 || position >= size()) misuse({"string ", position, " is out of range for ", size(), " elements"});
  return shapevm::string_at(data(), position);
}

void Tensor::refuse_element_type() const {
  misuse({"the elements of a tensor of ", dtype(), " cannot be read as that C++ type",
          dtype() == DType::string ? ": use string_at" : ""});
}

ValueKind Tensor::kind() const noexcept {
  return is_sequence() ? static_cast<const Sequence*>(object_)->kind : ValueKind::tensor;
}

bool Tensor::fits(ValueKind wanted) const noexcept {
  if (!is_optional(wanted)) return kind() == wanted;
  return is_none() || kind() == (wanted == ValueKind::optional_tensor ? ValueKind::tensor : ValueKind::sequence);
}

std::span<const Tensor> Tensor::items() const noexcept {
  if (!is_sequence()) return {};
  return static_cast<const Sequence*>(object_)->items;
}

}  // namespace shapevm
