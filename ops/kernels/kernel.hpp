// Kernels, and the plans that tie them to a shape function.
//
// A kernel is chosen once, from symbolic layouts. At run time it gets pointers, the slots that its plan asked for,
// scratch and a range of its work. It never allocates and never works out a shape.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "jit/formula.hpp"
#include "shape/dim.hpp"
#include "shapevm/error.hpp"
#include "shapevm/isa.hpp"
#include "shapevm/tensor.hpp"

namespace shapevm::jit {
struct Code;
class CodeCache;
}  // namespace shapevm::jit

namespace shapevm::ops {

/// What a kernel found wrong in its data. Operands are numbered as in the instruction.
struct Fault {
  ErrorCode code = ErrorCode::index;
  /// The summary, for any code but `index`. It must stay valid until the thread's next kernel call.
  const char* message = nullptr;
  std::int64_t value = 0;     ///< The bad index.
  std::int64_t position = 0;  ///< Its row-major position in operand `holder`.
  std::int64_t lowest = 0;    ///< The valid range.
  std::int64_t highest = 0;
  int holder = 1;
  int indexed = 0;  ///< The operand and the axis that the range comes from.
  int axis = 0;
};

struct KernelArgs {
  /// Inputs, then outputs. Each points at the element whose indices are all 0. Outputs start with arbitrary contents.
  /// Constants and the host's inputs may be unaligned.
  void* const* data;
  const std::int64_t* slots;
  std::byte* scratch;  ///< This thread's own, 64-byte aligned.
  std::int64_t begin;  ///< The units of work to do. Calls for other ranges may run at the same time.
  std::int64_t end;
  Fault* fault;
};

/// Immutable, and shared by every thread that runs the program.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Returns false after filling `args.fault`.
  virtual bool run(const KernelArgs& args) const noexcept = 0;
  /// A few words for listings and profiles.
  virtual std::string describe() const = 0;
  /// The generated functions that it calls.
  virtual std::vector<const jit::Code*> code() const { return {}; }
};

struct KernelPlan {
  std::shared_ptr<const Kernel> kernel;
  Dims slots;
  /// Independent units. With none, the kernel is not called. The VM splits them between threads and looks for a
  /// cancel between ranges, so a unit should take well under 10 ms.
  Dim work = 1;
  /// Rough CPU cycles per unit.
  Dim unit_cost = 1;
  Dim scratch_bytes = 0;
  /// Floating-point operations per unit, for profiles.
  Dim unit_flops = 0;
  /// For profiles: input 0 is a table, of which the kernel reads only as much as it writes.
  bool picks_from_table = false;
  /// What it reads beside its operands, for profiles: a weight that it holds.
  std::int64_t held_bytes = 0;
};

/// An operand's layout. Strides count elements and may be 0 or negative. An axis of constant size 1 has stride 0.
struct Strided {
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  /// Set if the operand is part of a constant. Its first element is then at `constant_data`.
  Tensor constant;
  const void* constant_data = nullptr;
};

/// Elementwise work for a kernel to apply to each finished block of its result, while that is in cache.
/// The formula's operand 0 is the raw result, and operand i + 1 is `operands[i]`.
/// Their pointers come after the kernel's own inputs and before its output.
struct Epilogue {
  Formula formula;                ///< No terms: store the result as it is.
  std::vector<Strided> operands;  ///< Each has the result's shape.
  /// The formula only adds the one operand, whose rows are contiguous. Register tiles can do that as they store.
  bool only_adds = false;
};

/// A weight in the order in which a kernel reads it.
struct Packed {
  Tensor tensor;
  /// Writes all of the weight's own bytes again, at any alignment. Empty if the packed form lacks some of their bits.
  std::function<void(const Tensor& packed, void* bytes)> restore = {};
};

/// What planning may ask of the program being compiled.
class Planner {
 public:
  virtual jit::CodeCache& code() = 0;
  /// The tensor stored under `key`, which `make` builds the first time: a packed weight, shared by every variant.
  virtual Tensor derived_constant(const std::string& key, const std::function<Tensor()>& make) = 0;
  /// The same for the packed form of `weight`, whose own bytes this kernel reads nowhere but in `pack`.
  virtual Tensor packed_weight(const Tensor& /*weight*/, const std::string& key, const std::function<Packed()>& pack) {
    return derived_constant(key, [&] { return pack().tensor; });
  }
  /// Whether products may round their factors to bfloat16.
  virtual bool allows_bfloat16() const { return false; }
  /// Whether this is the only kernel that reads the constant. If not, packing it keeps a second copy in memory.
  virtual bool is_sole_reader(const Tensor& constant) const = 0;
  virtual int threads() const = 0;

 protected:
  ~Planner() = default;
};

/// What a kernel is planned for.
struct KernelRequest {
  Planner& planner;
  Isa isa;
  std::vector<Strided> inputs;
  /// Dense, except that a kernel which takes an epilogue may get any strides on all axes but the last.
  std::vector<Strided> outputs;
  Epilogue epilogue;
};

/// What a kernel call computes, as data.
struct Descriptor {
  virtual ~Descriptor() = default;
  virtual KernelPlan plan(const KernelRequest& request) const = 0;
};

/// Row-major strides, with 0 for axes of constant size 1.
inline Dims dense_strides(const Dims& shape) {
  Dims strides(shape.size());
  Dim stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride = stride * shape[axis];
  }
  return strides;
}

}  // namespace shapevm::ops
