// Keeps a fork from copying a lock that another thread holds, which the child could never take.
#pragma once

namespace shapevm::vm {

/// While any thread has one, `fork` waits. They do not nest, and their holder must not wait for a host's code.
class ForkGuard {
 public:
  ForkGuard() noexcept;
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

}  // namespace shapevm::vm
