// The circular functions of float32 vectors, and their inverses.
#pragma once

#include "jit/vector/floats.hpp"

namespace shapevm::jit {

class Trigonometry : private Floats {
 public:
  explicit Trigonometry(VectorBlock& block) : Floats(block, 4) {}

  Vec sin(Vec x);
  Vec cos(Vec x);
  Vec tan(Vec x);
  Vec asin(Vec x);
  Vec acos(Vec x);
  Vec atan(Vec x);

 private:
  /// An angle as a whole number of steps and a rest of at most half a step.
  struct Reduced {
    Vec steps;  ///< In the low bits.
    Vec rest;
  };
  /// The sine and the cosine of the rest after whole quadrants.
  struct Quadrant {
    Vec count;  ///< In the low bits.
    Vec is_odd;
    Vec sin;
    Vec cos;
  };

  Reduced reduce(Vec size, int quadrants_per_step);
  Quadrant quadrant_of(Vec size);
  Vec with_large_angles(Vec result, Vec x, Vec size, LanePatch patch);
  /// asin(size) up to 1/2, and acos(size) / 2 where `is_steep` marks a larger size.
  Vec arcsine_or_half_arccosine(Vec size, Vec is_steep);
};

}  // namespace shapevm::jit
