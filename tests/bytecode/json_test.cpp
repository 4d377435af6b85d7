#include "bytecode/json.hpp"

#include <filesystem>
#include <map>
#include <random>

#include "bytecode/disassemble.hpp"
#include "core/files/mapped_file.hpp"
#include "core/files/npy.hpp"
#include "core/files/output_file.hpp"
#include "core/files/safetensors.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "tests/catch.hpp"

using namespace shapevm;
using namespace shapevm::bytecode;

namespace {

struct Scratch {
  Scratch() {
    path = std::filesystem::temp_directory_path() / "shapevm test XXXXXX";
    REQUIRE(mkdtemp(path.data()) != nullptr);
  }
  ~Scratch() { std::filesystem::remove_all(path); }
  std::ptrdiff_t count() const { return std::distance(std::filesystem::directory_iterator(path), {}); }
  std::string path;
};

std::string bytes_of(const Tensor& tensor) { return {static_cast<const char*>(tensor.data()), tensor.bytes()}; }

Tensor as_file(const std::string& bytes) {
  return Tensor::copy_of(DType::uint8, std::vector{std::ssize(bytes)}, bytes.data());
}

template <typename T>
T element(const char* text, DType dtype) {
  return parse_literal(text).to_tensor(dtype).values<T>()[0];
}

constexpr const char* every_form = R"({"shapevm": 1, "comment": "a \"b\"\n",
  "constants": {"k": {"dtype": "int8", "shape": [2], "data": [-128, 127]}},
  "functions": {"main": {
    "inputs": [{"name": "x", "dtype": "float32", "shape": [2, "n", null, {"hint": "h"}]},
               {"name": "s", "dtype": "bool", "sequence": true}, {"name": "d", "dtype": "int8", "default": "k"}],
    "requires": ["n < 9"], "outputs": ["y"],
    "code": [{"label": "top"},
      {"op": "f", "args": ["x", null, 2, 2.0, true, [[1], ["nan"]], {"literal": "-inf"}, []], "out": ["y", "z"],
       "attrs": {"a": 1, "b": 1.0, "c": false, "d": "text", "e": [1, 2], "f": [0.5, "inf"]}, "name": "\u001b名"},
      {"op": "branch", "args": ["y"], "then": "top", "else": "end", "comment": "why"},
      {"op": "alloc", "args": ["y"], "dtype": "int8", "out": "y"},
      {"op": "kernel", "of": "neg", "args": ["x"], "out": "y"},
      {"op": "call", "function": "g"}, {"op": "jump", "to": "top"}, {"op": "return"}]}}})";

}  // namespace

TEST_CASE("the disassembler shows every form, with names escaped") {
  CHECK(disassemble(parse_program(every_form)) ==
        R"(; a "b"\x0a
constant k: int8[2] = [-128, 127]

function main(x: float32[2, n, ?, ~h], s: sequence of bool[...], d: int8[...] = k) -> (y)
  requires n < 9
  0 top:
  1   y, z = f(x, null, 2, 2.0, true, [[1], [nan]], -inf, []) )"
        R"({a = 1, b = 1.0, c = false, d = text, e = [1, 2], f = [0.5, inf]}  (\x1b名)
  2   branch y then top else end  ; why
  3   y = alloc(y) {dtype = int8}
  4   y = kernel neg(x)
  5   call g()
  6   jump top
  7   return
)");
}

TEST_CASE("a written program reads back the same") {
  const Program program = parse_program(every_form);
  CHECK(disassemble(parse_program(to_json(program))) == disassemble(program));
}

TEST_CASE("writing keeps every bit of every dtype, inline or in the weights file") {
  std::mt19937_64 random(1);
  Program program = parse_program(every_form);
  for (int i = 0; i < 2600; ++i) {
    Tensor value = Tensor::zeros(static_cast<DType>(i % 13), std::vector<std::int64_t>{i % 19});
    for (std::size_t at = 0; at < value.bytes(); ++at) {
      static_cast<std::uint8_t*>(value.mutable_data())[at] = random() % 3 == 0 ? 0xff : random();
    }
    program.constants.push_back({cat({i}), value});
  }
  // The second is a float whose shortest decimal form, read through a double, rounds to its neighbour.
  const std::uint32_t special[] = {0x80000000, 0x15ae43fd, 1, 0x7f800000};
  program.constants.push_back({"special", Tensor::copy_of(DType::float32, std::vector<std::int64_t>{4}, special)});
  const Scratch scratch;
  write_program(program, scratch.path + "/a b.json");
  CHECK(std::filesystem::exists(scratch.path + "/a b.safetensors"));
  std::map<std::string, Tensor> reread;
  for (const Constant& constant : read_program(scratch.path + "/a b.json").constants)
    reread[constant.name] = constant.value;
  REQUIRE(reread.size() == program.constants.size());
  for (const auto& [name, value] : program.constants) {
    REQUIRE(reread[name].dtype() == value.dtype());
    REQUIRE(bytes_of(reread[name]) == bytes_of(value));
  }
}

