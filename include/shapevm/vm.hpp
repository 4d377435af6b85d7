// Running a program, and the host's controls over a run.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/named_tensor.hpp"
#include "shapevm/profile.hpp"
#include "shapevm/program.hpp"

namespace shapevm {

/// Where a VM gets the storage of tensors. `deallocate` is called on whichever thread drops an output, after the VM is
/// gone too, so `context` must outlive the outputs.
struct Allocator {
  /// Returns null to refuse.
  void* (*allocate)(void* context, std::size_t bytes, std::size_t alignment) = nullptr;
  void (*deallocate)(void* context, void* memory, std::size_t bytes) = nullptr;
  void* context = nullptr;
};

/// The host's memory for one output. It needs the alignment of an element; with 64 bytes, kernels can write it
/// directly.
struct OutputBuffer {
  void* data = nullptr;  ///< Null lets the VM allocate this output.
  std::size_t capacity = 0;
};

/// Counts one run. Later versions may add fields at the end.
struct Stats {
  std::uint64_t instructions = 0;
  std::uint64_t shape_function_calls = 0;
  std::uint64_t kernel_calls = 0;      ///< One per operator or fused group that touches data.
  std::uint64_t jit_compilations = 0;  ///< Those of loading are in Program::compilations.
  std::uint64_t peak_bytes = 0;        ///< Of intermediate tensors and outputs.
  std::uint64_t copied_bytes = 0;      ///< Of tensors that a stream or a loop carries, moved to new storage.
};

/// Registers and reusable memory for running one program. For one thread at a time, apart from `cancel`.
/// After any Error it is ready for the next run.
class SHAPEVM_API VM {
 public:
  explicit VM(Program program);
  VM(VM&& other) noexcept;
  VM& operator=(VM&& other) noexcept;
  ~VM();

  const Program& program() const noexcept;

  /// One tensor per entry of `program().inputs()`, where an empty handle takes the default, and one handle per output.
  /// Inputs are neither copied, written nor kept. Each output has storage of its own, which outlives the VM and the
  /// program. A failed run leaves `outputs` as they were. Once warm, a run allocates only for outputs still held.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs);
  /// The same, with `outputs[i]` lying in `buffers[i]`. One that is too small is ErrorCode::invalid_argument.
  /// A failed run may have written to the buffers.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, std::span<const OutputBuffer> buffers);
  /// By name, in any order.
  std::vector<NamedTensor> run(std::span<const NamedTensor> inputs);
  std::vector<NamedTensor> run(std::initializer_list<NamedTensor> inputs) {
    return run(std::span<const NamedTensor>(inputs.begin(), inputs.size()));
  }
  /// Gives only the declared outputs that `outputs` names, in that order.
  std::vector<NamedTensor> run(std::span<const NamedTensor> inputs, std::span<const std::string> outputs);
  std::vector<NamedTensor> run(std::initializer_list<NamedTensor> inputs, std::initializer_list<std::string> outputs) {
    return run(std::span<const NamedTensor>(inputs.begin(), inputs.size()),
               std::span<const std::string>(outputs.begin(), outputs.size()));
  }

  /// Of the last run, finished or failed.
  const Stats& stats() const noexcept;

  // Settings hold for all later runs.

  void set_allocator(const Allocator& allocator);
  /// On all that the VM holds, which leaves out inputs, weights and the outputs of earlier runs. Past it a run ends
  /// with ErrorCode::out_of_memory. Without one, the limit is what the machine can give.
  void set_memory_limit(std::optional<std::size_t> bytes);
  /// Per run: ErrorCode::budget. It counts the instructions left after optimization.
  void set_instruction_budget(std::optional<std::uint64_t> instructions);
  /// ErrorCode::deadline.
  void set_deadline(std::optional<std::chrono::steady_clock::time_point> deadline);
  /// The same, counted from the start of each run.
  void set_timeout(std::optional<std::chrono::nanoseconds> timeout);
  /// Called on the running thread once a run proves long (about 0.1 ms, and before any large kernel), and then at most
  /// milliseconds apart. Returning true ends the run with ErrorCode::cancelled. An exception passes through `run`.
  void set_interrupt_poll(std::function<bool()> poll);

  /// Ends the current run, or else the next, with ErrorCode::cancelled. Safe on any thread and in a signal handler.
  void cancel() noexcept;
  /// Withdraws a `cancel` that no run has met.
  void clear_cancel() noexcept;

  /// The bytes that the VM keeps for its next run.
  std::size_t memory_held() const noexcept;
  void release_memory() noexcept;

  /// Times the runs from now on, and forgets earlier ones. `with_trace` keeps the first million events too.
  void start_profiling(bool with_trace = false);
  void stop_profiling() noexcept;
  Profile profile() const;
  /// JSON in the Trace Event Format, which Perfetto opens.
  std::string trace() const;

 private:
  friend class Stream;
  struct SHAPEVM_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace shapevm
