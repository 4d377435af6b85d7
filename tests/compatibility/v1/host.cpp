// A host written against version 1 of the C++ interface, which uses all of it. Never edit it: it must keep compiling
// and passing as it is. Its argument is a folder that it may write to.
#include <cstdio>
#include <cstdlib>
#include <shapevm/shapevm.hpp>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), __LINE__)

using namespace shapevm;
using Sizes = std::vector<std::int64_t>;

namespace {

void expect(bool holds, int line) {
  if (holds) return;
  std::fprintf(stderr, "host.cpp:%d failed\n", line);
  std::exit(1);
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

Error error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorCode::invalid_argument, "nothing was thrown", {}};
}

constexpr std::string_view text = R"({"shapevm": 1,
  "constants": {"two": {"dtype": "float32", "shape": [1], "data": [2]}},
  "functions": {
    "main": {
      "inputs": [{"name": "x", "dtype": "float32", "shape": ["n"]},
                 {"name": "scale", "dtype": "float32", "shape": [null], "default": "two"}],
      "outputs": ["y"],
      "code": [{"op": "mul", "args": ["x", "scale"], "out": "scaled", "name": "stretch"},
               {"op": "pad_with", "args": ["scaled", [1]], "attrs": {"fill": 9.5}, "out": "y"}]},
    "spin": {"inputs": [], "outputs": [], "code": [{"label": "top"}, {"op": "jump", "to": "top"}]}}})";

LoadOptions options() {
  const CustomOperator pad_with = CustomOperator("pad_with")
                                      .input("x", DType::float32, {"n"})
                                      .sizes_input("amount", {"extra"})
                                      .attribute("fill", 0.0)
                                      .require("extra >= 0")
                                      .output(DType::float32, {"n + extra"})
                                      .kernel([](const KernelContext& call) {
                                        const KernelOperand& x = call.inputs()[0];
                                        const KernelOperand& y = call.outputs()[0];
                                        const auto fill = static_cast<float>(std::get<double>(call.attribute("fill")));
                                        for (std::int64_t i = 0; i < y.shape[0]; ++i) {
                                          y.values<float>()[i] = i < x.size ? x.values<float>()[i] : fill;
                                        }
                                      });
  return LoadOptions().add_operator(pad_with).isa(available_isas().back()).threads(1).perf_map(false).directory(".");
}

void test_library_and_tensors(const std::string& folder) {
  EXPECT(version().starts_with("1.") && default_threads() >= 1 && !operators().front().signature.empty());
  EXPECT(isa_named(name_of(Isa::avx2)) == Isa::avx2 && dtype_named(name_of(DType::float16)) == DType::float16);
  EXPECT(size_of(DType::int16) == 2 && is_float(DType::bfloat16) && is_integer(DType::int8) &&
         is_unsigned(DType::uint8));

  const std::int16_t data[] = {3, 4};
  bool released = false;
  {
    const auto release = [](void* flag) { *static_cast<bool*>(flag) = true; };
    const Tensor items[] = {Tensor::borrow(DType::int16, Sizes{2}, data, release, &released)};
    const Tensor sequence = Tensor::sequence(DType::int16, items);
    EXPECT(sequence.is_sequence() && sequence.items()[0].data() == data && !Tensor());
  }
  EXPECT(released);
  Tensor zeros = Tensor::zeros(DType::int16, Sizes{1, 3});
  static_cast<std::int16_t*>(zeros.mutable_data())[2] = 5;
  save_npy(folder + "/host_cpp.npy", zeros);
  const Tensor read = load_npy(folder + "/host_cpp.npy");
  EXPECT(read.dtype() == DType::int16 && read.shape()[1] == 3 && read.bytes() == 6 &&
         read.values<std::int16_t>()[2] == 5);
  const NamedTensor named[] = {{"pair", Tensor::copy_of(DType::int16, Sizes{2}, data)}};
  save_safetensors(folder + "/host_cpp.safetensors", named);
  EXPECT(load_safetensors(folder + "/host_cpp.safetensors")[0].value.size() == 2);
}

void test_program(const std::string& folder) {
  double done = 0;
  const LoadOptions loading =
      options().optimize(true).function("main").add_output("scaled").keep_listings(true).on_progress(
          [&](std::string_view, double part) { done = part; });
  const Program program = Program::from_memory(text, loading);
  EXPECT(done == 1 && program.is_optimized() && program.threads() == 1 && program.isa() == available_isas().back());
  EXPECT(program.entry_function() == "main" && program.functions().size() == 2 && program.input_index("scale") == 1);
  EXPECT((program.compilations() > 0) == (program.isa() != Isa::portable));
  const ValueInfo& x = program.inputs()[0];
  EXPECT(x.name == "x" && x.dtype == DType::float32 && !x.is_sequence && !x.default_value);
  EXPECT(x.shape->at(0).symbol == "n" && !x.shape->at(0).size && x.type_text() == "float32[n]");
  EXPECT(program.outputs()[1].name == "scaled");
  const InputShape given[] = {{"x", {5}, {}}};
  EXPECT(program.output_shapes(given)[0].shape->at(0).size == 6 && has(program.shape_report(given), "scaled"));
  EXPECT(has(program.disassembly(), "pad_with") && has(program.lowered(), "pad_with") && has(program.dot(), "digraph"));
  EXPECT(program.isa() == Isa::portable || has(program.assembly(), "ret"));

  program.save(folder + "/host_cpp.json");
  convert(folder + "/host_cpp.json", folder + "/host_cpp_again.json", options());
  EXPECT(Program::load(folder + "/host_cpp_again.json", options()).outputs().size() == 2);
  EXPECT(Program::from_memory(program.serialize(), program.options()).disassembly() == program.disassembly());
}

