// Checks an instruction against its operator's signature.
#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "ops/definition/family.hpp"

namespace shapevm::ops {
namespace {

using Kind = Attribute::Kind;

[[noreturn]] void refuse(std::initializer_list<Piece> pieces) { throw Error(ErrorCode::invalid_program, cat(pieces)); }

bool has(const OperandSpec& spec, OperandSpec::Flags flag) { return (spec.flags & flag) != 0; }
bool allows(DTypes dtypes, DType dtype) { return (dtypes & only(dtype)) != 0; }

/// Positions past the last spec belong to a variadic operand.
const OperandSpec& spec_at(const Operator& op, std::size_t position) {
  return op.operands[std::min(position, op.operands.size() - 1)];
}

std::string counted(std::size_t count, const char* noun) { return cat({count, " ", noun, count == 1 ? "" : "s"}); }

/// Such as "pad(x, pads, value?, axes?)".
std::string signature_text(const Operator& op) {
  std::vector<std::string> names;
  for (const OperandSpec& spec : op.operands) {
    const char* mark = has(spec, OperandSpec::variadic) ? "..." : has(spec, OperandSpec::optional) ? "?" : "";
    names.push_back(printable(spec.name) + mark);
  }
  return cat({printable(op.name), "(", join(names), ")"});
}

std::string dtypes_text(DTypes dtypes) {
  if (dtypes == any_dtype) return "a dtype that arithmetic takes";
  if (dtypes == (any_dtype | only(DType::string))) return "strings or a dtype that arithmetic takes";
  if (dtypes == numbers || dtypes == (numbers | tiny_dtypes)) return "a number dtype";
  if (dtypes == floats) return "a float dtype";
  if (dtypes == integers) return "an integer dtype";
  if (dtypes == index_dtypes) return "an integer dtype other than uint64";
  std::vector<std::string> names;
  for (int i = 0; i < dtype_count; ++i) {
    if (allows(dtypes, static_cast<DType>(i))) names.emplace_back(name_of(static_cast<DType>(i)));
  }
  return cat({"dtype ", join(names, " or ")});
}

const char* kind_text(Kind kind) {
  switch (kind) {
    case Kind::absent:
      return "null";
    case Kind::boolean:
      return "true or false";
    case Kind::integer:
      return "an integer";
    case Kind::real:
      return "a number";
    case Kind::text:
      return "a string";
    case Kind::integers:
      return "a list of integers";
    case Kind::reals:
      return "a list of numbers";
  }
  return "";
}

Attribute converted(const Operator& op, const AttributeSpec& spec, const Attribute& value) {
  if (value.kind == spec.kind) {
    if (!spec.choices.empty() && std::count(spec.choices.begin(), spec.choices.end(), value.text) == 0) {
      refuse({"attribute ", quote(spec.name), " of ", quote(op.name), " cannot be ", quote(value.text),
              suggestion(value.text, spec.choices), ": the choices are ", join(spec.choices)});
    }
    return value;
  }
  if (value.kind == Kind::integer) {
    if (spec.kind == Kind::real) return static_cast<double>(value.integer);
    if (spec.kind == Kind::boolean && (value.integer == 0 || value.integer == 1)) return value.flag();
  }
  if (value.kind == Kind::integers && spec.kind == Kind::reals) {
    return std::vector<double>(value.integers.begin(), value.integers.end());
  }
  // Some JSON writers spell every number with a point.
  const auto is_whole = [](double real) { return std::abs(real) < 0x1p53 && real == std::trunc(real); };
  if (value.kind == Kind::real && spec.kind == Kind::integer && is_whole(value.real)) {
    return static_cast<std::int64_t>(value.real);
  }
  if (value.kind == Kind::reals && spec.kind == Kind::integers &&
      std::all_of(value.reals.begin(), value.reals.end(), is_whole)) {
    return std::vector<std::int64_t>(value.reals.begin(), value.reals.end());
  }
  refuse({"attribute ", quote(spec.name), " of ", quote(op.name), " must be ", kind_text(spec.kind)});
}

/// The position of the first operand of known type among those that share a dtype.
std::optional<std::size_t> first_shared(const Operator& op, Operator::OperandTypes types) {
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i] && !has(spec_at(op, i), OperandSpec::independent)) return i;
  }
  return std::nullopt;
}

std::string operand_text(const Operator& op, std::size_t position) {
  const OperandSpec& spec = spec_at(op, position);
  return has(spec, OperandSpec::variadic) ? cat({"operand ", position}) : cat({"operand ", quote(spec.name)});
}

}  // namespace

