// The C++ API's plain structs as the dataclasses of shapevm.records, and Error as shapevm.Error.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "shapevm/debugger.hpp"
#include "shapevm/vm.hpp"

namespace shapevm::python {

namespace nb = nanobind;

/// A model's names need not be UTF-8: such bytes go to Python and back as surrogate escapes, as file names do.
nb::str to_text(std::string_view text);
std::string from_text(nb::handle text);

nb::object to_python(const std::string& text);
nb::object to_python(std::int64_t number);
nb::object to_python(const Location& location);
nb::object to_python(const Clash& clash);
nb::object to_python(const OperandFacts& operand);
nb::object to_python(const Error& error);
nb::object to_python(const Dimension& dimension);
nb::object to_python(const ValueInfo& value);
nb::object to_python(const Stats& stats);
nb::object to_python(const ProfileRow& row);
nb::object to_python(const Profile& profile);
nb::object to_python(const Metadata& metadata);
nb::object to_python(const StepInfo& step);
nb::object to_python(const Stop& stop);
nb::object to_python(const Breakpoint& breakpoint);
nb::object to_python(const SourceLine& line);

template <typename Range>
nb::tuple to_tuple(const Range& range) {
  nb::list items;
  for (const auto& item : range) items.append(to_python(item));
  return nb::tuple(items);
}

/// A dict of copies.
nb::dict to_dict(std::span<const NamedTensor> tensors);

/// Keeps what a Python kernel raised on this thread, to be the cause of the Error that follows.
void remember_kernel_failure(const nb::python_error& failure);

void register_error_translator();

}  // namespace shapevm::python
