#include "python/native/debugger.hpp"

#include "python/native/arrays.hpp"
#include "python/native/records.hpp"
#include "python/native/runner.hpp"
#include "shapevm/compare.hpp"
#include "shapevm/files.hpp"

namespace shapevm::python {
namespace {

std::vector<NamedTensor> borrow_inputs(const Program& program, const nb::dict& inputs,
                                       std::vector<nb::object>& owners) {
  std::vector<NamedTensor> tensors;
  for (const auto [name, value] : inputs) {
    const ValueInfo& declared = program.inputs()[program.input_index(from_text(name))];
    tensors.push_back({declared.name, borrow_input(value, declared, owners)});
  }
  return tensors;
}

Debugger start(const Program& program, const nb::dict& inputs, bool lowered) {
  std::vector<nb::object> owners;
  return {program, borrow_inputs(program, inputs, owners), lowered ? Debugger::Mode::lowered : Debugger::Mode::source};
}

/// As tuples, which shapevm.compare turns into records.
nb::tuple compare_runs(const LoadedProgram& loaded, const nb::dict& inputs, nb::handle expected, double relative,
                       double absolute) {
  std::vector<nb::object> owners;
  const std::vector<NamedTensor> given = borrow_inputs(loaded.program(), inputs, owners);
  std::vector<NamedTensor> wanted;
  if (!expected.is_none()) {
    for (const auto [name, value] : nb::cast<nb::dict>(expected))
      wanted.push_back({from_text(name), borrow_dense(value, owners)});
  }
  Interruptions interruptions;
  CompareOptions options{.absolute = absolute, .poll = [&] { return interruptions.poll(); }};
  if (relative >= 0) options.relative = relative;
  Comparison comparison;
  interruptions.during(nb::none(), [&] {
    comparison = expected.is_none() ? compare(loaded.program(), given, options)
                                    : compare(loaded.program(), given, wanted, options);
  });
  nb::list registers, unmatched;
  for (const RegisterComparison& one : comparison.registers) {
    nb::list worst;
    for (const std::int64_t index : one.worst) worst.append(index);
    registers.append(nb::make_tuple(to_text(one.name), to_python(one.location), one.agrees(), to_text(one.mismatch),
                                    one.differing, one.size, nb::tuple(worst), one.actual, one.expected,
                                    one.absolute_error, one.relative_error));
  }
  for (const std::string& name : comparison.unmatched) unmatched.append(to_text(name));
  return nb::make_tuple(registers, unmatched, to_text(comparison.report));
}

/// shapevm.Debugger lets one thread in at a time.
struct Stepper {
  Stepper(const LoadedProgram& program, const nb::dict& inputs, bool lowered)
      : debugger(start(program.program(), inputs, lowered)) {
    debugger.set_interrupt_poll([this] { return interruptions.poll(); });
  }

  /// The callback is borrowed for this one command, so that the garbage collector sees every reference to it.
  template <Stop (Debugger::*command)()>
  nb::object move(nb::handle callback) {
    return move_by([&] { return (debugger.*command)(); }, callback);
  }

  nb::object move_by(const std::function<Stop()>& command, nb::handle callback) {
    debugger.on_instruction(nullptr);
    if (!callback.is_none()) {
      debugger.on_instruction([callback](const StepInfo& step) {
        return with_gil([&] { return callback(to_python(step)).is(nb::bool_(true)); });
      });
    }
    Stop stop;
    interruptions.during(nb::none(), [&] { stop = command(); });
    return to_python(stop);
  }

  nb::object until(nb::handle where, nb::handle condition, nb::handle callback) {
    return move_by(
        [this, place = from_text(where), test = from_text(condition)] { return debugger.until(place, test); },
        callback);
  }

  nb::dict evaluate(nb::handle expression, std::size_t frame) {
    const std::string text = from_text(expression);
    std::vector<NamedTensor> results;
    interruptions.during(nb::none(), [&] { results = debugger.evaluate(text, frame); });
    return to_dict(results);
  }

