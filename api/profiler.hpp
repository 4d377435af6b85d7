// Adds up what the machine reports, per group of instructions, and keeps the events of a trace.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "shapevm/profile.hpp"
#include "vm/observer.hpp"

namespace shapevm::api {

class Profiler final : public vm::Observer {
 public:
  Profiler(const vm::Executable& executable, bool with_trace);

  void region_ran(vm::Site site, const vm::Region& region, const std::int64_t* slots,
                  std::span<const Time> times) override;
  void direct_ran(vm::Site site, Time start, Time end) override;
  void run_ended(Time start);

  Profile profile() const;
  std::string trace() const;

 private:
  enum class Phase : std::uint8_t { run, shape, allocation, kernel };

  struct Event {
    Phase phase;
    const ProfileRow* row;
    Time start;
    Time end;
  };

  ProfileRow& row_for(std::uint32_t function, const std::vector<std::uint32_t>& instructions);
  void add_event(Phase phase, const ProfileRow* row, Time start, Time end);

  const vm::Executable& executable_;
  bool with_trace_;
  Time origin_;
  std::uint64_t runs_ = 0;
  /// Per function, keyed on instructions, so that the variants of a region share their rows.
  std::vector<std::map<std::vector<std::uint32_t>, ProfileRow>> rows_;
  std::vector<Event> events_;
};

}  // namespace shapevm::api
