#include <cmath>

#include "tests/api/programs.hpp"
#include "tests/catch.hpp"

using namespace shapevm;
using namespace shapevm::testing;
using Reason = Stop::Reason;

namespace {

Debugger debug(const std::string& text, const std::vector<NamedTensor>& inputs,
               Debugger::Mode mode = Debugger::Mode::source) {
  return {Program::from_memory(text), inputs, mode};
}

Debugger debug_loop(std::int64_t trips) {
  return debug(count_up, {{"x", floats({2}, {0, 10})}, {"trips", integers({}, {trips})}});
}

/// Everything that a user can see of the state.
std::string snapshot(const Debugger& debugger) {
  std::string text;
  for (const Location& location : debugger.backtrace()) text += location.function + std::to_string(location.position);
  for (const DimensionValue& dimension : debugger.dimensions()) text += dimension.name;
  for (const ValueInfo& info : debugger.registers()) {
    const Tensor value = debugger.get(info.name);
    text += info.name + info.type_text() + std::string(static_cast<const char*>(value.data()), value.bytes());
  }
  return text;
}

}  // namespace

TEST_CASE("Going back passes through the same states, across calls and returns") {
  for (const Debugger::Mode mode : {Debugger::Mode::source, Debugger::Mode::lowered}) {
    Debugger debugger = debug(doubling, {{"x", floats({2}, {1, 3})}, {"n", integers({}, {3})}}, mode);
    std::vector<std::string> states;
    while (!debugger.is_finished()) {
      states.push_back(snapshot(debugger));
      REQUIRE_FALSE(debugger.step().error);
    }
    CHECK(debugger.history_size() == states.size());
    for (; !states.empty(); states.pop_back()) {
      REQUIRE(debugger.back().reason == Reason::step);
      CHECK(snapshot(debugger) == states.back());
    }
    CHECK(debugger.back().reason == Reason::no_history);
    CHECK(debugger.resume().reason == Reason::finished);
    CHECK(values_of(debugger.outputs()[0].value) == Floats{8, 24});
  }
}

TEST_CASE("step enters a call, next runs over it and finish leaves it") {
  Debugger debugger = debug(doubling, {{"x", floats({2}, {1, 3})}, {"n", integers({}, {2})}});
  debugger.step();
  CHECK(debugger.current()->location.text == "done = equal(n, 0)");
  CHECK(debugger.backtrace().size() == 2);
  CHECK(debugger.dimensions()[0].name == "size");
  CHECK(values_of(debugger.get("x", 1)) == Floats{1, 3});
  debugger.finish();
  CHECK(debugger.current()->op == "move");
  debugger.restart();
  debugger.next();
  CHECK(values_of(debugger.get("z")) == Floats{4, 12});
}

TEST_CASE("A breakpoint takes a position, a label, a name or an operator, and a condition") {
  for (const char* where : {"5", "main:5", "4", "body", "main:body", "bump", "add"}) {
    Debugger debugger = debug_loop(5);
    const int id = debugger.add_breakpoint(where, "n == 2 and i == 3");
    debugger.add_breakpoint(where, "n > 2");
    const Stop stop = debugger.resume();
    CHECK((stop.reason == Reason::breakpoint && stop.breakpoint == id));
    CHECK(debugger.current()->location.name == "bump");
    CHECK(values_of(debugger.get("x")) == Floats{3, 13});
    CHECK((debugger.listing()[5].is_current && debugger.listing()[5].has_breakpoint));
    debugger.remove_breakpoint(id);
    CHECK(debugger.resume().reason == Reason::finished);
  }
  Debugger debugger = debug_loop(1);
  CHECK_THROWS_WITH(debugger.add_breakpoint("bunp"),
                    "the program has no position, label, name, function or operator 'bunp' (did you mean 'bump'?)");
  CHECK_THROWS_AS(debugger.add_breakpoint("99"), Error);
  CHECK_THROWS_AS(debugger.add_breakpoint("add", "depth > 1"), Error);
  CHECK(debugger.breakpoints().empty());
}

TEST_CASE("A watch stops on a change, and nan and inf on the instruction that makes one") {
  Debugger loop = debug_loop(3);
  loop.add_watch("done");
  CHECK(loop.resume().reg == "done");
  CHECK(loop.resume().reason == Reason::watch);
  CHECK(values_of(loop.get("x")) == Floats{3, 13});

  Debugger debugger = debug(source(R"("inputs": [{"name": "x", "dtype": "float32"}], "outputs": ["c"], "code": [
    {"op": "abs", "args": ["x"], "out": "a"}, {"op": "log", "args": ["a"], "out": "b"},
    {"op": "mul", "args": ["b", "x"], "out": "c"}])"),
                            {{"x", floats({2}, {1, 0})}});
  debugger.add_breakpoint("nan");
  debugger.add_breakpoint("inf");
  const Stop infinite = debugger.resume();
  CHECK((infinite.reason == Reason::inf && infinite.reg == "b"));
  const Stop nan = debugger.resume();
  CHECK((nan.reason == Reason::nan && nan.last->args == std::vector<std::string>{"b", "x"}));
  CHECK(std::isnan(values_of(debugger.get("c"))[1]));
}