  void set(nb::handle name, nb::handle array, std::size_t frame) {
    std::vector<nb::object> owners;
    const Tensor value = borrow_dense(array, owners);
    debugger.set(from_text(name), Tensor::copy_of(value.dtype(), value.shape(), value.data()), frame);
  }

  nb::dict dimensions() const {
    nb::dict sizes;
    for (const auto& [name, value] : debugger.dimensions()) sizes[to_text(name)] = value;
    return sizes;
  }

  Debugger debugger;
  Interruptions interruptions;
};

}  // namespace

void bind_debugger(nb::module_& module) {
  const auto callback = nb::arg("callback").none();
  module.def("compare", compare_runs, nb::arg("program"), nb::arg("inputs"), nb::arg("expected").none(),
             nb::arg("relative"), nb::arg("absolute"));
  module.def("load_safetensors", [](nb::handle path) { return to_dict(load_safetensors(from_text(path))); });
  module.def("registers", [](const LoadedProgram& loaded) {
    nb::list names;
    for (const std::string& name : register_names(loaded.program())) names.append(to_text(name));
    return names;
  });
  nb::class_<Stepper>(module, "Debugger")
      .def(nb::init<const LoadedProgram&, const nb::dict&, bool>())
      .def("step", &Stepper::move<&Debugger::step>, callback)
      .def("step_phase", &Stepper::move<&Debugger::step_phase>, callback)
      .def("next", &Stepper::move<&Debugger::next>, callback)
      .def("finish", &Stepper::move<&Debugger::finish>, callback)
      .def("resume", &Stepper::move<&Debugger::resume>, callback)
      .def("back", &Stepper::move<&Debugger::back>, callback)
      .def("resume_back", &Stepper::move<&Debugger::resume_back>, callback)
      .def("until", &Stepper::until, nb::arg("where"), nb::arg("condition"), callback)
      .def("restart",
           [](Stepper& self, const LoadedProgram& program, const nb::dict& inputs) {
             std::vector<nb::object> owners;
             return to_python(self.debugger.restart(borrow_inputs(program.program(), inputs, owners)));
           })
      .def("interrupt", [](Stepper& self) { self.debugger.interrupt(); })
      .def("add_breakpoint",
           [](Stepper& self, nb::handle where, nb::handle condition) {
             return self.debugger.add_breakpoint(from_text(where), from_text(condition));
           })
      .def("add_watch", [](Stepper& self, nb::handle name) { return self.debugger.add_watch(from_text(name)); })
      .def("remove_breakpoint", [](Stepper& self, int id) { self.debugger.remove_breakpoint(id); })
      .def("breakpoints", [](Stepper& self) { return to_tuple(self.debugger.breakpoints()); })
      .def("set_history_limit", [](Stepper& self, std::size_t bytes) { self.debugger.set_history_limit(bytes); })
      .def("history_size", [](Stepper& self) { return self.debugger.history_size(); })
      .def("outputs", [](Stepper& self) { return to_dict(self.debugger.outputs()); })
      .def("current",
           [](Stepper& self) {
             const std::optional<StepInfo> step = self.debugger.current();
             return step ? to_python(*step) : nb::none();
           })
      .def("phase", [](Stepper& self) { return static_cast<int>(self.debugger.phase()); })
      .def("pending_results", [](Stepper& self) { return to_tuple(self.debugger.pending_results()); })
      .def("backtrace", [](Stepper& self) { return to_tuple(self.debugger.backtrace()); })
      .def("listing", [](Stepper& self, nb::handle name) { return to_tuple(self.debugger.listing(from_text(name))); })
      .def("assembly", [](Stepper& self) { return to_text(self.debugger.assembly()); })
      .def("registers", [](Stepper& self, std::size_t frame) { return to_tuple(self.debugger.registers(frame)); })
      .def("constants", [](Stepper& self) { return to_tuple(self.debugger.constants()); })
      .def("get", [](Stepper& self, nb::handle name,
                     std::size_t frame) { return to_numpy(self.debugger.get(from_text(name), frame)); })
      .def("set", &Stepper::set)
      .def("dimensions", &Stepper::dimensions)
      .def("evaluate", &Stepper::evaluate);
}

}  // namespace shapevm::python
