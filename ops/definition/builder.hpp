// The language in which operators are defined.
//
// An operator is one function that states its checks and builds its results from a few primitives. The same function
// serves inference, compilation and the explanation of a failure. It runs when a region is compiled, never per call.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/kernels/kernel.hpp"
#include "shape/dim.hpp"

namespace shapevm::ops {

struct TensorType {
  DType dtype = DType::float32;
  Dims shape;
};

/// A tensor inside a region, owned by its builder. Null is an omitted operand.
using Value = const TensorType*;
using Values = std::vector<Value>;

inline int rank_of(Value value) { return static_cast<int>(value->shape.size()); }

/// One axis of a view. Moving along it moves `step` along axis `source`, or nowhere if `source` is -1.
struct ViewAxis {
  Dim size;
  int source = -1;
  Dim step = 1;
};

/// A block of an assembled tensor, and the indices of its first element there.
struct Block {
  Value value;
  Dims start;
};

struct KernelCall {
  enum class Role : std::uint8_t {
    plain,
    takes_epilogue,  ///< Has one output, and applies KernelRequest::epilogue.
    converts,        ///< The same, and the epilogue may end in any dtype.
  };

  /// They reach the kernel with any strides, unless they come from `Builder::dense`.
  Values inputs;
  std::vector<TensorType> outputs;
  /// Called later, and only if the kernel is needed: capture by value.
  std::function<KernelPlan(const KernelRequest&)> plan;
  /// The kernel may report a Fault, so it runs even if its results are unused. It need not have outputs.
  bool can_fail = false;
  Role role = Role::plain;
  /// In place of `plan`, for a call that rewrites and fusion must be able to read.
  std::shared_ptr<const Descriptor> descriptor = nullptr;
  /// Its one output is its first input with some elements replaced, and its plan gives an UpdateKernel.
  bool updates = false;
};

/// Any method may throw to abandon the operator, so definitions hold nothing that needs cleaning up by hand.
class Builder {
 public:
  /// A check. Each "{}" in `message`, a string literal, stands for the next of `shown`. The operand axes and elements
  /// that those depend on are the ones that the error traces to their origins. `axis` is the axis at fault, if any.
  virtual void require(Dim condition, std::string_view message, const Dims& shown = {},
                       std::optional<std::int64_t> axis = std::nullopt) = 0;
  /// Compiles for one outcome of `condition`: at load `usual`, and the other on first use. For patterns, never sizes.
  virtual bool decide(Dim condition, bool usual) = 0;
  /// `select(condition, then, otherwise)` where `usual` is nearly always the outcome, so that regions may `decide` it.
  virtual Dim choose(Dim condition, bool usual, Dim then, Dim otherwise) = 0;
  /// Compiles for one value of `dim`, and for others on first use. For what selects code, such as an axis.
  virtual std::int64_t fixed(Dim dim) = 0;
  /// The checked broadcast of two shapes.
  virtual Dims broadcast_shapes(const Dims& a, const Dims& b) = 0;

  /// The elements of a small integer or bool tensor in row-major order, for a rule that needs them. If a kernel
  /// computes them, the region ends before this operator.
  virtual Dims values(Value x) = 0;
  /// The same if they are at hand anyway, so that the operator can give `from_dims` and run no kernel.
  virtual std::optional<Dims> known_values(Value x) = 0;
  /// The value of a constant with one distinct element.
  virtual std::optional<double> known_scalar(Value x) = 0;

  /// A tensor of constant shape whose elements the shape function computes.
  virtual Value from_dims(const Dims& elements, const Dims& shape, DType dtype = DType::int64) = 0;
  virtual Value constant(const Tensor& tensor) = 0;
  /// A rank-0 constant, converted as by `cast`.
  virtual Value scalar(double value, DType dtype) = 0;

  // Views check nothing: the caller has required that they stay inside `x`.

  /// `start` has an index for each axis of `x`, or is empty for all zeros.
  virtual Value view(Value x, const std::vector<ViewAxis>& axes, const Dims& start = {}) = 0;
  /// Copies only where strides cannot express the new shape.
  virtual Value reshape(Value x, const Dims& shape) = 0;
  /// `x` with row-major strides.
  virtual Value dense(Value x) = 0;
  /// Repeats `x` to `shape`, with the check that each of its sizes is 1 or the wanted one.
  virtual Value broadcast_to(Value x, const Dims& shape) = 0;

  /// Asks that what `map`, `cast` and `assemble` make from `x`, and from those results in turn, is stored with its
  /// axes in the order in which they lie in `x`. Any other result is row-major. See ops/definition/storage_order.hpp.
  virtual void keep_order(Value x) = 0;
  /// The axes of `x` from the outermost in storage to the innermost. Empty unless its order is being kept.
  virtual std::vector<int> kept_order(Value x) = 0;

  /// An elementwise primitive, with the checked broadcast of its arguments.
  virtual Value map(Primitive primitive, const Values& args) = 0;
  virtual Value cast(Value x, DType dtype) = 0;
  /// A row primitive over the last axis, which stays with size 1.
  virtual Value reduce_rows(Primitive primitive, Value x) = 0;
  /// Blocks that together cover `shape`. A later one overwrites an earlier one.
  virtual Value assemble(const Dims& shape, const std::vector<Block>& blocks) = 0;
  virtual Values kernel(KernelCall call) = 0;

  /// `axis` counted from the front, with the check that it is in range.
  int axis(std::int64_t axis, int rank) {
    require(axis >= -rank && axis < rank ? 1 : 0, "axis {} is out of range for rank {}", {axis, rank});
    return static_cast<int>(axis < 0 ? axis + rank : axis);
  }

  /// Result axis i is axis `order[i]` of `x`.
  Value transpose(Value x, const std::vector<int>& order) {
    std::vector<ViewAxis> axes;
    axes.reserve(order.size());
    for (const int source : order) axes.push_back({x->shape[source], source});
    return view(x, axes);
  }

  Value slice(Value x, int along, Dim first, Dim size, Dim step = 1) {
    std::vector<ViewAxis> axes;
    axes.reserve(x->shape.size());
    for (int i = 0; i < rank_of(x); ++i) axes.push_back({x->shape[i], i});
    axes[along] = {size, along, step};
    Dims start(axes.size());
    start[along] = first;
    return view(x, axes, start);
  }

 protected:
  ~Builder() = default;
};

}  // namespace shapevm::ops
