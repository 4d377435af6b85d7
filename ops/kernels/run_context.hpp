// What an operator may ask of the run that it is part of: whether to go on, and a key for random numbers.
//
// The VM looks for a timeout or a cancel between units of work. Code whose single unit can be long keeps a Pace.
#pragma once

#include <algorithm>
#include <cstdint>

namespace shapevm::ops {

/// Serves every thread of one run.
class RunContext {
 public:
  /// While one exists, `context` serves the thread that made it.
  class Scope {
   public:
    explicit Scope(RunContext* context) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    RunContext* outer_;
  };

  /// Null outside a run, as when constants are folded.
  static RunContext* current() noexcept;

  /// Once false, it stays so until the instruction has ended, and the instruction's results are thrown away.
  virtual bool may_continue() noexcept = 0;
  /// The next number of the VM's stream or, given a seed, of the stream that this seed starts.
  virtual std::uint64_t draw_key(const std::uint64_t* seed) noexcept = 0;

 protected:
  ~RunContext() = default;
};

/// Asks the current run, if there is one.
bool run_may_continue() noexcept;

/// Counts work, and asks the run about once a millisecond whether it goes on. If not, the caller just returns.
class Pace {
 public:
  static constexpr std::int64_t cycles_per_poll = 3'000'000;

  /// Counts roughly `cycles` of work. False if the run has ended.
  [[nodiscard]] bool spend(std::int64_t cycles) noexcept { return (left_ -= cycles) > 0 || poll(); }

  /// Calls `piece(first, last)` on the pieces of [begin, end) in order, each a fraction of a poll's work.
  template <typename Piece>
  [[nodiscard]] bool in_pieces(std::int64_t begin, std::int64_t end, std::int64_t cycles_each, Piece piece) {
    const std::int64_t most = cycles_per_poll / 4 / std::max<std::int64_t>(cycles_each, 1) + 1;
    while (begin < end) {
      const std::int64_t count = std::min(end - begin, most);
      piece(begin, begin + count);
      begin += count;
      if (!spend(count * cycles_each)) return false;
    }
    return true;
  }

 private:
  bool poll() noexcept;

  std::int64_t left_ = cycles_per_poll;
};

}  // namespace shapevm::ops
