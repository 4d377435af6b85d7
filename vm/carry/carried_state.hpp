// The tensors that a stream hands from one run to the next. They stay in the machine's heap, with room to grow.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "vm/carry/carry.hpp"
#include "vm/machine.hpp"

namespace shapevm::vm {

/// A run is `complete`, Machine::start, `enter`, Machine::run, `finish`, Machine::clear and, in any case, `leave`.
/// Each other change is made whole or not at all. It must go before its machine does.
class CarriedState {
 public:
  using Carries = std::shared_ptr<const std::vector<Carry>>;

  CarriedState(Machine& machine, const bytecode::Function& function, Carries carries);

  const Carries& carries() const { return carries_; }
  bool withholds(std::size_t output) const { return withheld_[output] != 0; }
  bool is_empty() const;

  /// `given`, with a stand-in of the right type and shape for each carried input that it lacks. Valid until `leave`.
  std::span<const Tensor> complete(std::span<const Tensor> given);
  /// Puts the state in the place of its stand-ins.
  void enter();
  /// Keeps the carried results, and gives the host the others.
  void finish(std::span<Tensor> outputs);
  /// Takes back what a run that did not finish has written.
  void leave() noexcept;

  /// A dense copy for the host. Empty if the carry has no value yet.
  Tensor copy_of(std::size_t carry) const;
  /// The entries of the first tensor that grows. 0 if there is none yet.
  std::int64_t length() const;

  // entries.cpp
  /// Of a state that has the same carries.
  void copy_from(const CarriedState& other);
  void truncate(std::int64_t length);
  void select(std::span<const std::int64_t> rows);
  void reset() noexcept;

 private:
  struct Entry {
    /// For numbers, a view that nothing else refers to, and roomy if it has an axis that grows.
    Tensor value;
    std::optional<std::uint8_t> growing_axis;
  };

  const std::string& name_of(std::size_t carry) const { return function_.inputs[(*carries_)[carry].input].name; }
  Tensor empty_start(const Carry& carry, std::span<const Tensor> given) const;
  Entry adopt(std::size_t carry, Tensor value);
  Tensor kept(const Tensor& item);
  /// Another handle to the same elements, with the same layout.
  Tensor alias(const Tensor& tensor);
  /// New storage with the layout of `tensor`, but of this shape.
  Tensor allocate_like(const Object& tensor, const std::int64_t* shape);
  Tensor clone(const Tensor& tensor);
  std::optional<std::size_t> batch_axis(std::size_t carry) const;

  Machine& machine_;
  Heap& heap_;
  const bytecode::Function& function_;
  const Carries carries_;
  std::vector<char> withheld_;
  std::vector<Entry> entries_;

  // Empty between runs.
  std::vector<Tensor> inputs_;
  std::vector<char> is_given_;
  std::vector<Entry> next_;
};

/// Whether its elements are all in its own bytes, so that they can be moved about.
inline bool holds_numbers(const Tensor& value) { return !value.is_sequence() && value.dtype() != DType::string; }

}  // namespace shapevm::vm
