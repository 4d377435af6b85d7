// Symbolic shapes for a whole program, through calls, branches and loops.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

#include "vm/executable.hpp"

namespace shapevm::compiler {

/// What is expected of a tensor. Regions compile for it, and test it before they rely on it.
struct Prediction {
  DType dtype = DType::float32;
  /// In the inference's own pool: a constant is that size in every run, and equal Dims are equal sizes.
  Dims shape;
};

/// Immutable once built.
class Inference {
 public:
  /// Throws the explained Error of a check that fails for every input of function `entry`, on a path that always runs.
  Inference(const vm::Executable& executable, std::string_view entry);
  ~Inference();

  /// For args[index] of the instruction at `site`; those of a `kernel` go on with its outs. Null if the operand is no
  /// register, holds a sequence, or has an unknown rank. Takes hinted names to hold.
  const Prediction* operand(vm::Site site, std::size_t index) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shapevm::compiler
