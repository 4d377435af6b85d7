#include "jit/shape/function.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "jit/emitter.hpp"
#include "shapevm/error.hpp"
#include "tests/catch.hpp"
#include "tests/shape/random_rule.hpp"

namespace shapevm::jit {
namespace {

using testing::RandomRule;
using testing::RuleInputs;

// Shape functions use no vector instruction, so this code runs on any x86-64.
constexpr CodeCache::Options generating{Isa::avx2};

const Code* returning(CodeCache& cache, int value) {
  return cache.get(std::to_string(value), "constant", [=](Emitter& out) {
    out.mov(asmjit::x86::eax, value);
    out.ret();
  });
}

std::string permissions_at(const void* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const auto place = reinterpret_cast<std::uintptr_t>(address);
    if (place < std::stoull(line.substr(line.find('-') + 1), nullptr, 16)) return line.substr(line.find(' ') + 1, 4);
  }
  return "unmapped";
}

TEST_CASE("compiled shape functions agree with the interpreter") {
  int passed = 0;
  int failed = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    RandomRule rule(seed, seed % 2 == 1, seed % 3 == 0 ? 70 : 16);
    // Overflows would otherwise hide all but the first few lines of a long rule.
    Dims results;
    for (const Dim dim : rule.dims) {
      if (rule.pool.sample(dim)) results.insert(results.begin() + seed % (results.size() + 1), 1 + seed % 2, dim);
    }
    const ShapeProgram program = make_shape_program(rule.sources, rule.checks, results);
    CodeCache cache(generating);
    const Code* code = compile_shape_function(cache, program);
    cache.publish();
    for (int trial = 0; trial < 40; ++trial) {
      const RuleInputs inputs(rule.nearby_point());
      std::vector<std::int64_t> expected(program.slot_count);
      std::vector<std::int64_t> slots(program.slot_count, -7);
      const int status = interpret(program, inputs.objects, expected.data());
      const bool agrees = code->as<ShapeFunction>()(inputs.objects, slots.data()) == status &&
                          (status != 0 || std::equal(&slots[0], &slots[0] + results.size(), expected.begin()));
      if (!agrees) FAIL("seed " << seed << " trial " << trial);
      ++(status == 0 ? passed : failed);
    }
  }
  CHECK(passed > 8000);
  CHECK(failed > 2000);
}

TEST_CASE("elements of every dtype are read from unaligned data, and only after the checks before them") {
  const std::pair<DType, std::int64_t> cases[] = {{DType::boolean, 1},
                                                  {DType::int8, -2},
                                                  {DType::int16, -258},
                                                  {DType::int32, -16843010},
                                                  {DType::int64, -72340172838076674},
                                                  {DType::uint8, 254},
                                                  {DType::uint16, 65278},
                                                  {DType::uint32, 4278124286}};
  for (const auto& [dtype, expected] : cases) {
    DimPool pool;
    const Dim checks[] = {equal(pool.symbol("length", {0}), 2)};
    const Dim results[] = {pool.symbol("element", {})};
    const SymbolSource sources[] = {{0, 0}, {0, 1, true, dtype}};
    const ShapeProgram program = make_shape_program(sources, checks, results);
    CodeCache cache(generating);
    const Code* code = compile_shape_function(cache, program);
    cache.publish();

    unsigned char bytes[32] = {};
    std::memset(bytes + 1 + size_of(dtype), 0xfe, size_of(dtype));
    Object list;
    const Object* inputs[] = {&list};
    for (const bool is_compiled : {false, true}) {
      std::vector<std::int64_t> slots(program.slot_count);
      const auto run = [&](std::int64_t length, void* data) {
        list.shape[0] = length;
        list.data = data;
        return is_compiled ? code->as<ShapeFunction>()(inputs, slots.data()) : interpret(program, inputs, slots.data());
      };
      CHECK(run(0, nullptr) == 1);
      CHECK(run(2, bytes + 1) == 0);
      CHECK(slots[0] == expected);
    }
  }
}

TEST_CASE("rules of one structure share their code, and its listing shows the rule") {
  CodeCache cache({Isa::avx2, true});
  const auto compile = [&](const char* name) {
    DimPool pool;
    const SymbolSource sources[] = {{0, 1}};
    const Dim checks[] = {less_equal(pool.symbol(name, {0}), 1024)};
    return compile_shape_function(cache, make_shape_program(sources, checks, {}));
  };
  CHECK(compile("seq") == compile("batch"));
  CHECK(cache.compilations() == 1);
  CHECK(compile("seq")->listing.find("; check 0: t0 < 1025") != std::string::npos);
  CodeCache portable({Isa::portable});
  CHECK(returning(portable, 1) == nullptr);
}

TEST_CASE("a generator that throws or is invalid leaves the cache usable") {
  CodeCache cache(generating);
  const Code* earlier = returning(cache, 1);
  CHECK_THROWS_AS(cache.get("2", "bad", [](Emitter& out) { out.jmp(out.newLabel()); }), Error);
  CHECK_THROWS_AS(cache.get("2", "bad", [](Emitter& out) { out.mov(asmjit::x86::eax, asmjit::x86::rbx); }), Error);
  const Code* later = returning(cache, 2);
  cache.publish();
  CHECK(earlier->as<int (*)()>()() == 1);
  CHECK(later->as<int (*)()>()() == 2);
}

TEST_CASE("code is private and read-only, so a forked child and its parent each keep their own") {
  CodeCache cache(generating);
  const Code* shared = returning(cache, 1);
  cache.publish();
  CHECK(permissions_at(shared->entry) == "r-xp");
  const pid_t child = fork();
  const Code* own = returning(cache, child == 0 ? 20 : 30);
  cache.publish();
  const int sum = shared->as<int (*)()>()() + own->as<int (*)()>()();
  if (child == 0) _exit(sum);
  int status = 0;
  waitpid(child, &status, 0);
  CHECK(WEXITSTATUS(status) == 21);
  CHECK(sum == 31);
}

TEST_CASE("past the limit on bytes, the cache keeps its code and generates no more") {
  CodeCache cache(generating);
  const Code* first = returning(cache, 1);
  const std::vector<char> filler(limits::code_bytes);
  CHECK(cache.get("large", "large", [&](Emitter& out) { out.embed(filler.data(), filler.size()); }) == nullptr);
  CHECK(returning(cache, 1) == first);
  CHECK(returning(cache, 2) == nullptr);
}

}  // namespace
}  // namespace shapevm::jit
