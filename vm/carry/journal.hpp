// The bytes that a run has written over in a stream's state, kept so that a failure can put them back.
#pragma once

#include <cstddef>
#include <cstring>
#include <vector>

namespace shapevm::vm {

class Journal {
 public:
  /// Forgets all. Once it holds `budget` bytes, a copy of the state is the cheaper way to keep it.
  void start(std::size_t budget) noexcept {
    stretches_.clear();
    saved_.clear();
    budget_ = budget;
  }
  bool is_full() const noexcept { return saved_.size() + stretches_.size() * sizeof(Stretch) >= budget_; }

  void save(std::byte* first, std::size_t bytes) {
    saved_.insert(saved_.end(), first, first + bytes);
    stretches_.push_back({first, saved_.size() - bytes, bytes});
  }

  void roll_back() noexcept {
    for (; !stretches_.empty(); stretches_.pop_back()) {
      const Stretch& last = stretches_.back();
      if (last.bytes > 0) std::memcpy(last.first, saved_.data() + last.saved_at, last.bytes);
    }
  }

 private:
  struct Stretch {
    std::byte* first;
    std::size_t saved_at;
    std::size_t bytes;
  };

  std::vector<Stretch> stretches_;
  std::vector<std::byte> saved_;
  std::size_t budget_ = 0;
};

}  // namespace shapevm::vm
