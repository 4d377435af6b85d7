#include "python/native/records.hpp"

#include <utility>

#include "python/native/arrays.hpp"

namespace shapevm::python {
namespace {

/// An owned reference. It is no nb::object, whose destructor would run at the thread's exit, without the GIL.
thread_local PyObject* kernel_failure = nullptr;

nb::object record(const char* name) { return nb::module_::import_("shapevm.records").attr(name); }

/// The enumerations of shapevm.records list their members in the order of the C++ ones.
nb::object member(const char* enumeration, int index) { return nb::list(record(enumeration))[index]; }

template <typename T>
nb::object or_none(const std::optional<T>& value) {
  return value ? to_python(*value) : nb::none();
}

void raise(const Error& error) {
  nb::object raised = to_python(error);
  const nb::object cause = nb::steal(std::exchange(kernel_failure, nullptr));
  // KeyboardInterrupt and SystemExit are not the kernel's fault.
  if (cause.is_valid() && error.code() == ErrorCode::custom_operator &&
      PyErr_GivenExceptionMatches(cause.ptr(), PyExc_Exception) == 0) {
    raised = cause;
  } else if (cause.is_valid() && error.code() == ErrorCode::custom_operator) {
    raised.attr("__cause__") = cause;
  }
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
}

}  // namespace

nb::str to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string from_text(nb::handle text) {
  if (!PyUnicode_Check(text.ptr())) nb::raise_type_error("expected a str, not %s", nb::inst_name(text).c_str());
  const auto bytes = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

nb::object to_python(const std::string& text) { return to_text(text); }
nb::object to_python(std::int64_t number) { return nb::int_(number); }

nb::object to_python(const Location& location) {
  return record("Location")(to_text(location.function), location.position, to_text(location.name),
                            to_text(location.text));
}

nb::object to_python(const Clash& clash) {
  return record("Clash")(clash.index, clash.is_element, clash.value, to_text(clash.origin), to_tuple(clash.inputs));
}

nb::object to_python(const OperandFacts& operand) {
  return record("Operand")(to_text(operand.name), to_text(name_of(operand.dtype)), to_tuple(operand.shape),
                           to_tuple(operand.clashes));
}

nb::object to_python(const Error& error) {
  const ErrorDetails& details = error.details();
  const std::optional<BadIndex>& bad = details.index;
  const nb::object index =
      bad ? record("BadIndex")(bad->value, to_tuple(bad->position), bad->lowest, bad->highest) : nb::none();
  return record("Error")(to_text(error.what()), member("ErrorCode", static_cast<int>(error.code()) - 1),
                         to_tuple(details.stack), to_tuple(details.operands), or_none(details.axis), index);
}

nb::object to_python(const Dimension& dimension) {
  return dimension.size || dimension.symbol.empty() ? or_none(dimension.size) : to_python(dimension.symbol);
}

nb::object to_python(const ValueInfo& value) {
  return record("ValueInfo")(to_text(value.name), to_text(name_of(value.dtype)),
                             value.shape ? nb::object(to_tuple(*value.shape)) : nb::none(), value.is_sequence,
                             static_cast<bool>(value.default_value), to_text(name_of(value.kind)));
}

nb::object to_python(const Stats& stats) {
  return record("Stats")(stats.instructions, stats.shape_function_calls, stats.kernel_calls, stats.jit_compilations,
                         stats.peak_bytes, stats.copied_bytes);
}

nb::object to_python(const ProfileRow& row) {
  return record("ProfileRow")(to_text(row.op), to_tuple(row.locations), row.calls, row.shape_seconds,
                              row.allocation_seconds, row.kernel_seconds, row.flops, row.bytes);
}

nb::object to_python(const Profile& profile) {
  return record("Profile")(profile.runs, to_tuple(profile.instructions), to_tuple(profile.operators));
}

nb::object to_python(const Metadata& metadata) {
  nb::dict entries;
  for (const auto& [key, value] : metadata) entries[to_text(key)] = to_text(value);
  return entries;
}

nb::object to_python(const StepInfo& step) {
  return record("Step")(to_python(step.location), step.count, to_text(step.op), to_tuple(step.args),
                        to_tuple(step.outs));
}

nb::object to_python(const Stop& stop) {
  return record("Stop")(member("StopReason", static_cast<int>(stop.reason)),
                        stop.breakpoint != 0 ? to_python(stop.breakpoint) : nb::none(),
                        stop.reg.empty() ? nb::none() : to_python(stop.reg), or_none(stop.error), or_none(stop.last));
}

nb::object to_python(const Breakpoint& breakpoint) {
  return record("Breakpoint")(breakpoint.id, breakpoint.is_watch, to_text(breakpoint.where),
                              to_text(breakpoint.condition), breakpoint.hits);
}

nb::object to_python(const SourceLine& line) {
  return record("SourceLine")(to_python(line.location), line.is_label, line.is_current, line.has_breakpoint);
}

nb::dict to_dict(std::span<const NamedTensor> tensors) {
  nb::dict arrays;
  for (const auto& [name, value] : tensors) arrays[to_text(name)] = copy_to_numpy(value);
  return arrays;
}

void remember_kernel_failure(const nb::python_error& failure) {
  Py_XDECREF(std::exchange(kernel_failure, failure.value().inc_ref().ptr()));
}

void register_error_translator() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise(error);
    }
  });
}

}  // namespace shapevm::python
