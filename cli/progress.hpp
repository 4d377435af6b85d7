// A line on the terminal that shows a slow load's stage. It appears after a second and is erased at the end.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace shapevm::cli {

/// Does nothing unless stderr is a terminal. It draws from a thread, because one stage may report nothing for long.
class Progress {
 public:
  Progress();
  ~Progress();

  void report(std::string_view stage, double done);

 private:
  void draw_until_finished();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::string stage_ = "reading";
  double done_ = 0;
  bool finished_ = false;
  std::thread thread_;
};

}  // namespace shapevm::cli
