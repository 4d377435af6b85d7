#include "python/native/arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <nanobind/ndarray.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <new>

#include "python/native/containers.hpp"
#include "python/native/records.hpp"
#include "shapevm/error.hpp"

namespace shapevm::python {
namespace {

static_assert(std::is_same_v<npy_intp, std::int64_t>, "shapes pass between NumPy and tensors as they are");

constexpr nb::dlpack::dtype bfloat16{static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat), 16, 1};

/// The base object of an array that a tensor backs.
struct Storage {
  PyObject header;
  Tensor tensor;
};

PyTypeObject* storage_type = nullptr;

void destroy_storage(PyObject* self) {
  reinterpret_cast<Storage*>(self)->tensor.~Tensor();
  PyObject_Free(self);
  Py_DECREF(storage_type);
}

PyArrayObject* as_array(nb::handle value) { return reinterpret_cast<PyArrayObject*>(value.ptr()); }

nb::object arrays_function(const char* name) { return nb::module_::import_("shapevm._arrays").attr(name); }

/// Looked up on first use, so that ml_dtypes is needed only for its own dtypes, and then kept for ever.
PyArray_Descr* descriptor_of(DType dtype) {
  static PyObject* descriptors[dtype_count];
  PyObject*& known = descriptors[static_cast<std::size_t>(dtype)];
  if (known == nullptr) known = arrays_function("numpy_dtype")(to_text(name_of(dtype))).release().ptr();
  return reinterpret_cast<PyArray_Descr*>(known);
}

nb::object make_array(DType dtype, Tensor::Shape shape, const npy_intp* strides, const void* data, int flags,
                      nb::object base) {
  PyArray_Descr* descriptor = descriptor_of(dtype);
  Py_INCREF(reinterpret_cast<PyObject*>(descriptor));
  nb::object array = nb::steal(PyArray_NewFromDescr(&PyArray_Type, descriptor, static_cast<int>(shape.size()),
                                                    shape.data(), strides, const_cast<void*>(data), flags, nullptr));
  if (!array.is_valid() || PyArray_SetBaseObject(as_array(array), base.release().ptr()) != 0) throw nb::python_error();
  return array;
}

Tensor borrow_array(nb::handle value, DType dtype, std::vector<nb::object>& owners) {
  if (dtype == DType::string) return strings_from(value);
  PyArrayObject* array = as_array(value);
  owners.push_back(nb::borrow(value));
  return Tensor::borrow(dtype, {PyArray_DIMS(array), static_cast<std::size_t>(PyArray_NDIM(array))},
                        PyArray_DATA(array));
}

bool is_dense(nb::handle value, DType dtype) {
  if (!PyArray_CheckExact(value.ptr())) return false;
  PyArrayObject* array = as_array(value);
  PyArray_Descr* wanted = descriptor_of(dtype);
  return PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO) &&
         (PyArray_DESCR(array) == wanted || PyArray_EquivTypes(PyArray_DESCR(array), wanted));
}

Tensor borrow_items(nb::handle list, DType dtype, std::vector<nb::object>& owners) {
  std::vector<Tensor> items;
  for (nb::handle item : list) items.push_back(borrow_array(item, dtype, owners));
  return Tensor::sequence(dtype, std::move(items));
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
  PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy_storage)}, {}};
  PyType_Spec spec = {"shapevm._native.Storage", sizeof(Storage), 0,
                      Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  storage_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  if (storage_type == nullptr) throw nb::python_error();
}

Tensor borrow_input(nb::handle value, const ValueInfo& declared, std::vector<nb::object>& owners) {
  const DType dtype = declared.dtype;
  const ValueKind kind = declared.kind;
  if (kind == ValueKind::tensor && is_dense(value, dtype)) return borrow_array(value, dtype, owners);
  if (is_optional(kind) && value.is_none()) return Tensor::none(dtype);
  const nb::str dtype_name = to_text(name_of(dtype)), name = to_text(declared.name);
  if (const std::optional<DType> keys = key_dtype(kind)) {
    const bool is_list = kind == ValueKind::integer_maps || kind == ValueKind::string_maps;
    const nb::object parts = arrays_function("dense_map")(value, to_text(name_of(*keys)), dtype_name, name, is_list);
    return Tensor::map(borrow_array(nb::object(parts[0]), *keys, owners),
                       borrow_array(nb::object(parts[1]), dtype, owners));
  }
  if (kind == ValueKind::sequence || kind == ValueKind::optional_sequence) {
    return borrow_items(arrays_function("dense_sequence")(value, dtype_name, name), dtype, owners);
  }
  return borrow_array(arrays_function("dense_input")(value, dtype_name, name), dtype, owners);
}

