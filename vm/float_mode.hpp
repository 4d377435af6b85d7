// Keeps results independent of the host's rounding, flush-to-zero and trap settings.
#pragma once

#include <xmmintrin.h>

namespace shapevm::vm {

/// Sets the default MXCSR for its scope, and then restores the host's, exception flags included.
class DefaultFloatMode {
 public:
  DefaultFloatMode() noexcept : saved_(_mm_getcsr()) {
    if ((saved_ & ~exception_flags) != default_mode) _mm_setcsr(default_mode);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (_mm_getcsr() != saved_) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned exception_flags = 0x3f;
  static constexpr unsigned default_mode = 0x1f80;

  unsigned saved_;
};

}  // namespace shapevm::vm