TEST_CASE("A failure stops before its instruction, and set mends it") {
  Debugger debugger = debug(sum_of_two, {{"left", counting({2})}, {"right", counting({3})}});
  const std::string before = snapshot(debugger);
  const Stop stop = debugger.resume();
  REQUIRE(stop.reason == Reason::error);
  CHECK(stop.error->code() == ErrorCode::shape);
  CHECK_THROWS_AS(debugger.set("right", integers({}, {1})), Error);
  CHECK(snapshot(debugger) == before);
  debugger.set("right", floats({1, 2}, {5, 5}));
  CHECK(debugger.resume().reason == Reason::finished);
  CHECK(values_of(debugger.outputs()[0].value) == Floats{5, 6});
}

TEST_CASE("An operator steps through its three phases, also where a kernel measures its result") {
  Debugger debugger = debug(source(R"("inputs": [{"name": "x", "dtype": "float32"}], "outputs": ["y"],
    "code": [{"op": "nonzero", "args": ["x"], "out": "y"}])"),
                            {{"x", counting({4})}});
  debugger.step_phase();
  CHECK(debugger.phase() == Debugger::Phase::allocation);
  CHECK(debugger.pending_results().at(0).type_text() == "int64[1, 3]");
  debugger.step_phase();
  CHECK(debugger.phase() == Debugger::Phase::kernel);
  CHECK(debugger.registers().size() == 1);
  CHECK(debugger.step_phase().last->args == std::vector<std::string>{"x"});
  CHECK(debugger.registers().size() == 2);
  CHECK(debugger.history_size() == 1);
}

TEST_CASE("Going back restores a sequence that an instruction grew") {
  Debugger debugger = debug(source(R"("inputs": [{"name": "x", "dtype": "float32"}], "outputs": ["s"], "code": [
    {"op": "sequence_construct", "args": ["x"], "out": "s"}, {"op": "sequence_insert", "args": ["s", "x"], "out": "s"},
    {"op": "sequence_insert", "args": ["s", "x", 9], "out": "s"}])"),
                            {{"x", counting({2})}});
  CHECK(debugger.resume().error->details().stack.at(0).position == 2);
  CHECK(debugger.get("s").items().size() == 2);
  debugger.back();
  CHECK(debugger.get("s").items().size() == 1);
}

TEST_CASE("History keeps to its limit, and an endless run can be interrupted") {
  Debugger debugger = debug_loop(-1);
  debugger.set_history_limit(10'000);
  int steps = 0;
  debugger.on_instruction([&](const StepInfo&) {
    if (++steps == 1000) debugger.interrupt();
    return steps == 1500;
  });
  CHECK(debugger.resume().reason == Reason::interrupted);
  CHECK(steps == 1000);
  CHECK(debugger.resume().reason == Reason::interrupted);
  CHECK(steps == 1500);
  int undone = 0;
  while (debugger.back().reason == Reason::step) ++undone;
  CHECK((undone > 10 && undone < 100));
}

TEST_CASE("With no program, the debugger is a calculator") {
  Debugger debugger;
  debugger.evaluate("x = [[1.0, 2], [3, 4]]");
  debugger.evaluate("a/b = transpose(x) {perm = [1, 0]}");
  CHECK(values_of(debugger.evaluate("sub(a/b, x)")[0].value) == Floats{0, 1, -1, 0});
  CHECK(debugger.evaluate("cast(x) {dtype = int8}")[0].value.dtype() == DType::int8);
  CHECK(debugger.evaluate("broadcast_tensors(x, 1)").size() == 2);
  CHECK(debugger.evaluate("shape_func tile(x, [3, 1])")[0].value.values<std::int64_t>()[0] == 6);
  CHECK(values_of(debugger.evaluate(R"({"op": "reduce_sum", "args": ["x"], "out": "x"})")[0].value) == Floats{10});
  for (const char* wrong : {"", "y =", "add(x", "add(x, )", "add(x, z)", "ad(x, x)", "neg(x) {a}", "(x", "jump(a)"}) {
    CHECK_THROWS_AS(debugger.evaluate(wrong), Error);
  }
  CHECK(debugger.registers().size() == 2);
}
