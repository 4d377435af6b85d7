// Writes a loop with one test before it and one at its bottom, so that a trip is a single basic block.
#pragma once

#include <string>

#include "onnx/body.hpp"
#include "onnx/file/model.hpp"

namespace shapevm::onnx {

/// The instructions written between the constructor and `close` are the body.
class Loop {
 public:
  /// `trips` bounds their number, and `condition` says whether there is a first one. Either may be omitted.
  Loop(Body& code, Value trips, Value condition, const Values& initial_state);

  /// The number of the trip, an int64 scalar.
  Value index() const { return index_; }
  /// The state at the start of a trip and, once the loop is closed, after the last one.
  const Values& state() const { return state_; }
  /// `condition` says whether another trip follows, and may be omitted. Gives, for each of `items`, a sequence of its
  /// values on all trips.
  Values close(Values next_state, Value condition, const Values& items);
  /// Once the loop is closed: the values of all trips along a new first axis, for each of the items. After no trips,
  /// their other sizes are those that the body would give or, where that cannot be known, those that are declared.
  Values stack(const Values& lists, std::span<const Declaration> declarations);

 private:
  Value continues(Value index, Value condition) const;
  Values collect(const Values& items);
  Values shapes_without_trips(const Values& declared);

  Body& code_;
  Value trips_, index_;
  Values state_;  ///< The registers right after `index_`.
  Values items_;
  std::size_t start_, body_start_ = 0, body_end_ = 0;
  std::string body_, end_;
};

}  // namespace shapevm::onnx
