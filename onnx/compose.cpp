#include "onnx/compose.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "onnx/loop.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

bool is_default(const ops::Operator& op, const Setting& setting) {
  return std::ranges::any_of(op.attributes, [&](const ops::AttributeSpec& spec) {
    return spec.name == setting.name && spec.fallback == setting.value;
  });
}

const ops::Operator& operator_named(std::string_view name) {
  const ops::Operator* found = ops::find_operator(name);
  if (found == nullptr) throw Error(ErrorCode::unsupported, cat({"there is no operator ", quote(name)}));
  return *found;
}

Attributes attributes_of(const ops::Operator& op, Settings settings) {
  Attributes attrs;
  for (const Setting& setting : settings) {
    if (setting.value.present() && !is_default(op, setting)) attrs.entries.emplace_back(setting.name, setting.value);
  }
  return attrs;
}

Body& code_of(Arguments args) {
  for (const Argument& argument : args) {
    if (argument.value) return *argument.value.code;
  }
  throw Error(ErrorCode::invalid_program, "a required input is missing");
}

/// A tensor or sequence in a register that really has `dtype`.
Value cast_as_held(Value x, DType dtype) {
  const Setting target{"dtype", std::string(name_of(dtype))};
  if (x.type().is_tensor()) return emit_as_held("cast", {x}, {target});
  const ops::Operator &empty = operator_named("sequence_empty"), &insert = operator_named("sequence_insert");
  const Value items = x.code->emit_as_held(empty, {}, attributes_of(empty, {target}), 1)[0];
  Loop loop(*x.code, emit("sequence_length", {x}), {}, {});
  const Value item = cast_as_held(emit_as_held("sequence_at", {x, loop.index()}), dtype);
  x.code->emit_as_held(insert, Arguments{items, item}, {}, 1, {items});
  loop.close({}, {}, {});
  return items;
}

}  // namespace

Values emit(Body& code, std::string_view op, std::span<const Argument> args, Settings settings,
            std::size_t output_count, Values into) {
  const ops::Operator& found = operator_named(op);
  return code.emit(found, args, attributes_of(found, settings), output_count, std::move(into));
}

Values emit_many(std::string_view op, Arguments args, std::size_t output_count, Settings settings) {
  return emit(code_of(args), op, args, settings, output_count);
}

Value emit_as_held(std::string_view op, Arguments args, Settings settings) {
  const ops::Operator& found = operator_named(op);
  return code_of(args).emit_as_held(found, args, attributes_of(found, settings), 1)[0];
}

Value emit(std::string_view op, Arguments args, Settings settings) { return emit_many(op, args, 1, settings)[0]; }

Value operator+(Argument a, Argument b) { return emit("add", {a, b}); }
Value operator-(Argument a, Argument b) { return emit("sub", {a, b}); }
Value operator*(Argument a, Argument b) { return emit("mul", {a, b}); }
Value operator/(Argument a, Argument b) { return emit("div", {a, b}); }
Value equal(Argument a, Argument b) { return emit("equal", {a, b}); }
Value less(Argument a, Argument b) { return emit("less", {a, b}); }

Value where(Value condition, Argument then, Argument otherwise) { return emit("where", {condition, then, otherwise}); }

Value clamp(Value x, Argument lowest, Argument highest) { return emit("min", {emit("max", {x, lowest}), highest}); }

Value both(Value a, Value b) {
  if (!a || !b) return a ? a : b;
  return emit("and", {a, b});
}

void require(Value condition, const char* message) { emit_many("assert", {condition}, 0, {{"message", message}}); }

Value cast(Value x, DType dtype) {
  if (!x || x.dtype() == dtype) return x;
  const DType wide = is_half(dtype) ? DType::float32 : dtype;
  Value result =
      x.held().dtype() == wide ? x.held() : emit_as_held("cast", {x}, {{"dtype", std::string(name_of(wide))}});
  if (wide != dtype) result.stands_for = dtype;
  return result;
}

Value widen(Value x) { return x && (is_half(x.dtype()) || is_tiny_float(x.dtype())) ? cast(x, DType::float32) : x; }

Value rounded(Value x) { return x.stands_for ? cast_as_held(x, *x.stands_for) : x; }

Value held_wide(Value sequence) {
  if (!is_half(sequence.held().dtype())) return sequence;
  return {sequence.code, cast_as_held(sequence, DType::float32).id, sequence.dtype()};
}

Value as_optional(Value x) { return is_optional(x.type().kind) ? x : emit_as_held("optional_construct", {rounded(x)}); }

Value held_by_optional(Value x) {
  if (!is_optional(x.type().kind)) return x;
  const Value value = emit_as_held("optional_value", {x});
  return value.type().is_tensor() ? value : held_wide(value);
}

bool is_always(Value x, bool truth) {
  const Tensor known = x ? x.constant() : Tensor();
  return known && known.dtype() == DType::boolean && known.size() == 1 && (known.values<char>()[0] != 0) == truth;
}

Value shape_of(Value x) { return emit("shape", {x}); }
Value rank_of(Value x) { return emit("size", {shape_of(x)}); }
Value size_of(Value x, std::int64_t axis) { return take(shape_of(x), axis); }
Value extent_of(Value x, std::int64_t axis) { return take(shape_of(x), Integers{axis}); }
Value concat(Arguments parts, std::int64_t axis) { return emit("concat", parts, {{"axis", axis}}); }
Value reshape(Value x, Argument shape) { return emit("reshape", {x, shape}); }
Value expand_dims(Value x, std::int64_t axis) { return emit("expand_dims", {x, Integers{axis}}); }
Value transpose(Value x, const Integers& order) { return emit("transpose", {x}, {{"perm", order}}); }
Value take(Value x, Argument index, std::int64_t axis) { return emit("gather", {x, index}, {{"axis", axis}}); }

Value slice(Value x, std::int64_t axis, Argument begin, Argument end, std::int64_t step) {
  return emit("strided_slice", {x, begin, end, axis, step == 1 ? Argument(Value()) : step});
}

Value reverse(Value x, std::int64_t axis) { return slice(x, axis, -1, -to_end, -1); }
Value positions(Value x, std::int64_t axis) { return emit("range", {0, size_of(x, axis)}); }

Value axes_from(Value x, std::int64_t first) {
  if (first < 0) return emit("range", {x.code->scalar(static_cast<double>(first), DType::int64), 0});
  return emit("range", {first, rank_of(x)});
}

Value along(Value vector, Value x, std::int64_t axis) {
  if (axis == -1) return vector;
  return emit("expand_dims", {vector, axis < 0 ? axes_from(x, axis + 1) : emit("range", {axis + 1 - rank_of(x), 0})});
}

}  // namespace shapevm::onnx
