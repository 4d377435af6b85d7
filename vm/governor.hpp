// The host's limits on a run: budget, deadline, cancel and poll. They cost two countdowns until one runs out.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

namespace shapevm::vm {

class Governor {
 public:
  using Clock = std::chrono::steady_clock;

  /// How much may run between two looks at the limits. Each is about 0.1 ms.
  static constexpr std::int64_t instructions_per_check = 4096;
  static constexpr std::int64_t cycles_per_check = 300'000;

  void start_run() {
    granted_ = 0;
    fuel = 0;
    cycles = cycles_per_check;
    if (deadline || timeout || cancelled.load(std::memory_order_relaxed)) [[unlikely]] {
      start_limited_run();
    }
    grant(static_cast<std::int64_t>(std::min<std::uint64_t>(instructions_per_check, budget)));
  }

  /// Throws if the run must end.
  void check();
  /// For when the fuel has run out: `check`, and the budget too.
  void refuel();
  /// Sets the fuel.
  void grant(std::int64_t instructions) noexcept {
    granted_ += instructions - fuel;
    fuel = instructions;
  }
  std::uint64_t instructions_run() const noexcept { return granted_ - fuel; }

  std::int64_t fuel = 0;    ///< Instructions until the dispatch loop's cold branch.
  std::int64_t cycles = 0;  ///< Of kernels, until the next `check`.

  std::uint64_t budget = UINT64_MAX;
  std::optional<Clock::time_point> deadline;
  std::optional<std::chrono::nanoseconds> timeout;
  std::function<bool()> poll;
  std::atomic<bool> cancelled{false};

 private:
  void start_limited_run();
  void check_cancel_and_clock();

  std::int64_t granted_ = 0;
  Clock::time_point started_;
};

}  // namespace shapevm::vm