void test_runs() {
  VM vm(Program::from_memory(text, options()));
  vm.set_allocator(
      {[](void*, std::size_t bytes, std::size_t alignment) { return std::aligned_alloc(alignment, bytes); },
       [](void*, void* memory, std::size_t) { std::free(memory); }, nullptr});
  const Tensor inputs[] = {parse_tensor("[1, 2]", DType::float32), {}};
  Tensor outputs[1];
  vm.start_profiling(true);
  vm.run(inputs, outputs);
  vm.stop_profiling();
  EXPECT(outputs[0].size() == 3 && outputs[0].values<float>()[1] == 4 && outputs[0].values<float>()[2] == 9.5F);
  const Stats& stats = vm.stats();
  EXPECT(stats.instructions > 0 && stats.shape_function_calls > 0 && stats.kernel_calls == 2 && stats.peak_bytes >= 12);
  const Profile profile = vm.profile();
  const ProfileRow& row = profile.instructions.at(0);
  EXPECT(profile.runs == 1 && !profile.operators.empty() && row.calls == 1 && !row.locations.empty());
  EXPECT(row.seconds() >= row.kernel_seconds && row.gflops_per_second() >= 0 && row.gigabytes_per_second() >= 0);
  EXPECT(has(vm.trace(), "traceEvents"));

  float memory[3] = {};
  const OutputBuffer buffers[] = {{memory, sizeof memory}};
  vm.run(inputs, outputs, buffers);
  EXPECT(memory[0] == 2 && vm.stats().jit_compilations == 0);
  EXPECT(vm.run({{"x", inputs[0]}})[0].name == "y" && vm.program().inputs().size() == 2);

  const Error error = error_of([&] { vm.run({{"x", inputs[0]}, {"scale", parse_tensor("[1.0, 2.0, 3.0]")}}); });
  const ErrorDetails& details = error.details();
  EXPECT(error.code() == ErrorCode::shape && has(error.what(), error.summary()) && details.axis == -1 &&
         !details.index);
  EXPECT(details.stack.at(0).name == "stretch" && details.operands.at(1).clashes.at(0).inputs.at(0) == "scale");
  vm.release_memory();
  EXPECT(vm.memory_held() == 0);
  vm.set_memory_limit(1);
  EXPECT(error_of([&] { vm.run(inputs, outputs); }).code() == ErrorCode::out_of_memory);

  vm = VM(vm.program().with_function("spin"));
  const auto ending = [&] { return error_of([&] { vm.run({}); }).code(); };
  vm.cancel();
  EXPECT(ending() == ErrorCode::cancelled);
  vm.cancel();
  vm.clear_cancel();
  vm.set_instruction_budget(100);
  EXPECT(ending() == ErrorCode::budget);
  vm.set_instruction_budget(std::nullopt);
  vm.set_deadline(std::chrono::steady_clock::now());
  EXPECT(ending() == ErrorCode::deadline);
  vm.set_deadline(std::nullopt);
  vm.set_timeout(std::chrono::milliseconds(1));
  EXPECT(ending() == ErrorCode::deadline);
  vm.set_timeout(std::nullopt);
  vm.set_interrupt_poll([] { return true; });
  EXPECT(ending() == ErrorCode::cancelled);
}

void test_debugger() {
  const Program program = Program::from_memory(text, options());
  const NamedTensor inputs[] = {{"x", parse_tensor("[1.0, 2.0]")}};
  Debugger debugger(program, inputs, Debugger::Mode::source);
  debugger.set_history_limit(1 << 20);
  debugger.set_interrupt_poll([] { return false; });
  std::vector<std::string> seen;
  debugger.on_instruction([&](const StepInfo& step) {
    seen.push_back(step.op);
    return false;
  });
  EXPECT(debugger.current()->outs.at(0) == "scaled" && debugger.listing().at(0).is_current);
  EXPECT(debugger.dimensions().at(0).value == 2 && debugger.constants().at(0) == "two");
  EXPECT(program.isa() == Isa::portable || has(debugger.assembly(), "ret"));
  debugger.step_phase();
  EXPECT(debugger.phase() == Debugger::Phase::allocation && debugger.pending_results().at(0).name == "scaled");

  const int watch = debugger.add_watch("scaled");
  debugger.add_breakpoint("pad_with", "n > 1");
  const Stop stop = debugger.resume();
  EXPECT(stop.reason == Stop::Reason::watch && stop.breakpoint == watch && stop.reg == "scaled" && !stop.error);
  EXPECT(stop.last->count == 1 && seen == std::vector<std::string>{"mul"} && debugger.breakpoints().at(0).hits == 1);
  EXPECT(debugger.history_size() == 1 && debugger.history_limit() == 1 << 20 && debugger.registers().size() == 3);
  debugger.remove_breakpoint(watch);
  debugger.back();
  EXPECT(debugger.resume().reason == Stop::Reason::breakpoint && debugger.backtrace().at(0).position == 1);
  debugger.set("scaled", debugger.evaluate("neg(scaled)")[0].value);
  debugger.next();
  EXPECT(debugger.get("y").values<float>()[1] == -4 && debugger.finish().reason == Stop::Reason::finished);
  debugger.restart();
  debugger.interrupt();
  EXPECT(debugger.step().reason == Stop::Reason::step && !debugger.is_finished());

  debugger = Debugger(program, inputs, Debugger::Mode::lowered);
  debugger.resume();
  EXPECT(debugger.outputs().at(0).value.values<float>()[1] == 4);
  EXPECT(Debugger(options()).evaluate("pad_with([1.0], [2])")[0].value.size() == 3);
}

}  // namespace

int main(int argc, char** argv) {
  EXPECT(argc == 2);
  test_library_and_tensors(argv[1]);
  test_program(argv[1]);
  test_runs();
  test_debugger();
}
