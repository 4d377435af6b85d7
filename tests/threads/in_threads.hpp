// Catch2's checks are for one thread, so the others only count.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

namespace shapevm::testing {

/// Calls `work(index)` on `count` threads that start together, and gives the number of calls that returned true.
template <typename Work>
int in_threads(int count, const Work& work) {
  std::atomic<int> waiting{count}, successes{0};
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      for (--waiting; waiting > 0;) std::this_thread::yield();
      successes += work(index) ? 1 : 0;
    });
  }
  for (std::thread& thread : threads) thread.join();
  return successes;
}

}  // namespace shapevm::testing
