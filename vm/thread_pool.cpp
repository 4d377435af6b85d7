#include "vm/thread_pool.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <new>

#include "vm/float_mode.hpp"

namespace shapevm::vm {
namespace {

/// About 0.1 ms: enough to bridge the small kernels between two large ones.
constexpr std::uint64_t spin_cycles = 300'000;

/// One thread of the pool. Neither it nor its thread ever ends, so nothing depends on the order of exit.
class alignas(64) Worker {
 public:
  /// Null if the system has no thread to give.
  static Worker* start(int number) noexcept {
    auto* worker = new (std::nothrow) Worker(number);
    if (worker == nullptr) return nullptr;
    // The thread inherits this mask, so the host's signals go to the host's threads.
    sigset_t all;
    sigset_t saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_t thread;
    const int failure = pthread_create(&thread, nullptr, serve, worker);
    pthread_sigmask(SIG_SETMASK, &saved, nullptr);
    if (failure != 0) {
      delete worker;
      return nullptr;
    }
    pthread_detach(thread);
    return worker;
  }

  void offer(Job& job) noexcept {
    job_ = &job;
    if (state_.exchange(offered) == asleep) wake();
  }

  /// Withdraws the offer, or waits until the worker has left the job.
  void join() noexcept {
    if (change(offered, idle)) return;
    spin_while(working);
    if (change(working, awaited)) sleep_while(awaited);
  }

  Worker* next = nullptr;

 private:
  enum State : std::uint32_t { idle, asleep, offered, working, awaited };

  explicit Worker(int number) : number_(number) {}

  static void* serve(void* argument) noexcept {
    pthread_setname_np(pthread_self(), "shapevm");
    const DefaultFloatMode mode;
    for (Worker& self = *static_cast<Worker*>(argument);;) {
      self.spin_while(idle);
      if (self.change(offered, working)) {
        self.job_->work(self.number_);
        if (self.state_.exchange(idle) == awaited) self.wake();
      } else if (self.change(idle, asleep)) {
        self.sleep_while(asleep);
      }
    }
  }

  bool change(State from, State to) noexcept { return state_.compare_exchange_strong(from, to); }

  void spin_while(State state) const noexcept {
    const std::uint64_t start = __builtin_ia32_rdtsc();
    while (state_.load(std::memory_order_relaxed) == state && __builtin_ia32_rdtsc() - start < spin_cycles) _mm_pause();
  }
  void sleep_while(State state) noexcept {
    while (state_.load() == state) syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, state, nullptr, nullptr, 0);
  }
  /// Both the worker and its caller can be asleep here for a moment.
  void wake() noexcept { syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 2, nullptr, nullptr, 0); }

  std::atomic<State> state_{idle};
  Job* job_ = nullptr;
  int number_;
};

std::atomic<bool> busy{false};
Worker* workers = nullptr;  ///< Belongs to whoever set `busy`.

/// A forked child has none of the threads.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  workers = nullptr;
  busy.store(false);
});

}  // namespace

void run_on_pool(Job& job, int threads) noexcept {
  if (threads <= 1 || busy.exchange(true, std::memory_order_acquire)) return job.work(0);
  int helpers = 0;
  for (Worker** link = &workers; helpers + 1 < threads; link = &(*link)->next, ++helpers) {
    if (*link == nullptr) *link = Worker::start(helpers + 1);
    if (*link == nullptr) break;
    (*link)->offer(job);
  }
  job.work(0);
  for (Worker* worker = workers; helpers > 0; worker = worker->next, --helpers) worker->join();
  busy.store(false, std::memory_order_release);
}

}  // namespace shapevm::vm
