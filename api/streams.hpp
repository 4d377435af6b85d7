// What a Stream does, for the interfaces that hold one as a plain VM: all that makes it a stream is in VM::State.
#pragma once

#include "shapevm/stream.hpp"

namespace shapevm {

/// Each throws ErrorCode::invalid_argument in the middle of a run.
struct Stream::Access {
  static std::vector<Carry> carry(const VM& vm);
  /// Throws if the output is carried.
  static void require_returned(const VM& vm, std::string_view output);
  static Tensor state(const VM& vm, std::string_view input);
  static std::int64_t length(const VM& vm);
  static bool has_state(const VM& vm);
  static VM fork(const VM& vm);
  static void truncate(VM& vm, std::int64_t length);
  static void select(VM& vm, std::span<const std::int64_t> rows);
  static void reset(VM& vm);
};

}  // namespace shapevm
