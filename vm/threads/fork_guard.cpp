#include "vm/threads/fork_guard.hpp"

#include <pthread.h>

namespace shapevm::vm {
namespace {

/// A fork goes before later guards, or threads that keep compiling could hold it up for ever.
constexpr pthread_rwlock_t unlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t lock = unlocked;

[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { pthread_rwlock_wrlock(&lock); }, [] { pthread_rwlock_unlock(&lock); }, [] { lock = unlocked; });

}  // namespace

ForkGuard::ForkGuard() noexcept { pthread_rwlock_rdlock(&lock); }
ForkGuard::~ForkGuard() { pthread_rwlock_unlock(&lock); }

}  // namespace shapevm::vm
