// Where the time of runs went.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "shapevm/error.hpp"

namespace shapevm {

/// Totals over the profiled runs.
struct ProfileRow {
  std::string op;                   ///< Such as "matmul", or "matmul+add+relu" for a fused kernel.
  std::vector<Location> locations;  ///< The instructions whose work it does. Empty in a row per operator.
  std::uint64_t calls = 0;
  /// A region has one shape function and one allocation, whose times its rows share equally.
  double shape_seconds = 0;
  double allocation_seconds = 0;
  double kernel_seconds = 0;
  double flops = 0;
  double bytes = 0;  ///< Read and written.

  double seconds() const noexcept { return shape_seconds + allocation_seconds + kernel_seconds; }
  double gflops_per_second() const noexcept { return kernel_seconds > 0 ? flops / kernel_seconds * 1e-9 : 0; }
  double gigabytes_per_second() const noexcept { return kernel_seconds > 0 ? bytes / kernel_seconds * 1e-9 : 0; }
};

/// Rows are sorted by time, the longest first.
struct Profile {
  std::uint64_t runs = 0;
  std::vector<ProfileRow> instructions;
  std::vector<ProfileRow> operators;
};

}  // namespace shapevm
