#include "core/fork_safe_lock.hpp"

#include <pthread.h>

namespace shapevm {
namespace {

/// A fork goes before later holders, or threads that keep compiling could hold it up for ever.
constexpr pthread_rwlock_t unlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t forks = unlocked;
thread_local int locks_held = 0;

[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { pthread_rwlock_wrlock(&forks); }, [] { pthread_rwlock_unlock(&forks); }, [] { forks = unlocked; });

}  // namespace

ForkSafeLock::ForkSafeLock(std::mutex& mutex) noexcept : mutex_(mutex) {
  if (locks_held++ == 0) pthread_rwlock_rdlock(&forks);
  mutex_.lock();
}

ForkSafeLock::~ForkSafeLock() {
  mutex_.unlock();
  if (--locks_held == 0) pthread_rwlock_unlock(&forks);
}

}  // namespace shapevm
