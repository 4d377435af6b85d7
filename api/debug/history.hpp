// Runs a machine one instruction at a time, and keeps what is needed to undo each. Tensors never change, so that is
// only the values that registers held before.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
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

  /// `inputs` are those of the next start, which follow the user's changes to the entry function's inputs.
  History(vm::Machine& machine, const vm::Executable& executable, std::vector<Tensor>& inputs)
      : machine_(machine), executable_(executable), inputs_(inputs) {}

  /// Forgets everything, for a machine that has just been started.
  void reset();

  /// Runs one instruction or region, or throws and changes nothing. `continues` makes it part of the previous step.
  void advance(bool continues);
  /// Sets a register. Frame 0 is the entry function's. `undo` undoes that with the step before it.
  void edit(std::size_t frame, std::uint32_t reg, Tensor value);
  /// For a machine that has just been started on the same code as that of `other`: copies its state and its past.
  void take_over(const History& other);
  /// Undoes the last step. False if there is none.
  bool undo();
  /// Forgets the oldest steps until the rest fit the limit.
  void prune();

  /// By the last `advance`, of which there must be one.
  std::span<const Overwritten> overwritten() const;
  /// Where the last step that is kept began.
  std::optional<vm::Site> last_step() const;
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
    std::optional<std::size_t> edited_frame;  ///< Set if the user made the change.
    Tensor old_input;                         ///< For a change to an input of the entry function.
  };

  Change begin_change() const;
  void push(Change change);
  void revert(Change& change);
  void bind_dimensions();
  bool is_entry_input(std::size_t frame, std::uint32_t reg) const { return frame == 0 && reg < inputs_.size(); }

  vm::Machine& machine_;
  const vm::Executable& executable_;
  std::vector<Tensor>& inputs_;
  std::deque<Change> changes_;
  std::vector<std::vector<DimensionValue>> dimensions_;
  std::size_t steps_ = 0;
  std::size_t bytes_ = 0;
  bool finished_ = false;
};

}  // namespace shapevm::api
