#include "vm/supervisor.hpp"

#include <random>
#include <utility>

#include "ops/kernels/signal/random_bits.hpp"

namespace shapevm::vm {

bool Supervisor::may_continue() noexcept {
  if (!has_stopped() && pthread_equal(pthread_self(), caller_) != 0) {
    try {
      governor_.check();
    } catch (...) {
      reason_ = std::current_exception();
      has_stopped_.store(true, std::memory_order_relaxed);
    }
  }
  return !has_stopped();
}

void Supervisor::rethrow() {
  has_stopped_.store(false, std::memory_order_relaxed);
  std::rethrow_exception(std::exchange(reason_, nullptr));
}

std::uint64_t Supervisor::draw_key(const std::uint64_t* seed) noexcept {
  if (seed == nullptr && !seed_) {
    std::random_device system;
    seed_ = std::uniform_int_distribution<std::uint64_t>()(system);
  }
  // The seed is mixed first, or the streams of two seeds could be shifts of each other.
  return ops::random_bits(ops::random_bits(seed != nullptr ? *seed : *seed_, 0), draws_++);
}

}  // namespace shapevm::vm
