// shapevm._native: loading, and the bindings that the package's Python classes build on.
#include <cstring>

#include "core/text.hpp"
#include "python/native/arrays.hpp"
#include "python/native/debugger.hpp"
#include "python/native/records.hpp"
#include "python/native/runner.hpp"
#include "python/native/stream.hpp"
#include "shapevm/custom_operator.hpp"
#include "shapevm/library.hpp"

namespace shapevm::python {
namespace {

std::vector<std::string> texts_of(nb::handle items) {
  std::vector<std::string> texts;
  for (nb::handle item : items) texts.push_back(from_text(nb::str(item)));
  return texts;
}

template <typename T>
std::vector<T> numbers_of(nb::handle items) {
  std::vector<T> numbers;
  for (nb::handle item : items) numbers.push_back(nb::cast<T>(item));
  return numbers;
}

DType dtype_of(nb::handle name) {
  const auto dtype = dtype_named(from_text(name));
  if (!dtype) throw Error(ErrorCode::invalid_argument, quote(from_text(name)) + " is not a dtype");
  return *dtype;
}

AttributeValue attribute_of(nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return nb::cast<bool>(value);
  if (nb::isinstance<nb::int_>(value)) return nb::cast<std::int64_t>(value);
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) return from_text(value);
  for (nb::handle item : value) {
    if (nb::isinstance<nb::float_>(item)) return numbers_of<double>(value);
  }
  return numbers_of<std::int64_t>(value);
}

struct AttributeToPython {
  nb::object operator()(const std::string& text) const { return to_text(text); }
  template <typename T>
  nb::object operator()(const std::vector<T>& numbers) const {
    nb::list items;
    for (T number : numbers) items.append(number);
    return items;
  }
  nb::object operator()(auto number) const { return nb::cast(number); }
};

/// The kernel gets copies, because Python code can keep an array for longer than the VM keeps its memory.
void call_kernel(nb::handle op, const KernelContext& call) {
  try {
    nb::list inputs, shapes;
    nb::dict attributes;
    for (const KernelOperand& input : call.inputs()) {
      inputs.append(to_numpy(Tensor::copy_of(input.dtype, input.shape, input.data)));
    }
    for (const KernelOperand& output : call.outputs()) shapes.append(to_tuple(output.shape));
    for (nb::handle name : op.attr("attributes")) {
      attributes[name] = std::visit(AttributeToPython(), call.attribute(from_text(name)));
    }
    const nb::object results = op.attr("_call")(inputs, attributes, shapes);
    std::vector<nb::object> owners;
    for (std::size_t i = 0; i < call.outputs().size(); ++i) {
      const KernelOperand& output = call.outputs()[i];
      const Tensor result = borrow_dense(nb::object(results[i]), owners);
      const std::size_t bytes = static_cast<std::size_t>(output.size) * size_of(output.dtype);
      if (result.bytes() != bytes) throw std::runtime_error("a result does not have the size that the rule gives");
      if (bytes > 0) std::memcpy(output.data, result.data(), bytes);
    }
  } catch (const nb::python_error& failure) {
    remember_kernel_failure(failure);
    throw std::runtime_error(
        cat({from_text(failure.type().attr("__name__")), ": ", from_text(nb::str(failure.value()))}));
  }
}

/// `op` is a shapevm.Operator, which shapevm.Program keeps alive where the garbage collector can see it.
CustomOperator operator_of(nb::handle op) {
  CustomOperator custom(from_text(op.attr("name")));
  for (nb::handle input : op.attr("_declared_inputs")()) {
    if (input[1].is_none()) {
      custom.sizes_input(from_text(input[0]), texts_of(input[2]));
    } else {
      custom.input(from_text(input[0]), dtype_of(input[1]), texts_of(input[2]));
    }
  }
  for (nb::handle item : op.attr("attributes").attr("items")())
    custom.attribute(from_text(item[0]), attribute_of(item[1]));
  for (const std::string& condition : texts_of(op.attr("requires"))) custom.require(condition);
  for (nb::handle output : op.attr("_declared_outputs")()) custom.output(dtype_of(output[0]), texts_of(output[1]));
  custom.kernel([op](const KernelContext& call) { with_gil([&] { call_kernel(op, call); }); });
  return custom;
}

LoadOptions options_of(const nb::dict& given) {
  LoadOptions options;
  options.optimize(nb::cast<bool>(given["optimize"])).perf_map(nb::cast<bool>(given["perf_map"]));
  options.threads(nb::cast<int>(given["threads"])).function(from_text(given["function"]));
  if (!given["directory"].is_none()) options.directory(from_text(given["directory"]));
  // A pickle of version 1.0 has neither of the next two.
  const std::string precision = from_text(given.attr("get")("precision", "float32"));
  if (precision != "float32" && precision != "bf16") {
    throw Error(ErrorCode::invalid_argument, "precision is 'float32' or 'bf16', not " + quote(precision));
  }
  options.precision(precision == "bf16" ? Precision::bfloat16 : Precision::float32);
  if (const nb::object seed = given.attr("get")("seed"); !seed.is_none()) options.seed(nb::cast<std::uint64_t>(seed));
  if (!given["isa"].is_none()) {
    const std::string name = from_text(given["isa"]);
    const auto isa = isa_named(name);
    if (!isa) throw Error(ErrorCode::invalid_argument, "isa is 'portable', 'avx2' or 'avx512', not " + quote(name));
    options.isa(*isa);
  }
  for (nb::handle name : given["outputs"]) options.add_output(from_text(name));
  for (nb::handle op : given["operators"]) options.add_operator(operator_of(op));
  return options;
}

/// `source` is a path or the bytes of a program.
Program load(nb::handle source, const nb::dict& given) {
  const LoadOptions options = options_of(given);
  const bool is_path = !nb::isinstance<nb::bytes>(source);
  const std::string path = is_path ? from_text(source) : "";
  const nb::bytes bytes = is_path ? nb::bytes("") : nb::borrow<nb::bytes>(source);
  const std::string_view content(bytes.c_str(), bytes.size());
  std::optional<Program> program;
  Interruptions interruptions;
  interruptions.during(nb::none(), [&] {
    interruptions.release_gil();
    program = is_path ? Program::load(path, options) : Program::from_memory(content, options);
  });
  return *program;
}

/// Each of `given` is (name, shape, None or a dense array).
std::vector<InputShape> shapes_of(nb::handle given, std::vector<nb::object>& owners) {
  std::vector<InputShape> shapes;
  for (nb::handle each : given) {
    const nb::object value = each[2];
    shapes.push_back({from_text(each[0]), numbers_of<std::int64_t>(each[1]),
                      value.is_none() ? Tensor() : borrow_dense(value, owners)});
  }
  return shapes;
}

template <std::string (Program::*text)() const>
nb::str text_of(const LoadedProgram& self) {
  return to_text((self.program().*text)());
}

constexpr const char* run_help =
    R"(Runs the program on a mapping of input names to arrays, and gives a dict of new arrays.

`outputs` names the declared outputs to give, by default all. `out` maps names of outputs to arrays that take them in
place of new ones. Any number of threads may call it at once. `memory_limit` is in bytes, `budget` in instructions and
`timeout` in seconds. `cancel` is a `threading.Event`. Each of them, like any other failure, raises `shapevm.Error`.)";

