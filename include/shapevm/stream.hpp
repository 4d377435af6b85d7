// Running a program again and again, with some of its outputs as the next run's inputs: a cache, or a recurrent state.
//
//   shapevm::Stream stream(program);
//   auto logits = stream.run({{"input_ids", prompt}});
//   logits = stream.run({{"input_ids", token}});
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/vm.hpp"

namespace shapevm {

struct Carry {
  std::string input;
  std::string output;
};

/// A VM that keeps the carried values between runs, and grows or updates them where they lie.
///
/// `run` gives what feeding the outputs back by hand would. A carried input that is given replaces the state, and one
/// that never was takes its default or starts empty. Carried outputs are not returned: by position, they are empty
/// handles. Whatever fails or is cancelled leaves the state as it was. The memory limit covers the state, and the
/// allocator can be set only while there is none.
class SHAPEVM_API Stream : public VM {
 public:
  /// Pairs the inputs and outputs whose names differ as `past` or `past_key_values` does from `present`. Both throw
  /// ErrorCode::invalid_argument, this one if none pair.
  explicit Stream(Program program);
  Stream(Program program, std::span<const Carry> carry);
  Stream(Program program, std::initializer_list<Carry> carry)
      : Stream(std::move(program), std::span<const Carry>(carry.begin(), carry.size())) {}

  std::vector<Carry> carry() const;
  /// A copy of what the next run would get for a carried input. An empty handle before the first run.
  Tensor state(std::string_view input) const;
  /// The entries along the axis that grows.
  std::int64_t length() const;

  /// An independent stream with a copy of the state, and the same allocator and limits.
  Stream fork() const;
  /// Keeps the first `length` entries of each tensor that grows, and leaves the others as they are.
  void truncate(std::int64_t length);
  /// Keeps these rows of the batch axis, in this order. They may repeat.
  void select(std::span<const std::int64_t> rows);
  void select(std::initializer_list<std::int64_t> rows) { select(std::span(rows.begin(), rows.size())); }
  /// Forgets the state.
  void reset();

  struct SHAPEVM_HIDDEN Access;

 private:
  explicit Stream(VM vm) noexcept : VM(std::move(vm)) {}
};

}  // namespace shapevm
