// What a long run owes the interpreter: the GIL, and an answer to Ctrl-C and to a cancel event.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <utility>

#include "shapevm/error.hpp"

namespace shapevm::python {

namespace nb = nanobind;

/// At shutdown, Python ends a daemon thread that asks for the GIL by unwinding its stack, whose destructors would then
/// touch Python objects. Such a thread sleeps here instead, until the process ends.
[[noreturn]] void park_thread();

class Interruptions;

/// Says who may release this thread's GIL, if anyone. A debugger polls while it is only being read too, when Python
/// code is the caller and the GIL must stay.
class PollScope {
 public:
  explicit PollScope(const Interruptions* polled) : outer_(std::exchange(current, polled)) {}
  PollScope(const PollScope&) = delete;
  ~PollScope() { current = outer_; }

  static inline thread_local const Interruptions* current = nullptr;

 private:
  const Interruptions* outer_;
};

/// Runs `work`, Python code that a run calls back, whether or not the run has released the GIL.
template <typename Work>
auto with_gil(Work&& work) {
  const nb::gil_scoped_acquire gil;
  if (!gil) park_thread();
  const PollScope scope(nullptr);
  return work();
}

/// A short run keeps the GIL, because giving it up costs more than the run. The first `poll` releases it.
class Interruptions {
 public:
  /// Calls `work`, which polls. `cancel` is None or has `is_set()`. Returns and throws with the GIL held.
  template <typename Work>
  void during(nb::handle cancel, Work&& work) {
    cancel_ = cancel;
    if (!cancel.is_none() && is_cancelled()) throw Error(ErrorCode::cancelled, "the run was cancelled");
    try {
      const PollScope scope(this);
      work();
    } catch (...) {
      finish();
      throw;
    }
    if (released_ != nullptr) finish();
  }

  /// For VM::set_interrupt_poll.
  bool poll();
  /// For work that is known to be long.
  void release_gil();

 private:
  bool is_cancelled() const;
  /// Takes the GIL back, and throws what a signal handler raised.
  void finish();

  nb::handle cancel_;
  PyThreadState* released_ = nullptr;
  std::chrono::steady_clock::time_point next_check_;
};

}  // namespace shapevm::python
