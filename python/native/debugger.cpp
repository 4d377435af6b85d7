#include "python/native/debugger.hpp"

#include "python/native/arrays.hpp"
#include "python/native/records.hpp"
#include "python/native/runner.hpp"

namespace shapevm::python {
namespace {

Debugger start(const Program& program, const nb::dict& inputs, bool lowered) {
  std::vector<nb::object> owners;
  std::vector<NamedTensor> tensors;
  for (const auto [name, value] : inputs) {
    const ValueInfo& declared = program.inputs()[program.input_index(from_text(name))];
    tensors.push_back({declared.name, borrow_input(value, declared, owners)});
  }
  return {program, tensors, lowered ? Debugger::Mode::lowered : Debugger::Mode::source};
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
    debugger.on_instruction(nullptr);
    if (!callback.is_none()) {
      debugger.on_instruction([callback](const StepInfo& step) {
        return with_gil([&] { return callback(to_python(step)).is(nb::bool_(true)); });
      });
    }
    Stop stop;
    interruptions.during(nb::none(), [&] { stop = (debugger.*command)(); });
    return to_python(stop);
  }

  nb::dict evaluate(nb::handle instruction) {
    const std::string text = from_text(instruction);
    std::vector<NamedTensor> results;
    interruptions.during(nb::none(), [&] { results = debugger.evaluate(text); });
    return to_dict(results);
  }

  void set(nb::handle name, nb::handle array) {
    std::vector<nb::object> owners;
    const Tensor value = borrow_dense(array, owners);
    debugger.set(from_text(name), Tensor::copy_of(value.dtype(), value.shape(), value.data()));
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
  nb::class_<Stepper>(module, "Debugger")
      .def(nb::init<const LoadedProgram&, const nb::dict&, bool>())
      .def("step", &Stepper::move<&Debugger::step>, callback)
      .def("step_phase", &Stepper::move<&Debugger::step_phase>, callback)
      .def("next", &Stepper::move<&Debugger::next>, callback)
      .def("finish", &Stepper::move<&Debugger::finish>, callback)
      .def("resume", &Stepper::move<&Debugger::resume>, callback)
      .def("back", &Stepper::move<&Debugger::back>, callback)
      .def("restart", &Stepper::move<&Debugger::restart>, callback)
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
