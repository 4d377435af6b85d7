#include "vm/threads/team.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "vm/float_mode.hpp"
#include "vm/system.hpp"

namespace shapevm::vm {
namespace {

/// Waking a team costs tens of microseconds. One kernel of this length pays for that, or several that add up to more.
constexpr double cycles_to_call_team = 60'000;
constexpr double total_cycles_to_call_team = 300'000;

/// Spins for about 0.2 ms, which bridges the gaps between kernels and between the runs of a loop. After the first few
/// microseconds it lets any other thread have the CPU. False if `is_over` never held.
template <typename Condition>
bool spin_until(Condition is_over) noexcept {
  constexpr std::uint64_t yield_after = 30'000;
  constexpr std::uint64_t give_up_after = 600'000;
  const std::uint64_t start = __builtin_ia32_rdtsc();
  while (!is_over()) {
    const std::uint64_t spent = __builtin_ia32_rdtsc() - start;
    if (spent > give_up_after) return false;
    spent > yield_after ? void(sched_yield()) : _mm_pause();
  }
  return true;
}

/// Where and how urgently a thread runs. A new thread inherits both.
struct Scheduling {
  static Scheduling of_caller() noexcept {
    Scheduling own{{}, sched_getscheduler(0), getpriority(PRIO_PROCESS, 0)};
    sched_getaffinity(0, sizeof own.cpus, own.cpus);
    return own;
  }
  bool has_priority_of(const Scheduling& other) const noexcept { return policy == other.policy && nice == other.nice; }
  bool has_cpus_of(const Scheduling& other) const noexcept { return CPU_EQUAL_S(sizeof cpus, cpus, other.cpus); }
  bool shares_cpus_with(const Scheduling& other) const noexcept {
    Scheduling both;
    CPU_AND_S(sizeof cpus, both.cpus, cpus, other.cpus);
    return CPU_COUNT_S(sizeof cpus, both.cpus) > 0;
  }

  cpu_set_t cpus[8] = {};  ///< Room for the 8,192 CPUs that Linux can have.
  int policy = 0;
  int nice = 0;
};

}  // namespace

/// Only the run that has borrowed it calls it. The caller waits for no member that has not started on the job, so one
/// that the system has set aside holds nothing up.
class Team {
 public:
  explicit Team(const Scheduling& wanted) : scheduling(wanted) {}
  Team(const Team&) = delete;
  ~Team() {
    announce(everyone);
    for (const auto& member : members_) pthread_join(member->thread, nullptr);
  }

  void move_to_cpus_of(const Scheduling& caller) {
    scheduling = caller;
    cores = usable_cpus();
    for (const auto& member : members_) pthread_setaffinity_np(member->thread, sizeof caller.cpus, caller.cpus);
  }

  /// The threads that it then has, with the caller. Fewer than wanted if the system gives no more.
  int grow(int threads) {
    threads = std::min<int>(threads, everyone - 1);
    members_.reserve(threads);
    while (std::ssize(members_) + 1 < threads && add_member()) {
    }
    return std::min(threads, static_cast<int>(members_.size()) + 1);
  }

  void run(Job& job, int threads) noexcept {
    job_ = &job;
    announce(threads);
    job.work(0);
    announce(0);
    for (int i = 0; i + 1 < threads; ++i) {
      Member& member = *members_[i];
      if (spin_until([&] { return member.state.load() != working; }) || !member.change(working, awaited)) continue;
      const timespec millisecond{0, 1'000'000};
      for (; member.state.load() == awaited; job.keep_watch()) member.sleep_if(awaited, &millisecond);
    }
  }

  // The pool's lock guards these two.
  Scheduling scheduling;
  bool is_borrowed = false;
  int cores = 0;
  /// The borrowed teams that may run on its CPUs, itself among them.
  std::atomic<int> rivals{0};

 private:
  enum State : std::uint32_t { waiting, asleep, working, awaited };
  /// As the number of threads that a call is for, it ends them.
  static constexpr std::uint64_t everyone = 0xffff;

  struct alignas(64) Member {
    bool change(State from, State to) noexcept { return state.compare_exchange_strong(from, to); }
    void sleep_if(State expected, const timespec* limit) noexcept {
      syscall(SYS_futex, &state, FUTEX_WAIT_PRIVATE, expected, limit, nullptr, 0);
    }
    /// Both the member and the caller can be asleep here for a moment.
    void wake() noexcept { syscall(SYS_futex, &state, FUTEX_WAKE_PRIVATE, 2, nullptr, nullptr, 0); }

    std::atomic<State> state{waiting};
    Team* team = nullptr;
    std::uint64_t number = 0;
    pthread_t thread{};
  };

