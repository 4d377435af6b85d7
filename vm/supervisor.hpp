// A machine as its kernels see it: the governor's verdict for every thread, and the stream of random keys.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <optional>

#include "ops/kernels/run_context.hpp"
#include "vm/governor.hpp"

namespace shapevm::vm {

class Supervisor final : public ops::RunContext {
 public:
  explicit Supervisor(Governor& governor) noexcept : governor_(governor) {}

  /// Starts the stream again. Without a seed, the system gives one when the first key is drawn.
  void set_seed(std::optional<std::uint64_t> seed) noexcept {
    seed_ = seed;
    draws_ = 0;
  }
  /// Makes this thread the one that consults the governor. The others only learn its verdict.
  void adopt_thread() noexcept { caller_ = pthread_self(); }

  bool may_continue() noexcept override;
  std::uint64_t draw_key(const std::uint64_t* seed) noexcept override;

  bool has_stopped() const noexcept { return has_stopped_.load(std::memory_order_relaxed); }
  /// Throws what the governor threw, if it has, and forgets it. For when every thread has left the kernel.
  void rethrow_if_stopped() {
    if (has_stopped()) [[unlikely]] {
      rethrow();
    }
  }

 private:
  [[noreturn]] void rethrow();

  Governor& governor_;
  pthread_t caller_{};
  std::atomic<bool> has_stopped_{false};
  std::exception_ptr reason_;
  std::optional<std::uint64_t> seed_;
  std::uint64_t draws_ = 0;
};

}  // namespace shapevm::vm
