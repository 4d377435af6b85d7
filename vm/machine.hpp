// The register machine: frames, registers and the dispatch loop. For one thread.
//
// A run is `start`, `run`, `take_outputs`, `clear`. An instruction that fails leaves the frames and registers as they
// were before it, and its Error has a location.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "shapevm/vm.hpp"
#include "vm/carry/journal.hpp"
#include "vm/executable.hpp"
#include "vm/governor.hpp"
#include "vm/memory/heap.hpp"
#include "vm/memory/kept_strings.hpp"
#include "vm/observer.hpp"
#include "vm/supervisor.hpp"
#include "vm/threads/team.hpp"

namespace shapevm::vm {

class Machine {
 public:
  Machine(const Executable& executable, SiteCompiler& compiler, int threads);
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine();

  /// `inputs` has a tensor of the declared dtype for each input. It and `buffers`, which is empty or has one entry per
  /// output, must stay as they are until `clear`.
  void start(std::uint32_t function, std::span<const Tensor> inputs, std::span<const OutputBuffer> buffers = {});
  /// Up to the entry function's `ret`, which stays the current instruction.
  void run();
  /// One result of a finished run, as its register holds it.
  Tensor result(std::size_t index) { return read(current().args[index], registers_.data()); }
  /// Moves the results of a finished run out, all or none. Those that `withheld` marks come as empty handles.
  void take_outputs(std::span<Tensor> outputs, std::span<const char> withheld = {});
  /// Drops the registers and keeps the memory.
  void clear() noexcept;
  void release_memory() noexcept;

  Heap& heap() noexcept { return heap_; }
  Governor& governor() noexcept { return governor_; }
  /// Starts the stream of random numbers again.
  void set_seed(std::optional<std::uint64_t> seed) noexcept { supervisor_.set_seed(seed); }
  Stats& stats() noexcept { return stats_; }
  /// What this run has written over in a stream's state.
  Journal& journal() noexcept { return journal_; }
  void set_observer(Observer* observer) noexcept { observer_ = observer; }

  // For a debugger.

  /// For a value that the host puts in a register.
  void keep_strings(const Tensor& value) { kept_strings_.keep(value); }
  /// Runs the same loop for one instruction or region. True if that was the entry function's `ret`.
  bool step();
  /// Runs the shape function of the next step, and changes nothing. Null if that step is no region.
  const Region* prepare();
  /// What the shape function wrote.
  const std::int64_t* slots() const noexcept { return slots_.data(); }
  /// Allocates what the region from `prepare` needs, and leaves it for the next step to find.
  void preallocate(const Region& region);

  /// For a prediction: does to the registers and the statistics what `region` would, but runs no kernel, and gives no
  /// data to what one would compute. False if the region does not apply.
  bool rehearse(const Region& region);

  /// The entry function first.
  std::span<const Site> stack() const noexcept { return stack_; }
  std::span<Tensor> registers(std::size_t frame) noexcept;
  /// With empty registers.
  void push_frame(Site site);
  void pop_frame() noexcept;
  void jump(std::uint32_t pc) noexcept { stack_.back().pc = pc; }

 private:
  // machine.cpp: the loop and its regions.
  bool dispatch();
  bool applies(const Region& region, const Tensor* registers);
  const Region& select(const Region* first, const Tensor* registers);
  const Region& compile(const Tensor* registers);
  std::byte* address(const Region& region, const Pointer& pointer) const;
  Tensor make_result(const Region& region, const RegionResult& result, const Tensor* registers);
  void allocate(const Region& region, const Tensor* registers);
  void run_step(const Region& region, const Step& step);
  bool run_long_step(const Region& region, const Step& step, ops::KernelArgs& args);
  std::uint32_t commit(const Region& region, Tensor* registers) noexcept;
  std::uint32_t run_observed(const Region* first, Tensor* registers);

  // instructions.cpp: what the loop runs itself.
  Tensor read(const Operand& operand, const Tensor* registers);
  void release(const Instruction& instruction, Tensor* registers) noexcept;
  void run_move(const Instruction& instruction, Tensor* registers);
  bool run_branch(const Instruction& instruction, Tensor* registers);
  void run_direct(const Instruction& instruction, Tensor* registers);
  void run_call(const Instruction& instruction);
  void run_return(const Instruction& instruction);

  // carry/continuations.cpp
  void make_continuations(const Region& region, const Tensor* registers);
  Tensor extend(const Continuation& continuation, const Tensor& earlier, std::size_t axis);
  Tensor new_storage(const Continuation& continuation);
  void save_overwritten(const Step& step, const ops::KernelArgs& args);
  void drop_continuations() noexcept;

  // outputs.cpp
  Tensor place_in_buffer(const Region& region, const RegionResult& result);
  void make_exclusive(Tensor& value);
  void fill_buffers(const Instruction& ret);

  // failures.cpp
  RunState run_state() noexcept;
  Error located(const Error& error, std::uint32_t pc, bool with_operands = false);
  [[noreturn]] void rethrow_located();
  [[noreturn]] void fail_allocation(const Error& error, const Region& region, const RegionResult* result);

  const Instruction& current() const noexcept {
    return executable_.functions[stack_.back().function].code[stack_.back().pc];
  }
  /// Makes room for `count` values in `pending_`.
  void reserve_pending(std::size_t count) {
    if (count > pending_.size()) [[unlikely]] {
      pending_.resize(count);
    }
  }
  void drop_pending() noexcept;

  const Executable& executable_;
  SiteCompiler& compiler_;
  const int threads_;
  /// A step that is estimated to take less runs at once, on this thread.
  const std::int64_t short_cycles_;
  Crew crew_{threads_};
  Governor governor_;
  Supervisor supervisor_{governor_};
  Stats stats_;
  Observer* observer_ = nullptr;
  bool stepping_ = false;
  bool rehearsing_ = false;

  std::vector<Site> stack_;
  /// The registers of all frames, one after another. The current frame's are [base_, top_), and all above are empty.
  std::vector<Tensor> registers_;
  std::size_t base_ = 0;
  std::size_t top_ = 0;
  std::span<const Tensor> entry_inputs_;
  std::span<const OutputBuffer> buffers_;

  // Working storage of the current instruction. It only grows.
  std::vector<const Object*> operands_;
  std::vector<std::int64_t> slots_;
  std::vector<void*> pointers_;
  std::vector<Tensor> pending_;  ///< Values on their way to registers. Empty handles between instructions.
  struct Continued {
    Tensor storage;
    bool is_private = false;  ///< Nothing outside the region would see a write to it, but for a stream.
  };
  std::vector<Continued> continued_;  ///< Empty between instructions.
  Journal journal_;
  std::vector<Observer::Time> times_;
  ops::Fault fault_;
  Heap::Workspace arena_;
  Heap::Workspace scratch_;

  /// The last variant that its site had no room for.
  std::unique_ptr<const Region> overflow_;
  Site overflow_site_;

  Heap heap_;
  KeptStrings kept_strings_;
};

}  // namespace shapevm::vm