  bool add_member() {
    auto member = std::make_unique<Member>();
    member->team = this;
    member->number = members_.size() + 1;
    const auto start = [](void* self) -> void* {
      static_cast<Member*>(self)->team->serve(*static_cast<Member*>(self));
      return nullptr;
    };
    // The thread inherits this mask, so the host's signals go to the host's threads.
    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    const int failure = pthread_create(&member->thread, nullptr, start, member.get());
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    if (failure == 0) members_.push_back(std::move(member));
    return failure == 0;
  }

  void announce(std::uint64_t threads) noexcept {
    call_.store((call_.load(std::memory_order_relaxed) | everyone) + 1 + threads);
    for (std::size_t i = 0; i < members_.size() && i + 1 < threads; ++i) {
      if (members_[i]->state.load() == asleep && members_[i]->change(asleep, waiting)) members_[i]->wake();
    }
  }

  /// A member writes its state and then reads the call, and the caller does the reverse, so one sees the other.
  void serve(Member& self) noexcept {
    pthread_setname_np(pthread_self(), "shapevm");
    const DefaultFloatMode mode;
    for (std::uint64_t answered = 0, call = 0;; answered = call) {
      const auto is_called = [&] {
        call = call_.load();
        return call != answered && (call & everyone) > self.number;
      };
      while (!spin_until(is_called)) {
        self.state.store(asleep);
        while (!is_called() && self.state.load() == asleep) self.sleep_if(asleep, nullptr);
        self.state.store(waiting);
      }
      if ((call & everyone) == everyone) return;
      self.state.store(working);
      if (call_.load() == call) job_->work(static_cast<int>(self.number));
      if (self.state.exchange(waiting) == awaited) self.wake();
    }
  }

  std::vector<std::unique_ptr<Member>> members_;
  /// A count of the calls so far, above 16 bits for the number of threads that the latest is for.
  alignas(64) std::atomic<std::uint64_t> call_{0};
  Job* job_ = nullptr;
};

namespace {

struct Pool {
  void count_rivals(Team& team, int change) noexcept {
    team.rivals += change;
    for (Team* other : teams) {
      if (other == &team || !other->is_borrowed || !other->scheduling.shares_cpus_with(team.scheduling)) continue;
      other->rivals += change;
      team.rivals += change;
    }
  }

  /// A team that runs where the caller may, and as urgently.
  Team* lend() {
    const Scheduling caller = Scheduling::of_caller();
    std::unique_ptr<Team> retired;  // Its threads are joined outside the lock.
    const std::lock_guard lock(mutex);
    Team** best = nullptr;
    const auto fit = [&](const Team* team) {
      return 2 * int{team->scheduling.has_priority_of(caller)} + int{team->scheduling.has_cpus_of(caller)};
    };
    for (Team*& team : teams) {
      if (!team->is_borrowed && (best == nullptr || fit(team) > fit(*best))) best = &team;
    }
    if (best == nullptr) {
      teams.reserve(teams.size() + 1);
      best = &teams.emplace_back(new Team(caller));
    } else if (!(*best)->scheduling.has_priority_of(caller)) {
      // A thread may lower its priority, but not raise it again.
      retired.reset(std::exchange(*best, new Team(caller)));
    }
    Team& team = **best;
    if (team.cores == 0 || !team.scheduling.has_cpus_of(caller)) team.move_to_cpus_of(caller);
    team.is_borrowed = true;
    count_rivals(team, 1);
    return &team;
  }

  void take_back(Team& team) noexcept {
    const std::lock_guard lock(mutex);
    count_rivals(team, -1);
    team.is_borrowed = false;
  }

  std::mutex mutex;
  std::vector<Team*> teams;
};

/// Never destroyed, so nothing depends on the order of exit. A forked child has none of the threads, and starts anew.
alignas(Pool) std::byte pool_storage[sizeof(Pool)];
Pool* pool = new (pool_storage) Pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { pool = new (pool_storage) Pool; });

}  // namespace

int Crew::threads_for(double cycles, std::int64_t units) {
  const auto most = static_cast<double>(std::min<std::int64_t>(most_threads_, units));
  const auto wanted = static_cast<int>(std::min(cycles / cycles_per_thread, most));
  if (wanted <= 1) return 1;
  if (team_ == nullptr) {
    cycles_alone_ += cycles;
    if (cycles < cycles_to_call_team && cycles_alone_ < total_cycles_to_call_team) return 1;
    team_ = pool->lend();
  }
  const int rivals = team_->rivals.load(std::memory_order_relaxed);
  const int share = (std::max(most_threads_, team_->cores) + rivals - 1) / rivals;
  return team_->grow(std::min(wanted, share));
}

void Crew::run(Job& job, int threads) noexcept { threads > 1 ? team_->run(job, threads) : job.work(0); }

void Crew::give_back() noexcept { pool->take_back(*std::exchange(team_, nullptr)); }

}  // namespace shapevm::vm
