// What this build of the library offers on this machine.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/export.h"
#include "shapevm/isa.hpp"

namespace shapevm {

/// Such as "1.0.0".
SHAPEVM_API std::string_view version() noexcept;

/// Those that this CPU runs, the best last.
SHAPEVM_API std::vector<Isa> available_isas();
SHAPEVM_API std::string_view name_of(Isa isa) noexcept;
SHAPEVM_API std::optional<Isa> isa_named(std::string_view name) noexcept;

/// The CPUs that the process may use, by its affinity and its cgroup's quota.
SHAPEVM_API int default_threads();

struct OperatorInfo {
  std::string name;
  std::string signature;  ///< Such as "gather(x, indices) {axis = 0}".
  std::vector<std::string> operands;
  std::vector<std::string> attributes;
  int output_count = 1;  ///< Negative if it depends on the instruction.
};

/// The built-in operators, sorted by name.
SHAPEVM_API std::vector<OperatorInfo> operators();

}  // namespace shapevm
