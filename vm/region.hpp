// A run of instructions, compiled: one shape function, then allocation, then kernels.
//
// A region leaves the registers untouched until its last kernel has succeeded, so a failure can be replayed, and a
// debugger stops with the state intact. Fields named `..._slot` index what the shape function wrote.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ops/kernels/kernel.hpp"
#include "shape/program.hpp"

namespace shapevm::vm {

/// Memory that a region's kernels address.
struct Buffer {
  enum class Kind : std::uint8_t {
    input,      // the data of inputs[index]
    result,     // the data of results[index], which is `fresh`
    constant,   // the data of constants[index]
    arena,      // the VM's arena
    continued,  // the data of continuations[index]
    slots,      // the shape function's slots, for int64 values that it computed
  };
  Kind kind = Kind::arena;
  std::uint32_t index = 0;
};

struct Pointer {
  Buffer buffer;
  std::uint32_t offset_slot = 0;  ///< Bytes from the buffer's start.
};

/// One kernel call.
struct Step {
  std::shared_ptr<const ops::Kernel> kernel;
  std::vector<Pointer> pointers;
  std::uint32_t first_slot = 0;  ///< Where the kernel's own slots start.
  std::uint32_t work_slot = 0;
  std::uint32_t unit_cost_slot = 0;
  std::uint32_t unit_flops_slot = 0;
  std::uint32_t bytes_slot = 0;  ///< Read and written, for profiles.
  /// For an ops::UpdateKernel that may work in place: the continuation that it writes.
  std::optional<std::uint32_t> updated;
  /// The instructions that it does the work of, ascending. A Fault belongs to the first.
  std::vector<std::uint32_t> sources;
  /// Such as "float32[batch, seq, 32] at arena + 128 * seq", if the program keeps listings.
  std::string note;
};

/// A register that the region reads. The region applies only if it holds a tensor of this dtype and rank.
struct RegionInput {
  std::uint32_t reg = 0;
  DType dtype = DType::float32;
  std::uint8_t rank = 0;
  /// If set, it is read as a roomy tensor with this spare axis. A dense tensor is one too, if `takes_dense`.
  std::uint8_t spare_axis = Object::no_axis;
  bool takes_dense = false;
  /// The region copies the input to make it longer on this axis, which is for another variant to do to a roomy one.
  std::uint8_t copied_axis = Object::no_axis;

  bool accepts(const Object* object) const noexcept {
    return object != nullptr && object->dtype == dtype && object->rank == rank &&
           (object->spare_axis == spare_axis || accepts_other_layout(*object));
  }
  bool accepts_other_layout(const Object& object) const noexcept;
};

/// Storage for a tensor that is an earlier one with entries added or replaced. Where nothing else can see the change,
/// it is the earlier one's storage.
struct Continuation {
  enum class Kind : std::uint8_t {
    fresh,   // always new, and filled by kernels
    extend,  // begins with the entries of the input `from`, which the VM copies if it has to
    update,  // an ops::UpdateKernel fills it from `from`, an input or an earlier continuation that dies there
  };
  Kind kind = Kind::fresh;
  Buffer from;
  DType dtype = DType::float32;
  std::uint32_t bytes_slot = 0;
  /// Of a roomy tensor: its size on its spare axis, and that of the storage.
  std::uint32_t length_slot = 0;
  std::uint32_t capacity_slot = 0;
  bool is_roomy = false;
};

/// A register that the region sets. All are set at once, from the registers as they were at its start.
struct RegionResult {
  enum class Kind : std::uint8_t {
    fresh,     // new storage, which kernels fill
    view,      // shares the storage at `from`: an input, a continuation, an earlier result or a constant
    elements,  // new storage, filled from the slots that start at `from.offset_slot`, narrowed to the dtype
    moved,     // whatever register `from.buffer.index` held, a sequence too; has no dtype or shape of its own
  };
  Kind kind = Kind::fresh;
  std::uint32_t reg = 0;
  DType dtype = DType::float32;
  std::uint8_t rank = 0;
  std::uint32_t shape_slot = 0;  ///< The first of `rank`.
  std::uint32_t bytes_slot = 0;
  Pointer from;
  /// For a roomy view, as in Object.
  std::uint8_t spare_axis = Object::no_axis;
  bool is_narrowed = false;
  std::uint32_t spare_slot = 0;
};

struct Region {
  std::uint32_t begin = 0;  ///< It stands for the instructions [begin, end).
  std::uint32_t end = 0;
  std::vector<RegionInput> inputs;

  /// Any failure means that this variant does not apply. The compiler then finds the error or compiles another.
  ShapeProgram shape_program;
  const jit::Code* shape_code = nullptr;  ///< If null, the program is interpreted.
  std::uint32_t arena_bytes_slot = 0;
  std::uint32_t scratch_bytes_slot = 0;  ///< Per thread: the most that any step needs.

  std::vector<Tensor> constants;
  std::vector<Continuation> continuations;
  std::vector<RegionResult> results;
  std::vector<Step> steps;
  /// What the statistics count: operators and fused groups, some of which take several steps.
  std::uint32_t kernel_calls = 0;
  /// Registers to empty once the results are set. None of them is a result.
  std::vector<std::uint32_t> releases;

  /// Where to go on: `otherwise` if there is a condition and it is 0, else `next`.
  std::optional<std::uint32_t> condition_slot;
  std::uint32_t next = 0;
  std::uint32_t otherwise = 0;

  /// Its checks and memory plan in words, if the program keeps listings.
  std::vector<std::string> notes;

  /// The site's next variant. Written once, under the compiler's lock.
  std::atomic<const Region*> sibling{nullptr};
};

}  // namespace shapevm::vm
