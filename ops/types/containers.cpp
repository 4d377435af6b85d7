// Operators on optionals and maps. Like those on sequences, they work on registers directly, outside any region.
#include "core/text.hpp"
#include "ops/definition/family.hpp"

namespace shapevm::ops {
namespace {

using Types = Operator::OperandTypes;

[[noreturn]] void refuse_kind(RegisterType type, const char* wanted) {
  throw Error(ErrorCode::invalid_program,
              cat({"the operand must be ", wanted, ", but its type is ", type_prefix(type.kind), type.dtype}));
}

Tensor optional_empty(std::span<Tensor>, const Attributes& attrs) {
  return Tensor::none(*dtype_named(attrs["dtype"].text));
}

RegisterType empty_type(Types, const Attributes& attrs, std::size_t) {
  return {*dtype_named(attrs["dtype"].text),
          attrs["sequence"].flag() ? ValueKind::optional_sequence : ValueKind::optional_tensor};
}

/// An optional that holds something is that very value: only its register's type differs.
Tensor optional_construct(std::span<Tensor> args, const Attributes&) { return args[0]; }

RegisterType wrapped_type(Types types, const Attributes&, std::size_t) {
  if (!types[0]->is_tensor() && types[0]->kind != ValueKind::sequence) refuse_kind(*types[0], "a tensor or a sequence");
  return {types[0]->dtype, types[0]->is_tensor() ? ValueKind::optional_tensor : ValueKind::optional_sequence};
}

Tensor optional_has_value(std::span<Tensor> args, const Attributes&) {
  const bool has_value = !args[0].is_none();
  return Tensor::copy_of(DType::boolean, Tensor::Shape(), &has_value);
}

Tensor optional_value(std::span<Tensor> args, const Attributes&) {
  if (args[0].is_none()) throw Error(ErrorCode::invalid_input, "the optional holds no value");
  return args[0];
}

RegisterType unwrapped_type(Types types, const Attributes&, std::size_t) {
  if (!is_optional(types[0]->kind)) refuse_kind(*types[0], "an optional");
  return {types[0]->dtype, types[0]->kind == ValueKind::optional_tensor ? ValueKind::tensor : ValueKind::sequence};
}

RegisterType has_value_type(Types types, const Attributes& attrs, std::size_t output) {
  unwrapped_type(types, attrs, output);
  return {DType::boolean};
}

Tensor map_construct(std::span<Tensor> args, const Attributes& attrs) {
  const Tensor::Shape keys = args[0].shape(), values = args[1].shape();
  const bool per_row = attrs["per_row"].flag();
  if (keys.size() != 1 || values.size() != (per_row ? 2U : 1U) || values.back() != keys[0]) {
    throw Error(ErrorCode::shape, cat({"keys of shape [n] need values of shape ", per_row ? "[rows, n]" : "[n]",
                                       ", but the shapes are ", keys, " and ", values}));
  }
  return Tensor::map(args[0], args[1]);
}

RegisterType map_type(Types types, const Attributes& attrs, std::size_t) {
  const bool has_names = types[0]->dtype == DType::string;
  if (attrs["per_row"].flag()) return {types[1]->dtype, has_names ? ValueKind::string_maps : ValueKind::integer_maps};
  return {types[1]->dtype, has_names ? ValueKind::string_map : ValueKind::integer_map};
}

Tensor map_keys(std::span<Tensor> args, const Attributes&) { return args[0].items()[0]; }
Tensor map_values(std::span<Tensor> args, const Attributes&) { return args[0].items()[1]; }

RegisterType keys_type(Types types, const Attributes&, std::size_t) {
  if (!key_dtype(types[0]->kind)) refuse_kind(*types[0], "a map");
  return {*key_dtype(types[0]->kind)};
}

RegisterType values_type(Types types, const Attributes& attrs, std::size_t output) {
  keys_type(types, attrs, output);
  return {types[0]->dtype};
}

}  // namespace

void add_container_operators(std::vector<Operator>& table) {
  const auto add_unary = [&](const char* name, decltype(Operator::direct) direct,
                             decltype(Operator::result_type) type) {
    table.push_back({.name = name,
                     .operands = {{"x", stored_dtypes, OperandSpec::any_kind}},
                     .result_type = std::move(type),
                     .direct = direct});
  };
  add_unary("optional_construct", optional_construct, wrapped_type);
  add_unary("optional_has_value", optional_has_value, has_value_type);
  add_unary("optional_value", optional_value, unwrapped_type);
  add_unary("map_keys", map_keys, keys_type);
  add_unary("map_values", map_values, values_type);
  table.push_back({.name = "optional_empty",
                   .attributes = {dtype_attribute("float32"), flag_attribute("sequence")},
                   .result_type = empty_type,
                   .direct = optional_empty});
  table.push_back({.name = "map_construct",
                   .operands = {{"keys", only(DType::int64) | only(DType::string), OperandSpec::independent},
                                {"values", stored_dtypes}},
                   .attributes = {flag_attribute("per_row")},
                   .result_type = map_type,
                   .direct = map_construct});
}

}  // namespace shapevm::ops
