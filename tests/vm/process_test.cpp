// A VM among other processes: forks of its own, and those that share its cgroup.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/api/programs.hpp"
#include "tests/catch.hpp"
#include "vm/system.hpp"

namespace shapevm::testing {
namespace {

/// `x` times a matrix of ones, which is large enough to be dropped once it is packed. Each rank needs a variant.
Program summing_rows() {
  std::string ones = "1";
  for (int i = 1; i < 256 * 256; ++i) ones += ",1";
  const std::string text = R"({"shapevm": 1, "constants": {"w": {"dtype": "float32", "shape": [256, 256], "data": [)" +
                           ones + R"(]}}, "functions": {"main": {"inputs": [{"name": "x", "dtype": "float32"}],
    "outputs": ["y"], "code": [{"op": "matmul", "args": ["x", "w"], "out": "y"}]}}})";
  return Program::from_memory(Program::from_memory(text).serialize(), LoadOptions().threads(2));
}

bool sums(const Program& program, std::size_t rank) {
  Sizes shape(rank, 1);
  shape.back() = 256;
  return values_of(VM(program).run({{"x", counting(shape)}})[0].value) == Floats(256, 255 * 128);
}

/// The child is ended if it is stuck.
template <typename Work>
bool succeeds_in_child(const Work& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(work() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

/// Forks while another thread does `busy` over and over.
template <typename Busy, typename Work>
bool children_succeed(const Busy& busy, const Work& work) {
  std::atomic<int> rounds{0};
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) busy(rounds++);
  });
  for (int child = 0; child < 12; ++child) {
    for (const int seen = rounds; rounds == seen;) std::this_thread::yield();
    if (!succeeds_in_child(work)) return false;
  }
  return true;
}

TEST_CASE("A child that is forked while another thread compiles can compile too") {
  const Program program = Program::from_memory(sum_of_two, LoadOptions().threads(1));
  const auto adds = [&](std::size_t left, std::size_t right) {
    const Tensor one = floats(Sizes(left, 1), {1}), two = floats(Sizes(right, 1), {2});
    return values_of(VM(program).run({{"left", one}, {"right", two}})[0].value) == Floats{3};
  };
  // More pairs of ranks than a site keeps, so the thread never stops compiling.
  CHECK(children_succeed([&](int round) { adds(round % 10, round / 10 % 10); }, [&] { return adds(11, 11); }));
}

TEST_CASE("A child that is forked while another thread unpacks a weight can use that weight") {
  const Program program = summing_rows();
  CHECK(children_succeed([&](int) { program.serialize(); }, [&] { return sums(program, 3); }));
}

TEST_CASE("The room in a cgroup is its limit less what all of its processes hold, but for file pages") {
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / ("cgroup" + std::to_string(getpid()));
  const auto room = [&](std::initializer_list<std::pair<const char*, const char*>> files, std::int64_t own) {
    std::filesystem::create_directories(folder);
    for (const auto& [name, text] : files) std::ofstream(folder / name) << text << '\n';
    const std::int64_t bytes = vm::room_in_cgroup(folder.string() + "/", own);
    std::filesystem::remove_all(folder);
    return bytes;
  };
  const char* const stat = "anon 500\ninactive_file 200\nactive_file 90\nslab_reclaimable 10";
  CHECK(room({{"memory.max", "1000"}, {"memory.current", "800"}, {"memory.stat", stat}}, 100) == 500);
  CHECK(room({{"memory.max", "1000"}, {"memory.current", "800"}, {"memory.stat", stat}}, 600) == 400);
  CHECK(room({{"memory.max", "max"}, {"memory.current", "800"}, {"memory.stat", stat}}, 100) == INT64_MAX);
  CHECK(room({{"memory.limit_in_bytes", "1000"},
              {"memory.usage_in_bytes", "800"},
              {"memory.stat", "active_file 1\ntotal_inactive_file 200\ntotal_active_file 100"}},
             100) == 500);
}

}  // namespace
}  // namespace shapevm::testing
