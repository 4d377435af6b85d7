// Casts between dtypes, and optionals.
#include "core/text.hpp"
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

/// The one conversion that rounds to a 16-bit float.
Value explicit_cast(const Use& use, DType dtype) {
  const Value x = use.input(0);
  if (x.held().dtype() == dtype) return x.held();
  if (dtype == DType::string) return emit_as_held("to_string", {x});
  if (!is_half(dtype) && !is_tiny_float(dtype)) return cast(x, dtype);
  return emit_as_held("cast", {x},
                      {{"dtype", std::string(name_of(dtype))},
                       {"saturate", use.flag("saturate", true)},
                       {"round_mode", std::string(use.choice("round_mode", {"up", "down", "nearest"}))}});
}

DType target_of(const Use& use) {
  if (use.integer("to") == 0) refuse("attribute 'to' names no dtype");
  return use.dtype("to", {});
}

Results cast_to(const Use& use) { return explicit_cast(use, target_of(use)); }
Results cast_like(const Use& use) { return explicit_cast(use, use.input(1).dtype()); }

Results bit_cast(const Use& use) {
  const Value x = rounded(use.input(0));
  const DType dtype = target_of(use);
  if (traits_of(dtype).bits != traits_of(x.dtype()).bits) refuse(cat({x.dtype(), " and ", dtype, " differ in width"}));
  return emit_as_held("bit_cast", {x}, {{"dtype", std::string(name_of(dtype))}});
}

Results optional(const Use& use) {
  if (const Value x = use.optional_input(0)) return as_optional(x);
  const Declaration* type = use.attribute("type").type.get();
  const std::optional<DType> dtype = type != nullptr ? dtype_of(type->element_type) : std::nullopt;
  if (!dtype || type->is_map || !type->foreign_kind.empty())
    refuse("attribute 'type' must describe a tensor or a sequence");
  const Attributes attrs{{{"dtype", std::string(name_of(*dtype))}, {"sequence", type->is_sequence}}};
  return use.code.emit_as_held(*ops::find_operator("optional_empty"), {}, attrs, 1);
}

Results optional_has_element(const Use& use) {
  const Value x = use.optional_input(0);
  if (x && is_optional(x.type().kind)) return emit_as_held("optional_has_value", {x});
  return use.code.scalar(x ? 1 : 0, DType::boolean);
}

Results optional_get_element(const Use& use) { return held_by_optional(use.input(0)); }

constexpr Converter converters[] = {
    {"BitCast", bit_cast},
    {"Cast", cast_to},
    {"CastLike", cast_like},
    {"Optional", optional},
    {"OptionalGetElement", optional_get_element},
    {"OptionalHasElement", optional_has_element},
};

}  // namespace

std::span<const Converter> type_converters() { return converters; }

}  // namespace shapevm::onnx
