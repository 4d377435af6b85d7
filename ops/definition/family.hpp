// What the operator families share: common operand kinds, reading small operands, and compositions that several use.
#pragma once

#include <cstdint>
#include <vector>

#include "ops/definition/operator.hpp"

namespace shapevm::ops {

/// The dtypes that a shape function can read as int64.
inline constexpr DTypes index_dtypes = integers & ~only(DType::uint64);

/// A shape, size, axis, count or index.
OperandSpec index_operand(const char* name, unsigned flags = 0);
AttributeSpec flag_attribute(const char* name, bool fallback = false);
AttributeSpec integer_attribute(const char* name, std::int64_t fallback);
/// The first choice is the default.
AttributeSpec choice_attribute(const char* name, std::vector<std::string> choices);
/// An attribute called "dtype", which is required if it has no fallback.
AttributeSpec dtype_attribute(Attribute fallback = {});
/// An Operator::result_type that is always a tensor of `dtype`.
decltype(Operator::result_type) gives(DType dtype);

/// The elements of an operand that must be a scalar or a short vector.
Dims vector_values(Builder& builder, Value x);
/// The same for sizes, which must not be negative.
Dims shape_values(Builder& builder, Value x);
/// An operand that must have one element, at rank 0.
Value as_scalar(Builder& builder, Value x);
Dim scalar_value(Builder& builder, Value x);
/// Counted from the front and in the order given, with the checks that they are in range and distinct.
std::vector<int> distinct_axes(Builder& builder, const Dims& axes, int rank);
/// 0, 1, ..., count - 1.
std::vector<int> first_axes(int count);
/// The count that the operator's `measure` gave.
Dim measured_count(Builder& builder, const Call& call);

/// Whether this variant may rely on `condition`, which nearly always holds. Unlike Builder::decide, it answers "no"
/// where nothing can be assumed, so the caller's general path still gives inference its shapes.
bool assumed(Builder& builder, Dim condition);
/// The product of the sizes [first, last).
Dim product_of(const Dims& shape, int first, int last);
/// `value` as a rank-0 tensor.
Value dim_scalar(Builder& builder, Dim value, DType dtype = DType::int64);
/// `x` converted, or `x` itself if it has that dtype.
Value as_dtype(Builder& builder, Value x, DType dtype);
/// float32 for the 16-bit floats, otherwise `dtype`.
DType computing_dtype(DType dtype);
/// The narrowest of int32, int64, uint64, float32 and float64 that holds every value of `dtype`.
DType kernel_dtype(DType dtype);
/// A vector seen as axis `axis` of a tensor of rank `rank`, whose other sizes are 1.
Value along_axis(Builder& builder, Value vector, int axis, int rank);
/// `x` without `axes`, which have size 1.
Value drop_axes(Builder& builder, Value x, const std::vector<int>& axes);

/// A kernel call with one output.
Value run_kernel(Builder& builder, Values inputs, TensorType output,
                 std::function<KernelPlan(const KernelRequest&)> plan, bool can_fail = false);

/// The int64 vector whose element i is start + i * step.
Value progression(Builder& builder, Dim count, Dim start = 0, Dim step = 1);
/// np.take.
Value take(Builder& builder, Value x, Value indices, int axis);
/// A row primitive over any axes, which stay with size 1. The result may have a wider dtype than `x`.
Value reduce_axes(Builder& builder, Primitive primitive, Value x, const std::vector<int>& axes);

}  // namespace shapevm::ops
