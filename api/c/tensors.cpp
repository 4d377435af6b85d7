#include "api/c/handles.hpp"
#include "core/text.hpp"
#include "shapevm/files.hpp"

using namespace shapevm;
using namespace shapevm::api;

namespace {

static_assert(static_cast<int>(DType::string) == SHAPEVM_STRING &&
              static_cast<int>(ValueKind::string_maps) == SHAPEVM_KIND_STRING_MAPS && limits::rank == SHAPEVM_MAX_RANK);

bool is_dtype(shapevm_dtype dtype) { return dtype >= SHAPEVM_BOOL && dtype < dtype_count; }

}  // namespace

DType api::checked_dtype(shapevm_dtype dtype) {
  if (!is_dtype(dtype)) throw Error(ErrorCode::invalid_argument, cat({dtype, " is not the number of a dtype"}));
  return static_cast<DType>(dtype);
}

const char* shapevm_dtype_name(shapevm_dtype dtype) {
  return is_dtype(dtype) ? name_of(static_cast<DType>(dtype)).data() : nullptr;
}

size_t shapevm_dtype_size(shapevm_dtype dtype) { return is_dtype(dtype) ? size_of(static_cast<DType>(dtype)) : 0; }

shapevm_status shapevm_tensor_create(shapevm_dtype dtype, size_t rank, const int64_t* shape, const void* data,
                                     shapevm_tensor** tensor, shapevm_error** error) {
  return guarded(error, [&] {
    required(tensor, "tensor");
    const Tensor::Shape sizes = array_of(shape, rank, "shape");
    const DType type = checked_dtype(dtype);
    if (type == DType::string && data != nullptr) {
      throw Error(ErrorCode::invalid_argument, "a tensor of strings is made by shapevm_tensor_strings");
    }
    *tensor = handle_of(data != nullptr ? Tensor::copy_of(type, sizes, data) : Tensor::zeros(type, sizes));
  });
}

shapevm_status shapevm_tensor_borrow(shapevm_dtype dtype, size_t rank, const int64_t* shape, const void* data,
                                     void (*release)(void*), void* context, shapevm_tensor** tensor,
                                     shapevm_error** error) {
  return guarded(error, [&] {
    required(tensor, "tensor");
    *tensor = handle_of(Tensor::borrow(checked_dtype(dtype), array_of(shape, rank, "shape"), data, release, context));
  });
}

shapevm_status shapevm_tensor_sequence(shapevm_dtype dtype, size_t count, shapevm_tensor* const* items,
                                       shapevm_tensor** sequence, shapevm_error** error) {
  return guarded(error, [&] {
    required(sequence, "sequence");
    std::vector<Tensor> tensors;
    for (const shapevm_tensor* item : array_of(items, count, "items")) tensors.push_back(*HostTensor(item));
    *sequence = handle_of(Tensor::sequence(checked_dtype(dtype), tensors));
  });
}

shapevm_status shapevm_tensor_strings(size_t rank, const int64_t* shape, const char* const* texts,
                                      const size_t* lengths, shapevm_tensor** tensor, shapevm_error** error) {
  return guarded(error, [&] {
    required(tensor, "tensor");
    const Tensor::Shape sizes = array_of(shape, rank, "shape");
    std::vector<std::string_view> views;
    for (const char* text : array_of(texts, checked_bytes(DType::uint8, sizes), "texts")) {
      required(text, "a text");
      views.push_back(lengths != nullptr ? std::string_view(text, lengths[views.size()]) : text);
    }
    *tensor = handle_of(Tensor::strings(sizes, views));
  });
}

shapevm_status shapevm_tensor_map(const shapevm_tensor* keys, const shapevm_tensor* values, shapevm_tensor** map,
                                  shapevm_error** error) {
  return guarded(error, [&] {
    required(map, "map");
    *map = handle_of(Tensor::map(*HostTensor(keys), *HostTensor(values)));
  });
}

shapevm_status shapevm_tensor_none(shapevm_dtype dtype, shapevm_tensor** none, shapevm_error** error) {
  return guarded(error, [&] {
    required(none, "none");
    *none = handle_of(Tensor::none(checked_dtype(dtype)));
  });
}

shapevm_status shapevm_tensor_load_npy(const char* path, shapevm_tensor** tensor, shapevm_error** error) {
  return guarded(error, [&] {
    required(tensor, "tensor");
    *tensor = handle_of(load_npy(required(path, "path")));
  });
}

shapevm_status shapevm_tensor_save_npy(const shapevm_tensor* tensor, const char* path, shapevm_error** error) {
  return guarded(error, [&] { save_npy(required(path, "path"), *HostTensor(required(tensor, "tensor"))); });
}

shapevm_tensor* shapevm_tensor_share(const shapevm_tensor* tensor) { return handle_of(*HostTensor(tensor)); }
void shapevm_tensor_free(shapevm_tensor* tensor) { Object::adopt(object_of(tensor)); }

shapevm_dtype shapevm_tensor_dtype(const shapevm_tensor* tensor) {
  return static_cast<shapevm_dtype>(object_of(tensor)->dtype);
}

size_t shapevm_tensor_rank(const shapevm_tensor* tensor) { return HostTensor(tensor)->shape().size(); }
const int64_t* shapevm_tensor_shape(const shapevm_tensor* tensor) { return object_of(tensor)->shape; }
int64_t shapevm_tensor_size(const shapevm_tensor* tensor) { return HostTensor(tensor)->size(); }
const void* shapevm_tensor_data(const shapevm_tensor* tensor) { return object_of(tensor)->data; }
void* shapevm_tensor_mutable_data(shapevm_tensor* tensor) { return object_of(tensor)->data; }
int shapevm_tensor_is_sequence(const shapevm_tensor* tensor) { return HostTensor(tensor)->is_sequence() ? 1 : 0; }

shapevm_kind shapevm_tensor_kind(const shapevm_tensor* tensor) { return static_cast<int>(HostTensor(tensor)->kind()); }

const char* shapevm_tensor_string(const shapevm_tensor* tensor, int64_t position, size_t* length) {
  const HostTensor strings(tensor);
  if (strings->dtype() != DType::string || position < 0 || position >= strings->size()) return nullptr;
  const std::string_view text = strings->string_at(position);
  if (length != nullptr) *length = text.size();
  return text.data();
}

const shapevm_tensor* shapevm_tensor_item(const shapevm_tensor* sequence, size_t index) {
  const std::span<const Tensor> items = HostTensor(sequence)->items();
  return index < items.size() ? reinterpret_cast<const shapevm_tensor*>(Object::of(items[index])) : nullptr;
}