Tensor borrow_dense(nb::handle value, std::vector<nb::object>& owners) {
  if (std::string_view("OSUT").find(from_text(value.attr("dtype").attr("kind"))) != std::string_view::npos)
    return strings_from(value);
  const auto dtype = dtype_named(from_text(value.attr("dtype").attr("name")));
  if (!dtype || !is_dense(value, *dtype)) {
    throw Error(ErrorCode::invalid_argument, "there are no tensors of " + from_text(value.attr("dtype").attr("name")));
  }
  return borrow_array(value, *dtype, owners);
}

nb::object to_numpy(Tensor tensor) {
  if (tensor.is_sequence()) {
    if (tensor.is_none()) return nb::none();
    if (key_dtype(tensor.kind())) return map_to_python(tensor);
    // Items may share storage with one another.
    nb::list items;
    for (const Tensor& item : tensor.items()) items.append(copy_to_numpy(item));
    return items;
  }
  if (tensor.dtype() == DType::string) return strings_to_numpy(tensor);
  Storage* storage = PyObject_New(Storage, storage_type);
  if (storage == nullptr) throw nb::python_error();
  const Tensor& kept = *new (&storage->tensor) Tensor(std::move(tensor));
  nb::object array =
      make_array(kept.dtype(), kept.shape(), nullptr, kept.data(), NPY_ARRAY_WRITEABLE, nb::steal(&storage->header));
  if (kept.dtype() != DType::bfloat16) return array;
  return array.attr("view")(nb::module_::import_("shapevm._bfloat16").attr("Bfloat16Array"));
}

nb::object copy_to_numpy(const Tensor& tensor) {
  return to_numpy(tensor.is_sequence() ? tensor : Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.data()));
}

OutputBuffer buffer_of(nb::handle array, const ValueInfo& declared) {
  if (!PyArray_Check(array.ptr()) || !PyArray_CHKFLAGS(as_array(array), NPY_ARRAY_CARRAY) ||
      !PyArray_EquivTypes(PyArray_DESCR(as_array(array)), descriptor_of(declared.dtype)) ||
      PyDataType_REFCHK(PyArray_DESCR(as_array(array)))) {
    throw Error(ErrorCode::invalid_argument, "the buffer of output '" + declared.name +
                                                 "' must be a writable, C-contiguous NumPy array of " +
                                                 std::string(name_of(declared.dtype)));
  }
  return {PyArray_DATA(as_array(array)), static_cast<std::size_t>(PyArray_NBYTES(as_array(array)))};
}

nb::object filled_part(nb::handle array, const Tensor& output) {
  const Tensor::Shape shape(PyArray_DIMS(as_array(array)), static_cast<std::size_t>(PyArray_NDIM(as_array(array))));
  if (std::ranges::equal(shape, output.shape())) return nb::borrow(array);
  return make_array(output.dtype(), output.shape(), nullptr, output.data(), NPY_ARRAY_WRITEABLE, nb::borrow(array));
}

nb::object bfloat16_to_dlpack(nb::handle bits) {
  const auto source = nb::cast<nb::ndarray<std::uint16_t, nb::device::cpu>>(bits, false);
  const std::vector<std::size_t> shape(source.shape_ptr(), source.shape_ptr() + source.ndim());
  return nb::cast(
      nb::ndarray<nb::array_api>(source.data(), shape.size(), shape.data(), bits, source.stride_ptr(), bfloat16));
}

nb::object bfloat16_from_dlpack(nb::handle value) {
  using Imported = nb::ndarray<nb::ro, nb::device::cpu>;
  Imported imported;
  if (!nb::try_cast(value, imported, false) || imported.dtype() != bfloat16) return nb::none();
  std::vector<npy_intp> strides;
  for (std::size_t axis = 0; axis < imported.ndim(); ++axis) strides.push_back(imported.stride(axis) * 2);
  nb::capsule owner(new Imported(imported), [](void* held) noexcept { delete static_cast<Imported*>(held); });
  return make_array(DType::bfloat16, {imported.shape_ptr(), imported.ndim()}, strides.data(), imported.data(), 0,
                    std::move(owner));
}

}  // namespace shapevm::python
