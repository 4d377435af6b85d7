#include "python/native/runner.hpp"

#include <algorithm>

#include "python/native/arrays.hpp"
#include "python/native/records.hpp"

namespace shapevm::python {
namespace {

/// Interned, so that looking it up in a dict of literals compares pointers alone.
nb::object interned(std::string_view name) {
  PyObject* text = to_text(name).release().ptr();
  PyUnicode_InternInPlace(&text);
  return nb::steal(text);
}

std::optional<std::uint64_t> limit_of(nb::handle value, const char* name) {
  if (value.is_none()) return std::nullopt;
  const Py_ssize_t limit = PyNumber_AsSsize_t(value.ptr(), nullptr);
  if (limit == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  if (limit < 0) throw Error(ErrorCode::invalid_argument, std::string(name) + " cannot be negative");
  return limit;
}

std::optional<std::chrono::nanoseconds> timeout_of(nb::handle value) {
  if (value.is_none()) return std::nullopt;
  // About 30 years, so that the nanoseconds fit an int64.
  constexpr double longest = 1e9;
  const double seconds = PyFloat_AsDouble(value.ptr());
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (!(seconds >= 0)) throw Error(ErrorCode::invalid_argument, "timeout must be 0 seconds or more");
  return std::chrono::nanoseconds(static_cast<std::int64_t>(std::min(seconds, longest) * 1e9));
}

template <typename Action>
struct AtExit {
  Action action;
  ~AtExit() { action(); }
};
template <typename Action>
AtExit(Action) -> AtExit<Action>;

}  // namespace

Runner::Runner(VM vm)
    : vm_(std::move(vm)), inputs_(vm_.program().inputs().size()), outputs_(vm_.program().output_names().size()) {
  const Program& program = vm_.program();
  for (const ValueInfo& input : program.inputs()) input_names_.push_back(interned(input.name));
  for (const std::string& name : program.output_names()) {
    const std::size_t index = output_names_.size();
    output_indices_[output_names_.emplace_back(interned(name))] = index;
  }
  vm_.set_interrupt_poll([this] { return interruptions_.poll(); });
}

void Runner::set_limits(const RunOptions& options) {
  const bool wants_limits = !options.memory_limit.is_none() || !options.budget.is_none() || !options.timeout.is_none();
  if (!wants_limits && !has_limits_) return;
  has_limits_ = true;
  vm_.set_memory_limit(limit_of(options.memory_limit, "memory_limit"));
  vm_.set_instruction_budget(limit_of(options.budget, "budget"));
  vm_.set_timeout(timeout_of(options.timeout));
  has_limits_ = wants_limits;
}

void Runner::gather(nb::handle given) {
  if (given.is_none()) return;
  if (!PyDict_CheckExact(given.ptr())) {
    if (!nb::hasattr(given, "keys")) {
      nb::raise_type_error("the inputs must map names to arrays, and cannot be a %s", nb::inst_name(given).c_str());
    }
    return gather(nb::handle(reinterpret_cast<PyObject*>(&PyDict_Type))(given));
  }
  const std::span<const ValueInfo> declared = vm_.program().inputs();
  Py_ssize_t found = 0;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    PyObject* value = PyDict_GetItemWithError(given.ptr(), input_names_[i].ptr());
    if (value == nullptr && PyErr_Occurred() != nullptr) throw nb::python_error();
    if (value == nullptr) continue;
    inputs_[i] = borrow_input(nb::borrow(value), declared[i], owners_);
    ++found;
  }
  if (found == PyDict_Size(given.ptr())) return;
  for (nb::handle name : given) vm_.program().input_index(from_text(name));
}

std::size_t Runner::output_index(nb::handle name) const {
  if (PyObject* index = PyDict_GetItemWithError(output_indices_.ptr(), name.ptr())) return PyLong_AsSize_t(index);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return vm_.program().output_index(from_text(name));
}

void Runner::choose_outputs(nb::handle names) {
  chosen_.clear();
  if (names.is_none()) {
    for (std::size_t i = 0; i < outputs_.size(); ++i) chosen_.push_back(i);
  } else if (nb::isinstance<nb::str>(names)) {
    chosen_.push_back(output_index(names));
  } else {
    for (nb::handle name : names) chosen_.push_back(output_index(name));
  }
}

void Runner::gather_buffers(nb::handle given) {
  if (!nb::hasattr(given, "keys")) {
    nb::raise_type_error("out must map names to arrays, and cannot be a %s", nb::inst_name(given).c_str());
  }
  buffers_.resize(outputs_.size());
  buffer_arrays_.resize(outputs_.size());
  for (nb::handle name : given) {
    const std::size_t index = output_index(name);
    buffer_arrays_[index] = given[name];
    buffers_[index] = buffer_of(buffer_arrays_[index], vm_.program().outputs()[index]);
  }
}

nb::object Runner::run(nb::handle inputs, const RunOptions& options) {
  is_running_ = true;
  const AtExit reset{[this] {
    for (Tensor& input : inputs_) input = {};
    for (Tensor& output : outputs_) output = {};
    owners_.clear();
    buffers_.clear();
    buffer_arrays_.clear();
    is_running_ = false;
  }};
  set_limits(options);
  gather(inputs);
  choose_outputs(options.outputs);
  if (!options.out.is_none()) gather_buffers(options.out);
  interruptions_.during(
      options.cancel, [this] { buffers_.empty() ? vm_.run(inputs_, outputs_) : vm_.run(inputs_, outputs_, buffers_); });
  nb::dict results;
  for (const std::size_t i : chosen_) {
    if (!outputs_[i]) continue;  // It was named twice, or a stream carries it.
    const bool has_buffer = !buffers_.empty() && buffer_arrays_[i].is_valid();
    const nb::object array =
        has_buffer ? filled_part(buffer_arrays_[i], outputs_[i]) : to_numpy(std::move(outputs_[i]));
    if (PyDict_SetItem(results.ptr(), output_names_[i].ptr(), array.ptr()) != 0) throw nb::python_error();
  }
  return results;
}

struct LoadedProgram::ThreadState {
  /// One per entry function, and one more for each run that a kernel starts inside another.
  std::vector<std::unique_ptr<Runner>> runners;
  Runner* last = nullptr;
};

LoadedProgram::LoadedProgram(Program program)
    : program_(std::move(program)),
      thread_local_(nb::module_::import_("threading").attr("local")()),
      state_key_(interned("state")) {}

nb::object LoadedProgram::thread_capsule() {
  if (PyObject* known = PyObject_GetAttr(thread_local_.ptr(), state_key_.ptr())) return nb::steal(known);
  PyErr_Clear();
  nb::capsule capsule(new ThreadState, [](void* state) noexcept { delete static_cast<ThreadState*>(state); });
  nb::setattr(thread_local_, state_key_, capsule);
  return capsule;
}

Runner& LoadedProgram::idle_runner(ThreadState& state, const std::string& function) {
  auto idle = std::ranges::find_if(state.runners, [&](const std::unique_ptr<Runner>& runner) {
    return !runner->is_running() && runner->vm().program().entry_function() == function;
  });
  if (idle == state.runners.end()) {
    const bool is_entry = function == program_.entry_function();
    idle = state.runners.insert(idle, std::make_unique<Runner>(is_entry ? program_ : program_.with_function(function)));
  }
  return **idle;
}

nb::object LoadedProgram::run(nb::handle inputs, const RunOptions& options) {
  // After a fork, Python drops the other threads' states. This reference keeps one that is in mid-run untouched.
  const nb::object capsule = thread_capsule();
  auto& state = *static_cast<ThreadState*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  const std::string chosen = options.function.is_none() ? std::string() : from_text(options.function);
  const std::string& function = options.function.is_none() ? program_.entry_function() : chosen;
  Runner* runner = &idle_runner(state, function);
  const AtExit note{[&] { state.last = runner; }};
  return runner->run(inputs, options);
}

VM& LoadedProgram::vm() {
  auto& state = *static_cast<ThreadState*>(PyCapsule_GetPointer(thread_capsule().ptr(), nullptr));
  return idle_runner(state, program_.entry_function()).vm();
}

Stats LoadedProgram::stats() {
  const auto& state = *static_cast<ThreadState*>(PyCapsule_GetPointer(thread_capsule().ptr(), nullptr));
  return state.last != nullptr ? state.last->vm().stats() : Stats{};
}

void LoadedProgram::release_memory() {
  for (const auto& runner : static_cast<ThreadState*>(PyCapsule_GetPointer(thread_capsule().ptr(), nullptr))->runners) {
    if (!runner->is_running()) runner->vm().release_memory();
  }
}

}  // namespace shapevm::python