TEST_CASE("literals are exact for integers and round once for floats") {
  CHECK(element<std::int64_t>("-9223372036854775808", DType::int64) == INT64_MIN);
  CHECK(element<std::int64_t>("9007199254740993", DType::int64) == 9007199254740993);
  CHECK(element<std::uint64_t>("18446744073709551615", DType::uint64) == UINT64_MAX);
  CHECK(element<std::int8_t>("-1.28e2", DType::int8) == -128);
  // Each lies just above a tie, and on the tie once rounded to the next wider type.
  CHECK(element<std::uint16_t>("1.00048828125001", DType::float16) == 0x3c01);
  CHECK(element<std::uint16_t>("1.00390625000001", DType::bfloat16) == 0x3f81);
  CHECK(element<float>("1152921573326323713", DType::float32) == 0x1.000002p60F);
  CHECK(element<std::uint16_t>("-1e300", DType::float16) == 0xfc00);
  for (const char* text : {"9223372036854775808", "-9223372036854775809", "9007199254740993.0", "0.5", "inf", "nan"}) {
    CHECK_THROWS_AS(element<std::int64_t>(text, DType::int64), Error);
  }
  CHECK_THROWS_AS(element<std::uint8_t>("-1", DType::uint8), Error);
  CHECK_THROWS_AS(element<std::int8_t>("128", DType::int8), Error);
  CHECK_THROWS_AS(element<std::uint8_t>("2", DType::boolean), Error);
}

TEST_CASE("a literal's natural dtype is that of its widest number") {
  CHECK(parse_literal("[true, false]").natural_dtype() == DType::boolean);
  CHECK(parse_literal("[]").natural_dtype() == DType::int64);
  CHECK(parse_literal("[[1], [2]]").natural_dtype() == DType::int64);
  CHECK(parse_literal("[1, 2e0]").natural_dtype() == DType::float32);
}

TEST_CASE("any bytes can be quoted as JSON") {
  CHECK(json::quoted("a\"\\\n\t\x7f\xc2\x9b\xc3\xa9\xff\xe2\x82") == R"("a\"\\\n\u0009\u007f\u009bé\\xff\\xe2\\x82")");
}

TEST_CASE("every truncation of a file is refused") {
  const Scratch scratch;
  const NamedTensor tensors[] = {{"x", parse_literal("[[1, 2], [3, 4]]").to_tensor(DType::int16)}};
  OutputFile array_file(scratch.path + "/a");
  OutputFile tensors_file(scratch.path + "/b");
  npy::write(array_file, tensors[0].value);
  safetensors::write(tensors_file, tensors);
  array_file.commit();
  tensors_file.commit();
  const std::string array = bytes_of(map_file(scratch.path + "/a"));
  const std::string named = bytes_of(map_file(scratch.path + "/b"));
  CHECK(bytes_of(npy::parse(as_file(array), "a")) == bytes_of(tensors[0].value));
  CHECK(bytes_of(safetensors::parse(as_file(named), "b").at(0).value) == bytes_of(tensors[0].value));
  for (std::size_t size = 0; size < array.size(); ++size)
    REQUIRE_THROWS_AS(npy::parse(as_file(array.substr(0, size)), "a"), Error);
  for (std::size_t size = 0; size < named.size(); ++size) {
    REQUIRE_THROWS_AS(safetensors::parse(as_file(named.substr(0, size)), "b"), Error);
  }
  const std::string text = every_form;
  for (std::size_t size = 0; size < text.size(); ++size) REQUIRE_THROWS_AS(parse_program(text.substr(0, size)), Error);
}

TEST_CASE("an output file changes nothing until it is committed, and then keeps links and permissions") {
  namespace fs = std::filesystem;
  const Scratch scratch;
  const std::string path = scratch.path + "/file";
  const auto write = [](const std::string& to, const char* text, bool commit) {
    OutputFile file(to);
    file.write(text);
    if (commit) file.commit();
  };
  write(path, "old", true);
  write(path, "new", false);
  CHECK(bytes_of(map_file(path)) == "old");
  CHECK(scratch.count() == 1);
  fs::permissions(path, fs::perms::owner_all);
  fs::create_symlink(path, path + ".link");
  write(path + ".link", "new", true);
  CHECK(bytes_of(map_file(path)) == "new");
  CHECK(fs::status(path).permissions() == fs::perms::owner_all);
}

TEST_CASE("names become distinct file names that stay in their folder") {
  CHECK(file_name_for("logits.0", 0) == "logits.0");
  CHECK(file_name_for("出力", 0) == "出力");
  CHECK(file_name_for("../x", 0) == "%2E.%2Fx");
  CHECK(file_name_for("a/b", 0) == "a%2Fb");
  CHECK(file_name_for("a%2Fb", 0) == "a%252Fb");
  CHECK(file_name_for(std::string(1000, 'x'), 7) == std::string(200, 'x') + "%~7");
}

TEST_CASE("evicting pages loses nothing, whether the tensor is mapped or not") {
  const Tensor mapped = map_file("docs/format.md");
  const std::string before = bytes_of(mapped);
  const Tensor owned = as_file(before);
  for (const Tensor& tensor : {mapped, owned}) {
    evict_pages(tensor, tensor.data(), tensor.bytes());
    CHECK(bytes_of(tensor) == before);
  }
}
