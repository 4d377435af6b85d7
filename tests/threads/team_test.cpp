// The teams of the pool: how many threads a run gets, and where and how urgently they run.
#include "vm/threads/team.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <functional>

#include "tests/catch.hpp"
#include "tests/threads/in_threads.hpp"
#include "vm/system.hpp"

namespace shapevm::testing {
namespace {

constexpr double long_kernel = 1e9;

/// Calls `visit(thread)` on each thread of a crew. No thread leaves before all have come.
class Meeting final : public vm::Job {
 public:
  /// Gives the number of threads.
  static int hold(vm::Crew& crew, const std::function<void(int)>& visit) {
    const int threads = crew.threads_for(long_kernel, INT32_MAX);
    Meeting meeting(threads, visit);
    crew.run(meeting, threads);
    return threads;
  }

  void work(int thread) noexcept override {
    visit_(thread);
    for (--missing_; missing_ > 0;) std::this_thread::yield();
  }
  void keep_watch() noexcept override {}

 private:
  Meeting(int threads, const std::function<void(int)>& visit) : missing_(threads), visit_(visit) {}

  std::atomic<int> missing_;
  const std::function<void(int)>& visit_;
};

cpu_set_t own_cpus() {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

/// Whether every member has the CPUs and the priority of the calling thread.
bool follows_caller() {
  const cpu_set_t wanted = own_cpus();
  const int nice = getpriority(PRIO_PROCESS, 0);
  std::atomic<int> followers{0};
  vm::Crew crew(4);
  Meeting::hold(crew, [&](int) {
    const cpu_set_t cpus = own_cpus();
    followers += CPU_EQUAL(&cpus, &wanted) && getpriority(PRIO_PROCESS, 0) == nice ? 1 : 0;
  });
  return followers == 4;
}

TEST_CASE(
    "Sixteen threads take part in each job, whether they were spinning or asleep, and the caller sees their work") {
  vm::Crew crew(16);
  std::vector<int> visits(16);
  for (int round = 1; round <= 20; ++round) {
    REQUIRE(Meeting::hold(crew, [&](int thread) { ++visits[thread]; }) == 16);
    REQUIRE(std::ranges::count(visits, round) == 16);
    if (round % 4 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST_CASE("Runs that overlap get equal shares of the threads, and one that is left gets them all") {
  const int most = 2 * std::max(vm::usable_cpus(), 8);
  vm::Crew first(most);
  vm::Crew second(most);
  const auto share_of = [](vm::Crew& crew) { return Meeting::hold(crew, [](int) {}); };
  CHECK(share_of(first) == most);
  CHECK(share_of(second) == most / 2);
  CHECK(share_of(first) == most / 2);
  first.dismiss();
  CHECK(share_of(second) == most);
}

TEST_CASE("A team keeps neither the CPUs nor the priority of an earlier caller") {
  CHECK(follows_caller());
  const auto pinned = [](int) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 && follows_caller();
  };
  CHECK(in_threads(1, pinned) == 1);
  CHECK(follows_caller());
  CHECK(in_threads(1, [](int) { return setpriority(PRIO_PROCESS, 0, 19) == 0 && follows_caller(); }) == 1);
  CHECK(follows_caller());
}

}  // namespace
}  // namespace shapevm::testing
