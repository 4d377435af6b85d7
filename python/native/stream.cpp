#include "python/native/stream.hpp"

#include "api/streams.hpp"
#include "python/native/arrays.hpp"
#include "python/native/records.hpp"
#include "python/native/runner.hpp"

namespace shapevm::python {
namespace {

using Access = Stream::Access;

/// A long run gives up the GIL, so another thread may come to the stream in the middle of it.
struct NativeStream {
  explicit NativeStream(VM stream) : runner(std::move(stream)) {}

  Runner& idle() {
    if (runner.is_running()) throw Error(ErrorCode::invalid_argument, "the stream is in the middle of a run");
    return runner;
  }
  /// Without the limits of the last run, which were for that run alone.
  VM& vm() {
    VM& stream = idle().vm();
    stream.set_memory_limit({});
    stream.set_instruction_budget({});
    stream.set_timeout({});
    return stream;
  }
  /// `outputs` as a list, unless it is None. None of them may be carried.
  nb::object returned(nb::handle outputs) {
    if (outputs.is_none()) return nb::none();
    const nb::list names(nb::isinstance<nb::str>(outputs) ? nb::make_tuple(outputs) : nb::borrow(outputs));
    for (nb::handle name : names) Access::require_returned(runner.vm(), from_text(name));
    return names;
  }

  Runner runner;
};

/// `carry` is None, or has pairs of names.
VM make_stream(const Program& program, nb::handle carry) {
  if (carry.is_none()) return Stream(program);
  std::vector<Carry> names;
  for (nb::handle pair : carry) names.push_back({from_text(pair[0]), from_text(pair[1])});
  return Stream(program, names);
}

}  // namespace

void bind_stream(nb::module_& module) {
  using Self = NativeStream;
  const auto optional = [](const char* name) { return nb::arg(name).none() = nb::none(); };
  nb::class_<Self>(module, "Stream")
      .def(
          "__init__",
          [](Self* self, const LoadedProgram& program, nb::handle carry) {
            new (self) Self(make_stream(program.program(), carry));
          },
          nb::arg("program"), optional("carry"))
      .def("__init__", [](Self* self, Self& other) { new (self) Self(Access::fork(other.vm())); })
      .def(
          "run",
          [](Self& self, nb::handle inputs, nb::handle outputs, nb::handle out, nb::handle memory_limit,
             nb::handle budget, nb::handle timeout, nb::handle cancel) {
            const nb::object names = self.returned(outputs);
            return self.idle().run(inputs, {names, out, nb::none(), memory_limit, budget, timeout, cancel});
          },
          optional("inputs"), nb::kw_only(), optional("outputs"), optional("out"), optional("memory_limit"),
          optional("budget"), optional("timeout"), optional("cancel"),
          "As `Program.run`, with the state for the carried inputs that are not given, and without the carried "
          "outputs.")
      .def(
          "reset", [](Self& self) { Access::reset(self.vm()); }, "Forgets the state.")
      .def(
          "release_memory", [](Self& self) { self.vm().release_memory(); }, "Frees all but the state.")
      .def(
          "start_profiling", [](Self& self, bool trace) { self.vm().start_profiling(trace); }, nb::arg("trace") = false)
      .def("stop_profiling", [](Self& self) { self.vm().stop_profiling(); })
      .def("profile", [](Self& self) { return to_python(self.vm().profile()); })
      .def("trace", [](Self& self) { return to_text(self.vm().trace()); })
      .def_prop_ro("stats", [](Self& self) { return to_python(self.vm().stats()); })
      .def_prop_ro("length", [](Self& self) { return Access::length(self.vm()); })
      .def("_truncate", [](Self& self, std::int64_t length) { Access::truncate(self.vm(), length); })
      .def("_select",
           [](Self& self, nb::handle rows) {
             std::vector<std::int64_t> numbers;
             for (nb::handle row : rows) numbers.push_back(nb::cast<std::int64_t>(row));
             Access::select(self.vm(), numbers);
           })
      .def("_has_state", [](Self& self) { return Access::has_state(self.vm()); })
      .def("_state", [](Self& self, nb::handle input) { return to_numpy(Access::state(self.vm(), from_text(input))); })
      .def("_carry", [](Self& self) {
        nb::dict names;
        for (const auto& [input, output] : Access::carry(self.runner.vm())) names[to_text(input)] = to_text(output);
        return names;
      });
}

}  // namespace shapevm::python
