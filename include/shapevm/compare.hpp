// Finding the first register in which two runs differ.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shapevm/error.hpp"
#include "shapevm/named_tensor.hpp"
#include "shapevm/program.hpp"

namespace shapevm {

/// Floats agree where |actual - expected| <= absolute + relative * (|expected| + the tensor's typical magnitude), and a
/// NaN agrees with a NaN. Other dtypes must be equal.
struct CompareOptions {
  /// By default 2e-4, or more where either side has 16 bits.
  std::optional<double> relative;
  double absolute = 1e-7;
  /// As for VM::set_interrupt_poll.
  std::function<bool()> poll;
};

/// The last value of one register of the entry function, against what was expected of it.
struct RegisterComparison {
  std::string name;
  Location location;     ///< The last instruction in the code that sets it. Its position is -1 for an input.
  std::string mismatch;  ///< Set if the elements cannot be paired, as when the shapes differ.
  std::int64_t size = 0;
  std::int64_t differing = 0;
  std::vector<std::int64_t> worst;  ///< The position of the element that uses most of its tolerance.
  double actual = 0;                ///< Its value, on either side.
  double expected = 0;
  double absolute_error = 0;  ///< The largest of any element.
  double relative_error = 0;  ///< The same, over |expected| plus the typical magnitude.

  bool agrees() const noexcept { return mismatch.empty() && differing == 0; }
};

struct Comparison {
  std::vector<RegisterComparison> registers;  ///< In program order.
  std::optional<std::size_t> first;           ///< The first of them that does not agree.
  Tensor expected;                            ///< What was expected of that one.
  std::vector<std::string> unmatched;         ///< Expected tensors for which the run set no register.
  std::string report;                         ///< All this for people.
};

/// The entry function's inputs, then the registers that it sets, in the order of their last writes in its code.
SHAPEVM_API std::vector<std::string> register_names(const Program& program);

/// Runs every operator by itself, and gives the last values of those registers that the run set.
SHAPEVM_API std::vector<NamedTensor> run_registers(const Program& program, std::span<const NamedTensor> inputs,
                                                   const std::function<bool()>& poll = {});

/// Holds a run against tensors that have the names of registers. Item i of a sequence may be called "NAME[i]". An input
/// that is not given is taken from them. Throws if the run fails, or if no name is that of a register.
SHAPEVM_API Comparison compare(const Program& program, std::span<const NamedTensor> inputs,
                               std::span<const NamedTensor> expected, const CompareOptions& options = {});

/// Holds the program as it was loaded against its run with no optimization and no generated code.
SHAPEVM_API Comparison compare(const Program& program, std::span<const NamedTensor> inputs,
                               const CompareOptions& options = {});

}  // namespace shapevm
