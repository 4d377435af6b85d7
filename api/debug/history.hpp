// Runs a machine one instruction at a time, and keeps what is needed to undo each. Tensors never change, so that is
// only the values that registers held before.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "shapevm/debugger.hpp"
#include "vm/machine.hpp"

namespace shapevm::api {

class History {
 public:
  /// A register that an instruction or the user set, in the frame that was current afterwards.
  struct Overwritten {
    std::uint32_t reg = 0;
    Tensor value;
  };

  History(vm::Machine& machine, const vm::Executable& executable) : machine_(machine), executable_(executable) {}

  /// Forgets everything, for a machine that has just been started.
  void reset();

  /// Runs one instruction or region, or throws and changes nothing. `continues` makes it part of the previous step.
  void advance(bool continues);
  /// Sets a register of the current frame. `undo` undoes that with the step before it.
  void edit(std::uint32_t reg, Tensor value);
  /// Undoes the last step. False if there is none.
  bool undo();
  /// Forgets the oldest steps until the rest fit the limit.
  void prune();

  /// By the last `advance`.
  std::span<const Overwritten> overwritten() const { return changes_.back().registers; }
  bool is_finished() const { return finished_; }
  std::size_t steps() const { return steps_; }
  /// Per frame, the entry function's first: what its inputs gave to their symbols.
  std::span<const std::vector<DimensionValue>> dimensions() const { return dimensions_; }

  std::size_t limit = std::size_t{256} << 20;

 private:
  struct Change {
    bool starts_step = false;
    bool was_finished = false;
    vm::Site site;
    std::size_t depth = 0;
    std::vector<Overwritten> registers;
    std::vector<Overwritten> released;  ///< Of the same frame: emptied after their last use.
    std::vector<Tensor> left_frame;     ///< For a return.
    std::vector<DimensionValue> left_dimensions;
    std::size_t bytes = 0;
  };

  Change begin_change() const;
  void push(Change change);
  void revert(Change& change);
  void bind_dimensions();

  vm::Machine& machine_;
  const vm::Executable& executable_;
  std::deque<Change> changes_;
  std::vector<std::vector<DimensionValue>> dimensions_;
  std::size_t steps_ = 0;
  std::size_t bytes_ = 0;
  bool finished_ = false;
};

}  // namespace shapevm::api