void bind_program(nb::module_& module) {
  using Self = LoadedProgram;
  const auto optional = [](const char* name) { return nb::arg(name).none() = nb::none(); };
  nb::class_<Self>(module, "Program")
      .def("__init__",
           [](Self* self, nb::handle source, const nb::dict& options) { new (self) Self(load(source, options)); })
      .def(
          "run",
          [](Self& self, nb::handle inputs, nb::handle outputs, nb::handle out, nb::handle function,
             nb::handle memory_limit, nb::handle budget, nb::handle timeout, nb::handle cancel) {
            return self.run(inputs, {outputs, out, function, memory_limit, budget, timeout, cancel});
          },
          optional("inputs"), nb::kw_only(), optional("outputs"), optional("out"), optional("function"),
          optional("memory_limit"), optional("budget"), optional("timeout"), optional("cancel"), run_help)
      .def("release_memory", &Self::release_memory, "Frees what this thread's VM keeps for its next run.")
      .def(
          "start_profiling", [](Self& self, bool trace) { self.vm().start_profiling(trace); }, nb::arg("trace") = false,
          "Times this thread's runs from now on, and forgets earlier ones. `trace` keeps the events too.")
      .def("stop_profiling", [](Self& self) { self.vm().stop_profiling(); })
      .def(
          "profile", [](Self& self) { return to_python(self.vm().profile()); },
          "Where this thread's profiled runs spent their time.")
      .def(
          "trace", [](Self& self) { return to_text(self.vm().trace()); }, "Their events as JSON, which Perfetto opens.")
      .def(
          "declared_shape",
          [](Self& self, nb::handle output) {
            const auto shape = self.program().declared_shape(from_text(output));
            return shape ? nb::object(to_tuple(*shape)) : nb::none();
          },
          "The shape that the model's author wrote for an output, if any. Nothing checks it.")
      .def_prop_ro("metadata", [](Self& self) { return to_python(self.program().metadata()); })
      .def_prop_ro("provenance", [](Self& self) { return to_python(self.program().provenance()); })
      .def_prop_ro("stats", [](Self& self) { return to_python(self.stats()); })
      .def_prop_ro("inputs", [](Self& self) { return to_tuple(self.program().inputs()); })
      .def_prop_ro("outputs", [](Self& self) { return to_tuple(self.program().outputs()); })
      .def_prop_ro("functions", [](Self& self) { return to_tuple(self.program().functions()); })
      .def_prop_ro("isa", [](Self& self) { return to_text(name_of(self.program().isa())); })
      .def_prop_ro("threads", [](Self& self) { return self.program().threads(); })
      .def_prop_ro("compilations", [](Self& self) { return self.program().compilations(); })
      .def("_output_shapes",
           [](Self& self, nb::handle given) {
             std::vector<nb::object> owners;
             return to_tuple(self.program().output_shapes(shapes_of(given, owners)));
           })
      .def("_shape_report",
           [](Self& self, nb::handle given) {
             std::vector<nb::object> owners;
             return to_text(self.program().shape_report(shapes_of(given, owners)));
           })
      .def("_disassembly", &text_of<&Program::disassembly>)
      .def("_lowered", &text_of<&Program::lowered>)
      .def("_assembly", &text_of<&Program::assembly>)
      .def("_dot", &text_of<&Program::dot>)
      .def("_save", [](Self& self, nb::handle path) { self.program().save(from_text(path)); })
      .def("_serialize", [](Self& self) {
        const std::string bytes = self.program().serialize();
        return nb::bytes(bytes.data(), bytes.size());
      });
}

}  // namespace

NB_MODULE(_native, module) {
  // A program that a daemon thread or a host's cache still holds at exit is not worth a warning.
  nb::set_leak_warnings(false);
  import_numpy();
  register_error_translator();
  bind_program(module);
  bind_stream(module);
  bind_debugger(module);
  module.attr("version") = to_text(version());
  module.def("bfloat16_from_dlpack", &bfloat16_from_dlpack);
  module.def("bfloat16_to_dlpack", &bfloat16_to_dlpack);
  module.def("available_isas", [] {
    nb::list names;
    for (Isa isa : available_isas()) names.append(to_text(name_of(isa)));
    return names;
  });
  module.def("operators", [] {
    nb::dict signatures;
    for (const OperatorInfo& op : operators()) signatures[to_text(op.name)] = to_text(op.signature);
    return signatures;
  });
}

}  // namespace shapevm::python
