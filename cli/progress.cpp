#include "cli/progress.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdio>

namespace shapevm::cli {

Progress::Progress() {
  if (isatty(STDERR_FILENO)) thread_ = std::thread([this] { draw_until_finished(); });
}

Progress::~Progress() {
  {
    const std::lock_guard lock(mutex_);
    finished_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Progress::report(std::string_view stage, double done) {
  const std::lock_guard lock(mutex_);
  stage_ = stage;
  done_ = done;
}

void Progress::draw_until_finished() {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  const auto is_finished = [this] { return finished_; };
  std::unique_lock lock(mutex_);
  if (wake_.wait_for(lock, 1s, is_finished)) return;
  do {
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::fprintf(stderr, "\r\33[K%3.0f%%  %s  (%.1f s)", done_ * 100, stage_.c_str(), elapsed.count());
  } while (!wake_.wait_for(lock, 100ms, is_finished));
  std::fputs("\r\33[K", stderr);
}

}  // namespace shapevm::cli
