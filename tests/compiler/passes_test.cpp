#include "compiler/passes/passes.hpp"

#include <algorithm>

#include "bytecode/json.hpp"
#include "compiler/verify/verify.hpp"
#include "core/text.hpp"
#include "tests/catch.hpp"

using namespace shapevm;

namespace {

/// `main(x, w, c)` gives `y`. `others` are more functions, each after a comma.
vm::Executable verified(std::string_view code, std::string_view others = "") {
  return compiler::verify(bytecode::parse_program(cat({R"({"shapevm": 1, "functions": {"main": {"inputs": [
      {"name": "x", "dtype": "float32"}, {"name": "w", "dtype": "float32"}, {"name": "c", "dtype": "bool"}],
      "outputs": ["y"], "code": [)",
                                                       code, "]}", others, "}}"})),
                          {});
}

std::string unary_function(std::string_view name, std::string_view code) {
  return cat(
      {", \"", name, R"(": {"inputs": [{"name": "a", "dtype": "float32"}], "outputs": ["b"], "code": [)", code, "]}"});
}

/// Each instruction of `main` as one word, with the registers that it releases in parentheses.
std::string outline(const vm::Executable& executable) {
  constexpr const char* opcodes[] = {"enter", "",     "measure", "shape_func", "alloc", "kernel",
                                     "move",  "jump", "branch",  "direct",     "call",  "ret"};
  const vm::Function& main = executable.functions[0];
  std::vector<std::string> words;
  for (const vm::Instruction& instruction : main.code) {
    std::vector<std::string> released;
    for (const std::uint32_t reg : instruction.releases) released.push_back(main.register_names[reg]);
    std::sort(released.begin(), released.end());
    words.push_back(instruction.opcode == vm::Opcode::apply ? instruction.op->name
                                                            : opcodes[static_cast<int>(instruction.opcode)]);
    if (!released.empty()) words.back() += cat({"(", join(released, ","), ")"});
  }
  return join(words, " ");
}

std::string hoisted(std::string_view body) {
  vm::Executable executable =
      verified(cat({R"({"op": "move", "args": ["x"], "out": "y"}, {"label": "top"},)", body,
                    R"(, {"op": "branch", "args": ["c"], "then": "top", "else": "end"}, {"label": "end"})"}));
  compiler::hoist_invariants(executable);
  return outline(executable);
}

}  // namespace

TEST_CASE("equal literals share one constant, and unreachable code is dropped") {
  const vm::Executable executable = verified(R"({"op": "add", "args": ["x", 1], "out": "y"},
      {"op": "mul", "args": ["y", 1.0], "out": "y"}, {"op": "return"}, {"op": "neg", "args": ["y"], "out": "y"})");
  CHECK(executable.constants.size() == 1);
  CHECK(outline(executable) == "enter add mul ret");
}

TEST_CASE("a register is released at its last use, which is never inside a loop that reads it again") {
  vm::Executable executable = verified(R"({"op": "neg", "args": ["x"], "out": "y"}, {"label": "top"},
      {"op": "exp", "args": ["w"], "out": "t"}, {"op": "abs", "args": ["t"], "out": "unused"},
      {"op": "add", "args": ["y", "t"], "out": "y"},
      {"op": "branch", "args": ["c"], "then": "top", "else": "end"}, {"label": "end"})");
  compiler::mark_releases(executable);
  CHECK(outline(executable) == "enter neg(x) exp abs(unused) add(t) branch ret(y)");
}

TEST_CASE("a kernel keeps its allocated output alive") {
  vm::Executable executable = verified(R"({"op": "shape_func", "of": "nonzero", "args": ["x"], "out": "s"},
      {"op": "alloc", "args": ["s"], "dtype": "int64", "out": "y"},
      {"op": "kernel", "of": "nonzero", "args": ["x"], "out": "y"})");
  compiler::mark_releases(executable);
  CHECK(outline(executable) == "enter(c,w) measure shape_func(%measure0) alloc(s) measure kernel(%measure2,x) ret(y)");
}

TEST_CASE("nested calls are inlined and remember their callers") {
  vm::Executable executable =
      verified(R"({"label": "l"}, {"op": "call", "function": "f", "args": ["x"], "out": "y"})",
               unary_function("f", R"({"op": "call", "function": "g", "args": ["a"], "out": "b"})") +
                   unary_function("g", R"({"op": "neg", "args": ["a"], "out": "b"})"));
  compiler::inline_calls(executable);
  REQUIRE(outline(executable) == "enter move enter move enter neg move move ret");
  std::string stack;
  for (const Location& location : vm::locations_of(executable, {0, 5}))
    stack += cat({location.function, ":", location.position, " "});
  CHECK(stack == "g:0 f:0 main:1 ");
}

TEST_CASE("recursion is not inlined") {
  vm::Executable executable = verified(
      R"({"op": "call", "function": "f", "args": ["x"], "out": "y"})",
      unary_function("f", R"({"op": "move", "args": ["a"], "out": "b"}, {"op": "branch", "args": [true], "then": "end",
          "else": "on"}, {"label": "on"}, {"op": "call", "function": "f", "args": ["a"], "out": "b"}, {"label": "end"})"));
  compiler::inline_calls(executable);
  CHECK(outline(executable) == "enter call ret");
}

TEST_CASE("inlining stays bounded where each level doubles the code") {
  std::string functions = unary_function("f60", R"({"op": "neg", "args": ["a"], "out": "b"})");
  for (int level = 0; level < 60; ++level) {
    const std::string call = cat({R"({"op": "call", "args": ["a"], "out": "b", "function": "f)", level + 1, "\"}"});
    functions += unary_function(cat({"f", level}), cat({call, ",", call}));
  }
  vm::Executable executable = verified(R"({"op": "call", "function": "f0", "args": ["x"], "out": "y"})", functions);
  compiler::inline_calls(executable);
  std::size_t instructions = 0;
  for (const vm::Function& function : executable.functions) instructions += function.code.size();
  CHECK(instructions < 50'000);
}

TEST_CASE("invariant work moves behind a first-trip flag, with the views that it needs") {
  CHECK(hoisted(R"({"op": "tanh", "args": ["y"], "out": "y"}, {"op": "transpose", "args": ["w"], "out": "t"},
      {"op": "exp", "args": ["t"], "out": "e"}, {"op": "add", "args": ["y", "e"], "out": "y"})") ==
        "enter move move branch transpose exp move tanh add branch ret");
}

TEST_CASE("views, sizes and work on what the loop changes stay where they are") {
  CHECK(hoisted(R"({"op": "shape", "args": ["w"], "out": "s"}, {"op": "mul", "args": ["s", 1], "out": "r"},
      {"op": "reshape", "args": ["w", "r"], "out": "t"}, {"op": "add", "args": ["y", "t"], "out": "y"})") ==
        "enter move shape mul reshape add branch ret");
  CHECK(hoisted(R"({"op": "exp", "args": ["w"], "out": "e"}, {"op": "add", "args": ["y", "e"], "out": "w"})") ==
        "enter move exp add branch ret");
}
