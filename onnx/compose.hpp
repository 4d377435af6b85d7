// The notation in which ONNX operators are composed from the VM's. Nothing here knows a rank or a size: they are
// read with instructions, which cost nothing at run time since shape functions absorb them.
#pragma once

#include <initializer_list>
#include <limits>
#include <string_view>

#include "onnx/body.hpp"

namespace shapevm::onnx {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
/// The end of a slice that takes all the rest.
inline constexpr std::int64_t to_end = std::numeric_limits<std::int64_t>::max();

/// An attribute of an instruction. One that is absent or has its default value is not written.
struct Setting {
  const char* name;
  Attribute value;
};
using Settings = std::initializer_list<Setting>;
using Arguments = std::initializer_list<Argument>;

/// Writes one instruction of a built-in operator.
Values emit(Body& code, std::string_view op, std::span<const Argument> args, Settings settings,
            std::size_t output_count, Values into = {});
/// These take the code from the arguments, of which at least one is a value.
Values emit_many(std::string_view op, Arguments args, std::size_t output_count, Settings settings = {});
Value emit(std::string_view op, Arguments args, Settings settings = {});
/// For an operator that reads narrow floats itself: nothing is widened, and the result has the operator's own dtype.
Value emit_as_held(std::string_view op, Arguments args, Settings settings = {});

// C++ leaves the order of operands open, so the order of independent instructions may vary between compilers.
Value operator+(Argument a, Argument b);
Value operator-(Argument a, Argument b);
Value operator*(Argument a, Argument b);
Value operator/(Argument a, Argument b);
Value equal(Argument a, Argument b);
Value less(Argument a, Argument b);
Value where(Value condition, Argument then, Argument otherwise);
Value clamp(Value x, Argument lowest, Argument highest);
/// `a and b`, where an omitted one is true.
Value both(Value a, Value b);
void require(Value condition, const char* message);

/// Free if `x` has that dtype. An omitted `x` stays omitted. A cast to a 16-bit float does not round.
Value cast(Value x, DType dtype);
/// A float of 16 bits or fewer as float32. Anything else as it is.
Value widen(Value x);
/// `x` in a register of the dtype that the model sees, which rounds a 16-bit float. An omitted `x` stays omitted.
Value rounded(Value x);
/// A sequence of 16-bit floats as one that is held in float32, as every sequence that an instruction sees must be.
Value held_wide(Value sequence);
/// An optional that holds `x`, in the dtype that the model sees. An optional stays as it is.
Value as_optional(Value x);
/// What an optional holds, with the check that it holds something. Anything else stays as it is.
Value held_by_optional(Value x);
/// Whether `x` is a constant with the one bool `truth`.
bool is_always(Value x, bool truth);

Value shape_of(Value x);
Value rank_of(Value x);
/// The size of an axis as a scalar.
Value size_of(Value x, std::int64_t axis);
/// The size of an axis as a vector of one, to be joined into a shape.
Value extent_of(Value x, std::int64_t axis);
Value concat(Arguments parts, std::int64_t axis = 0);
Value reshape(Value x, Argument shape);
Value expand_dims(Value x, std::int64_t axis);
Value transpose(Value x, const Integers& order);
/// Element `index` of an axis, without that axis.
Value take(Value x, Argument index, std::int64_t axis = 0);
Value slice(Value x, std::int64_t axis, Argument begin, Argument end, std::int64_t step = 1);
Value reverse(Value x, std::int64_t axis);
/// 0, 1, ... up to the size of an axis.
Value positions(Value x, std::int64_t axis);
/// The axes of `x` from `first` on.
Value axes_from(Value x, std::int64_t first);
/// `vector` shaped to broadcast along one axis of `x`.
Value along(Value vector, Value x, std::int64_t axis);

}  // namespace shapevm::onnx
