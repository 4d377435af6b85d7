// What a profiler is told about a run.
#pragma once

#include <chrono>
#include <cstdint>
#include <span>

#include "vm/executable.hpp"

namespace shapevm::vm {

class Observer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// `times` has the start, the ends of the shape function and of the allocation, and the end of each step.
  virtual void region_ran(Site site, const Region& region, const std::int64_t* slots, std::span<const Time> times) = 0;
  /// An operator that needs no region.
  virtual void direct_ran(Site site, Time start, Time end) = 0;

 protected:
  ~Observer() = default;
};

}  // namespace shapevm::vm
