#include "python/native/interruptions.hpp"

#include <unistd.h>

#include <utility>

namespace shapevm::python {

bool Interruptions::is_cancelled() const { return static_cast<bool>(nb::bool_(cancel_.attr("is_set")())); }

bool Interruptions::poll() {
  using namespace std::chrono_literals;
  // Each check waits for the GIL, up to 5 ms if another thread is busy.
  const auto interval = cancel_.is_none() ? 50ms : 15ms;
  const auto now = std::chrono::steady_clock::now();
  if (released_ == nullptr) {
    released_ = PyEval_SaveThread();
    next_check_ = now + interval;
  }
  if (now < next_check_) return false;
  bool stop = false;
  // Python handles signals on the main thread alone.
  if (!cancel_.is_none() || gettid() == getpid()) {
    PyEval_RestoreThread(released_);
    try {
      stop = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0 || (!cancel_.is_none() && is_cancelled());
    } catch (nb::python_error& error) {
      error.restore();
      stop = true;
    }
    released_ = PyEval_SaveThread();
  }
  if (!stop) next_check_ = std::chrono::steady_clock::now() + interval;
  return stop;
}

void Interruptions::finish() {
  if (released_ != nullptr) PyEval_RestoreThread(std::exchange(released_, nullptr));
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
}

}  // namespace shapevm::python
