// Keeps a fork from copying a lock that another thread holds, which the child could never take.
#pragma once

#include <mutex>

namespace shapevm {

/// Holds a mutex, and makes `fork` wait meanwhile. They may nest. Their holder must not wait for a host's code.
class ForkSafeLock {
 public:
  explicit ForkSafeLock(std::mutex& mutex) noexcept;
  ForkSafeLock(const ForkSafeLock&) = delete;
  ForkSafeLock& operator=(const ForkSafeLock&) = delete;
  ~ForkSafeLock();

 private:
  std::mutex& mutex_;
};

}  // namespace shapevm
