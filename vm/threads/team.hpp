// The threads that help one run. A run borrows a team at its first long kernel and keeps it to its end, so that each
// later kernel costs one barrier. Members spin briefly between kernels, and then sleep.
#pragma once

#include <cstdint>

namespace shapevm::vm {

class Job {
 public:
  /// Takes work until none is left. `thread` is 0 for the caller, and different on each thread of the job.
  virtual void work(int thread) noexcept = 0;
  /// Called on the caller's thread, about once a millisecond while it waits for the others to finish.
  virtual void keep_watch() noexcept = 0;

 protected:
  ~Job() = default;
};

class Team;

/// One machine's claim on the process's teams. Runs that overlap get a team each, and equal shares of the cores.
class Crew {
 public:
  /// The estimated cycles that make one more member of a waiting team worth its part in the barrier.
  static constexpr std::int64_t cycles_per_thread = 5'000;

  explicit Crew(int most_threads) noexcept : most_threads_(most_threads) {}
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { dismiss(); }

  /// How many threads should share a kernel of this many cycles and units, the caller's included.
  int threads_for(double cycles, std::int64_t units);
  /// Runs `job` here and on up to `threads - 1` members, and returns once all have left it. Any of them may never come.
  void run(Job& job, int threads) noexcept;
  /// At the end of a run.
  void dismiss() noexcept {
    if (team_ != nullptr) give_back();
    cycles_alone_ = 0;
  }

 private:
  void give_back() noexcept;

  const int most_threads_;
  Team* team_ = nullptr;
  double cycles_alone_ = 0;  ///< Of kernels that a team could have shared.
};

}  // namespace shapevm::vm
