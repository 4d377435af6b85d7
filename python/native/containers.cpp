#include "python/native/containers.hpp"

#include <string>
#include <vector>

#include "python/native/arrays.hpp"
#include "python/native/records.hpp"

namespace shapevm::python {
namespace {

nb::object checked(PyObject* created) {
  if (created == nullptr) throw nb::python_error();
  return nb::steal(created);
}

/// The elements as Python's own values, in row-major order.
nb::object flat_list(const Tensor& tensor) {
  if (tensor.dtype() != DType::string && tensor.dtype() != DType::int64) {
    return copy_to_numpy(tensor).attr("ravel")().attr("tolist")();
  }
  nb::object list = checked(PyList_New(tensor.size()));
  for (std::int64_t i = 0, size = tensor.size(); i < size; ++i) {
    nb::object item = tensor.dtype() == DType::string ? nb::object(to_text(tensor.string_at(i)))
                                                      : nb::int_(tensor.values<std::int64_t>()[i]);
    PyList_SetItem(list.ptr(), i, item.release().ptr());
  }
  return list;
}

}  // namespace

Tensor strings_from(nb::handle array) {
  std::vector<std::int64_t> shape;
  for (nb::handle size : array.attr("shape")) shape.push_back(nb::cast<std::int64_t>(size));
  std::vector<std::string> texts;
  for (nb::handle item : array.attr("ravel")().attr("tolist")()) {
    if (PyBytes_Check(item.ptr())) {
      texts.emplace_back(PyBytes_AsString(item.ptr()), PyBytes_Size(item.ptr()));
    } else {
      texts.push_back(from_text(checked(PyObject_Str(item.ptr()))));
    }
  }
  return Tensor::strings(shape, std::vector<std::string_view>(texts.begin(), texts.end()));
}

nb::object strings_to_numpy(const Tensor& strings) {
  nb::list shape;
  for (const std::int64_t size : strings.shape()) shape.append(size);
  return nb::module_::import_("numpy").attr("array")(flat_list(strings), "O").attr("reshape")(shape);
}

nb::object map_to_python(const Tensor& map) {
  const Tensor& values = map.items()[1];
  const bool is_list = values.shape().size() == 2;
  const std::int64_t rows = is_list ? values.shape()[0] : 1;
  std::vector<nb::object> keys;
  // A copy of a dict needs neither hashing nor growing.
  const nb::dict pattern;
  for (nb::handle key : flat_list(map.items()[0])) pattern[keys.emplace_back(nb::borrow(key))] = nb::none();

  // A classifier's probabilities are the case that counts.
  const float* floats = values.dtype() == DType::float32 ? values.values<float>().data() : nullptr;
  const nb::object others = values.dtype() == DType::float32 ? nb::object() : flat_list(values);
  nb::object list = checked(PyList_New(rows));
  for (std::int64_t row = 0, position = 0; row < rows; ++row) {
    nb::object entries = checked(PyDict_Copy(pattern.ptr()));
    for (const nb::object& key : keys) {
      const nb::object value =
          checked(others ? PySequence_GetItem(others.ptr(), position) : PyFloat_FromDouble(floats[position]));
      if (PyDict_SetItem(entries.ptr(), key.ptr(), value.ptr()) != 0) throw nb::python_error();
      ++position;
    }
    if (!is_list) return entries;
    PyList_SetItem(list.ptr(), row, entries.release().ptr());
  }
  return list;
}

}  // namespace shapevm::python
