// The one exception that ShapeVM throws, with the facts of a failure as fields.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "shapevm/dtype.hpp"

namespace shapevm {

/// The numbers are part of the ABI, and equal the C API's status codes.
enum class ErrorCode : int {
  invalid_argument = 1,  ///< The host misused the API.
  io = 2,                ///< A file could not be read or written.
  invalid_file = 3,      ///< A file is damaged or is not what its name says.
  invalid_program = 4,   ///< The verifier refused the program.
  unsupported = 5,       ///< An operator, dtype, opset, format version or instruction set is not available.
  invalid_input = 6,     ///< An input is missing, misnamed or not as declared.
  shape = 7,             ///< An operator's shape check failed.
  index = 8,             ///< An index is out of range.
  arithmetic = 9,        ///< An integer was divided by zero.
  limit = 10,            ///< A fixed limit, such as rank or call depth, was passed.
  out_of_memory = 11,    ///< The memory limit was reached, or the allocator refused.
  budget = 12,           ///< The instruction budget ran out.
  deadline = 13,         ///< The deadline passed.
  cancelled = 14,        ///< The host cancelled the run.
  custom_operator = 15,  ///< A host's kernel reported a failure.
  assertion = 16,        ///< The condition of an `assert` did not hold.
};

/// One instruction of the program as written.
struct Location {
  std::string function;
  std::int64_t position = 0;  ///< The index in the function's `code`.
  std::string name;           ///< The instruction's `name`, if it has one.
  std::string text;           ///< Such as "y = where(cond, x, other)".
};

/// A size or value that took part in a failed check, and where it came from.
struct Clash {
  std::int64_t index = 0;   ///< The operand's axis or, if `is_element`, the position of one of its elements.
  bool is_element = false;  ///< Set for operands that hold sizes, such as the `reps` of `tile`.
  std::int64_t value = 0;
  std::string origin;               ///< Such as "input 'past' axis 1" or "past + seq".
  std::vector<std::string> inputs;  ///< The program inputs that `origin` depends on.
};

struct OperandFacts {
  std::string name;
  DType dtype = DType::float32;
  std::vector<std::int64_t> shape;  ///< In an error at load, a size that only a run would tell is -1.
  std::vector<Clash> clashes;
};

struct BadIndex {
  std::int64_t value = 0;
  std::vector<std::int64_t> position;  ///< Where it stands in the tensor of indices.
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

struct ErrorDetails {
  std::vector<Location> stack;  ///< The failing instruction, then its callers. Empty if no instruction is at fault.
  std::vector<OperandFacts> operands;
  std::optional<std::int64_t> axis;
  std::optional<BadIndex> index;
};

class SHAPEVM_API Error : public std::exception {
 public:
  Error(ErrorCode code, std::string summary);
  Error(ErrorCode code, std::string summary, ErrorDetails details);
  Error(const Error& other) noexcept;
  Error& operator=(const Error& other) noexcept;
  ~Error() override;

  ErrorCode code() const noexcept;
  /// The first line of `what()`.
  const std::string& summary() const noexcept;
  const ErrorDetails& details() const noexcept;
  /// The summary, then the location, the operands and the callers on indented lines.
  const char* what() const noexcept override;

 private:
  struct SHAPEVM_HIDDEN State;
  State* state_;
};

}  // namespace shapevm