void check_counts(const Operator& op, const std::vector<bool>& given, std::size_t output_count) {
  const bool is_variadic = !op.operands.empty() && has(op.operands.back(), OperandSpec::variadic);
  if (given.size() > op.operands.size() && !is_variadic) {
    refuse({signature_text(op), " takes ", counted(op.operands.size(), "operand"), ", not ", given.size()});
  }
  for (std::size_t i = 0; i < std::max(given.size(), op.operands.size()); ++i) {
    if ((i < given.size() && given[i]) || has(spec_at(op, i), OperandSpec::optional)) continue;
    refuse({operand_text(op, i), " of ", signature_text(op), " is missing"});
  }

  if (op.output_count == Operator::any_count) {
    if (output_count == 0) refuse({quote(op.name), " needs at least 1 output"});
    return;
  }
  const auto wanted =
      op.output_count == Operator::one_per_operand ? given.size() : static_cast<std::size_t>(op.output_count);
  if (output_count != wanted) refuse({quote(op.name), " gives ", counted(wanted, "output"), ", not ", output_count});
}

Attributes complete_attributes(const Operator& op, const Attributes& given) {
  std::vector<std::string> names;
  for (const AttributeSpec& spec : op.attributes) names.push_back(spec.name);
  for (const auto& [name, value] : given.entries) {
    if (std::count(names.begin(), names.end(), name) != 0) continue;
    const std::string nearest = suggestion(name, names);
    refuse({"unknown attribute ", quote(name), " of ", quote(op.name), nearest,
            !nearest.empty() ? ""
            : names.empty()  ? ": it takes none"
                             : ": it takes " + printable(join(names))});
  }

  Attributes result;
  for (const AttributeSpec& spec : op.attributes) {
    const Attribute& value = given[spec.name];
    if (value.present()) {
      result.entries.emplace_back(spec.name, converted(op, spec, value));
    } else if (spec.required) {
      refuse({quote(op.name), " needs the attribute ", quote(spec.name)});
    } else if (spec.fallback.present()) {
      result.entries.emplace_back(spec.name, spec.fallback);
    }
  }
  return result;
}

DType literal_dtype(const Operator& op, Operator::OperandTypes types, std::size_t position, DType natural) {
  const OperandSpec& spec = spec_at(op, position);
  if (const auto shared = first_shared(op, types)) {
    const DType dtype = types[*shared]->dtype;
    if (!has(spec, OperandSpec::independent)) return dtype;
    // Such as the exponent of a float64 base, which float32 would round.
    if (dtype == DType::float64 && is_float(natural) && allows(spec.dtypes, dtype)) return dtype;
  }
  if (allows(spec.dtypes, natural)) return natural;
  for (const DType dtype : {DType::int64, DType::float32, DType::float64, DType::int32, DType::boolean}) {
    if (allows(spec.dtypes, dtype)) return dtype;
  }
  return natural;
}

std::vector<RegisterType> result_types(const Operator& op, Operator::OperandTypes types, const Attributes& attrs,
                                       std::size_t output_count) {
  const auto shared = first_shared(op, types);
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (!types[i]) continue;
    const OperandSpec& spec = spec_at(op, i);
    const RegisterType type = *types[i];
    const ValueKind wanted = has(spec, OperandSpec::sequence) ? ValueKind::sequence : ValueKind::tensor;
    if (type.kind != wanted && !has(spec, OperandSpec::any_kind)) {
      refuse({operand_text(op, i), " of ", quote(op.name), " must be a ", name_of(wanted), ", not ",
              is_optional(type.kind) ? "an optional"
              : key_dtype(type.kind) ? "a map"
                                     : cat({"a ", name_of(type.kind)})});
    }
    if (!allows(spec.dtypes, type.dtype)) {
      refuse(
          {operand_text(op, i), " of ", quote(op.name), " must have ", dtypes_text(spec.dtypes), ", not ", type.dtype});
    }
    if (!has(spec, OperandSpec::independent) && type.dtype != types[*shared]->dtype) {
      refuse({quote(op.name), " cannot mix dtypes: ", operand_text(op, *shared), " is ", types[*shared]->dtype, " and ",
              operand_text(op, i), " is ", type.dtype, " (use 'cast')"});
    }
  }

  std::vector<RegisterType> results;
  for (std::size_t output = 0; output < output_count; ++output) {
    if (!op.result_type && !shared) refuse({"no operand of ", quote(op.name), " gives its result a dtype"});
    results.push_back(op.result_type ? op.result_type(types, attrs, output) : RegisterType{types[*shared]->dtype});
  }
  return results;
}

}  // namespace shapevm::ops
