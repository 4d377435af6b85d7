#include "python/native/interruptions.hpp"

#include <unistd.h>

#include <utility>

namespace shapevm::python {
namespace {

void take_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    park_thread();
  }
}

}  // namespace

void park_thread() {
  for (;;) pause();
}

void Interruptions::release_gil() { released_ = PyEval_SaveThread(); }

bool Interruptions::is_cancelled() const { return static_cast<bool>(nb::bool_(cancel_.attr("is_set")())); }

bool Interruptions::poll() {
  using namespace std::chrono_literals;
  if (PollScope::current != this) return false;
  // Each check waits for the GIL, up to 5 ms if another thread is busy.
  const auto interval = cancel_.is_none() ? 25ms : 15ms;
  const auto now = std::chrono::steady_clock::now();
  if (released_ == nullptr) {
    release_gil();
    next_check_ = now + interval;
  }
  if (now < next_check_) return false;
  bool stop = false;
  // Python handles signals on the main thread alone.
  if (!cancel_.is_none() || gettid() == getpid()) {
    take_gil(released_);
    const PollScope scope(nullptr);
    try {
      stop = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0 || (!cancel_.is_none() && is_cancelled());
    } catch (nb::python_error& error) {
      error.restore();
      stop = true;
    }
    release_gil();
  }
  if (!stop) next_check_ = std::chrono::steady_clock::now() + interval;
  return stop;
}

void Interruptions::finish() {
  if (released_ != nullptr) take_gil(std::exchange(released_, nullptr));
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
}

}  // namespace shapevm::python
