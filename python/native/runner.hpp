// The path of `Program.run`: each thread's VM, and what it keeps between calls so that a call looks nothing up.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "python/native/interruptions.hpp"
#include "shapevm/vm.hpp"

namespace shapevm::python {

struct RunOptions {
  nb::handle outputs;
  nb::handle out;
  nb::handle function;
  nb::handle memory_limit;
  nb::handle budget;
  nb::handle timeout;
  nb::handle cancel;
};

/// One VM. It stays where it is, because the VM's poll points to it.
class Runner {
 public:
  explicit Runner(const Program& program) : Runner(VM(program)) {}
  explicit Runner(VM vm);
  Runner(const Runner&) = delete;

  nb::object run(nb::handle inputs, const RunOptions& options);
  bool is_running() const { return is_running_; }
  VM& vm() { return vm_; }

 private:
  void set_limits(const RunOptions& options);
  void gather(nb::handle given);
  std::size_t output_index(nb::handle name) const;
  void choose_outputs(nb::handle names);
  void gather_buffers(nb::handle given);

  VM vm_;
  Interruptions interruptions_;
  std::vector<nb::object> input_names_;
  std::vector<nb::object> output_names_;
  nb::dict output_indices_;
  std::vector<std::size_t> chosen_;  ///< The outputs that this run gives.
  // Both are empty unless the caller gives buffers, and then have one entry per output.
  std::vector<OutputBuffer> buffers_;
  std::vector<nb::object> buffer_arrays_;
  // These are empty handles between runs.
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  /// The arrays that `inputs_` borrow. Another thread may change the caller's dict during the run.
  std::vector<nb::object> owners_;
  bool has_limits_ = false;
  bool is_running_ = false;
};

/// The native half of shapevm.Program.
class LoadedProgram {
 public:
  explicit LoadedProgram(Program program);

  const Program& program() const { return program_; }
  nb::object run(nb::handle inputs, const RunOptions& options);
  // These concern the calling thread.
  /// The one that a plain `run` would use.
  VM& vm();
  Stats stats();
  void release_memory();

 private:
  struct ThreadState;
  /// A capsule of this thread's state, which goes when the thread or the program does.
  nb::object thread_capsule();
  Runner& idle_runner(ThreadState& state, const std::string& function);

  Program program_;
  nb::object thread_local_;
  nb::object state_key_;
};

}  // namespace shapevm::python
