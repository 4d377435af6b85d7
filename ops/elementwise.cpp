// Operators that work element by element, and `assert`.
#include <limits>

#include "core/text.hpp"
#include "ops/definition/family.hpp"
#include "ops/kernels/index/scans.hpp"
#include "ops/types/conversion.hpp"

namespace shapevm::ops {
namespace {

/// Fails the run if `x` holds a zero and `applies` is true, whether or not any result is used.
void refuse_zeros(Builder& builder, Value x, Dim applies, ErrorCode code, const std::string& message) {
  if (const auto scalar = builder.known_scalar(x); scalar && *scalar != 0) return;
  if (const auto values = builder.known_values(x)) {
    Dim all_nonzero = 1;
    for (const Dim value : *values) all_nonzero = both(all_nonzero, not_equal(value, 0));
    if (assumed(builder, all_nonzero)) return;
  }
  const auto plan = [=](const KernelRequest& request) { return plan_zero_check(request, applies, code, message); };
  builder.kernel({{builder.dense(x)}, {}, plan, true});
}

Value divide(Builder& builder, Primitive primitive, Value a, Value b) {
  const Value result = builder.map(primitive, {a, b});
  if (is_integer(b->dtype)) {
    Dim has_elements = 1;
    for (const Dim size : result->shape) has_elements = both(has_elements, less(0, size));
    refuse_zeros(builder, b, has_elements, ErrorCode::arithmetic, "integer division by zero");
  }
  return result;
}

/// The dtype in which a power is computed.
DType power_dtype(DType base, DType exponent) {
  if (base == exponent) return base;
  if (is_integer(base) && is_integer(exponent)) return is_unsigned(exponent) ? DType::uint64 : DType::int64;
  const auto fits_float32 = [](DType dtype) { return size_of(dtype) <= 2 || dtype == DType::float32; };
  return is_float(base) && fits_float32(base) && fits_float32(exponent) ? DType::float32 : DType::float64;
}

/// Null unless cheaper primitives give the power, special values included.
Value simple_power(Builder& builder, Value x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return builder.map(Primitive::mul, {x, x});
  if (exponent == 3) return builder.map(Primitive::mul, {builder.map(Primitive::mul, {x, x}), x});
  if (!is_float(x->dtype)) return nullptr;
  if (exponent == -1) return builder.map(Primitive::div, {builder.scalar(1, x->dtype), x});
  if (exponent != 0.5) return nullptr;
  // Unlike a square root, the power of -inf is inf and that of -0 is 0.
  const Value lowest = builder.scalar(-std::numeric_limits<double>::infinity(), x->dtype);
  const Value root = builder.map(Primitive::sqrt, {x});
  const Value is_lowest = builder.map(Primitive::equal, {x, lowest});
  return builder.map(Primitive::abs, {builder.map(Primitive::select, {is_lowest, lowest, root})});
}

Values define_pow(Builder& builder, const Call& call) {
  const Value x = call.args[0];
  const Value exponent = call.args[1];
  // An integer to a float power saturates like a cast, where products would wrap.
  const auto known = is_float(x->dtype) || is_integer(exponent->dtype) ? builder.known_scalar(exponent) : std::nullopt;
  if (known) {
    const Dims shape = builder.broadcast_shapes(x->shape, exponent->shape);
    if (const Value power = simple_power(builder, as_dtype(builder, x, computing_dtype(x->dtype)), *known)) {
      return {builder.broadcast_to(as_dtype(builder, power, x->dtype), shape)};
    }
  }
  const DType dtype = power_dtype(x->dtype, exponent->dtype);
  const Value power = builder.map(Primitive::pow, {as_dtype(builder, x, dtype), as_dtype(builder, exponent, dtype)});
  return {as_dtype(builder, power, x->dtype)};
}

Operator mapping(const char* name, std::vector<OperandSpec> operands, Primitive primitive) {
  return {name, std::move(operands), {}, [primitive](Builder& builder, const Call& call) {
            return Values{builder.map(primitive, call.args)};
          }};
}

Operator unary(const char* name, DTypes dtypes, Primitive primitive) {
  return mapping(name, {{"x", dtypes}}, primitive);
}

Operator binary(const char* name, DTypes dtypes, Primitive primitive) {
  return mapping(name, {{"a", dtypes}, {"b", dtypes}}, primitive);
}

Operator rounding(const char* name, Primitive primitive) {
  return {name, {{"x", numbers}}, {}, [primitive](Builder& builder, const Call& call) {
            return is_float(call.args[0]->dtype) ? Values{builder.map(primitive, call.args)} : call.args;
          }};
}

Operator extreme(const char* name, Primitive primitive, Primitive for_bools) {
  return {name, {{"a"}, {"b"}}, {}, [=](Builder& builder, const Call& call) {
            return Values{builder.map(call.args[0]->dtype == DType::boolean ? for_bools : primitive, call.args)};
          }};
}

enum class Twist : std::uint8_t { none, swapped, negated };

Operator comparison(const char* name, Primitive primitive, Twist twist = Twist::none) {
  const auto define = [=](Builder& builder, const Call& call) {
    Values args = call.args;
    // Any nonzero byte is true, so bools are compared as 0 and 1.
    for (Value& arg : args) arg = arg->dtype == DType::boolean ? builder.cast(arg, DType::uint8) : arg;
    if (twist == Twist::swapped) {
      builder.broadcast_shapes(args[0]->shape, args[1]->shape);  // An error gives the sizes in the order written.
      std::swap(args[0], args[1]);
    }
    const Value result =
        args[0]->dtype == DType::string ? equal_strings(builder, args[0], args[1]) : builder.map(primitive, args);
    return Values{twist == Twist::negated ? builder.map(Primitive::bit_not, {result}) : result};
  };
  const DTypes dtypes = primitive == Primitive::equal ? any_dtype | only(DType::string) : any_dtype;
  return {name, {{"a", dtypes}, {"b", dtypes}}, {}, define, gives(DType::boolean)};
}

Values define_div(Builder& builder, const Call& call) {
  return {divide(builder, Primitive::div, call.args[0], call.args[1])};
}

Values define_mod(Builder& builder, const Call& call) {
  const Primitive primitive = call.attrs["fmod"].flag() ? Primitive::remainder : Primitive::mod;
  return {divide(builder, primitive, call.args[0], call.args[1])};
}

/// A constant condition leaves the other choice unused, so that nothing computes it.
Values define_where(Builder& builder, const Call& call) {
  const Value chosen = builder.map(Primitive::select, call.args);
  const std::optional<double> condition = builder.known_scalar(call.args[0]);
  return {condition ? builder.broadcast_to(call.args[*condition != 0 ? 1 : 2], chosen->shape) : chosen};
}

Values define_relu(Builder& builder, const Call& call) {
  return {builder.map(Primitive::max, {call.args[0], builder.scalar(0, call.args[0]->dtype)})};
}

Values define_is_nan(Builder& builder, const Call& call) {
  const Value x = is_tiny(call.args[0]->dtype) ? builder.cast(call.args[0], DType::float32) : call.args[0];
  if (is_float(x->dtype)) return {builder.map(Primitive::is_nan, {x})};
  return {builder.broadcast_to(builder.scalar(0, DType::boolean), x->shape)};
}

Values define_assert(Builder& builder, const Call& call) {
  refuse_zeros(builder, call.args[0], 1, ErrorCode::assertion, printable(call.attrs["message"].text));
  return {};
}

}  // namespace

void add_elementwise_operators(std::vector<Operator>& table) {
  using enum Primitive;
  struct Simple {
    const char* name;
    DTypes dtypes;
    Primitive primitive;
  };
  static constexpr Simple unaries[] = {
      {"not", bools, bit_not}, {"bitwise_not", integers | bools, bit_not}, {"neg", numbers, neg}, {"abs", numbers, abs},
      {"sign", numbers, sign},
  };
  static constexpr Simple binaries[] = {
      {"add", numbers, add},
      {"sub", numbers, sub},
      {"mul", numbers, mul},
      {"and", bools, bit_and},
      {"or", bools, bit_or},
      {"xor", bools, bit_xor},
      {"bitwise_and", integers | bools, bit_and},
      {"bitwise_or", integers | bools, bit_or},
      {"bitwise_xor", integers | bools, bit_xor},
  };
  static constexpr std::pair<const char*, Primitive> float_functions[] = {
      {"exp", exp},   {"log", log},   {"log1p", log1p}, {"sqrt", sqrt},   {"tanh", tanh},   {"sigmoid", sigmoid},
      {"erf", erf},   {"sin", sin},   {"cos", cos},     {"tan", tan},     {"asin", asin},   {"acos", acos},
      {"atan", atan}, {"sinh", sinh}, {"cosh", cosh},   {"asinh", asinh}, {"acosh", acosh}, {"atanh", atanh},
  };
  for (const Simple& op : unaries) table.push_back(unary(op.name, op.dtypes, op.primitive));
  for (const Simple& op : binaries) table.push_back(binary(op.name, op.dtypes, op.primitive));
  for (const auto& [name, primitive] : float_functions) table.push_back(unary(name, floats, primitive));

  table.push_back(rounding("floor", floor));
  table.push_back(rounding("ceil", ceil));
  table.push_back(rounding("round", round));
  table.push_back(extreme("min", min, bit_and));
  table.push_back(extreme("max", max, bit_or));
  table.push_back(comparison("equal", equal));
  table.push_back(comparison("not_equal", equal, Twist::negated));
  table.push_back(comparison("less", less));
  table.push_back(comparison("greater", less, Twist::swapped));
  table.push_back(comparison("less_equal", less_equal));
  table.push_back(comparison("greater_equal", less_equal, Twist::swapped));
  table.push_back(mapping("shift_left", {{"x", integers}, {"count", integers}}, shift_left));
  table.push_back(mapping("shift_right", {{"x", integers}, {"count", integers}}, shift_right));

  table.push_back({"where",
                   {{"cond", bools, OperandSpec::independent}, {"x", stored_dtypes}, {"y", stored_dtypes}},
                   {},
                   define_where});
  table.push_back({"div", {{"a", numbers}, {"b", numbers}}, {}, define_div});
  table.push_back({"mod", {{"a", numbers}, {"b", numbers}}, {flag_attribute("fmod")}, define_mod});
  table.push_back({"pow", {{"x", numbers}, {"exponent", numbers, OperandSpec::independent}}, {}, define_pow});
  table.push_back({"relu", {{"x", numbers}}, {}, define_relu});
  table.push_back({"is_nan", {{"x", numbers | tiny_dtypes}}, {}, define_is_nan, gives(DType::boolean)});
  table.push_back(
      {"assert", {{"cond", bools}}, {{"message", Attribute::Kind::text, "assertion failed"}}, define_assert, {}, 0});
}

}  // namespace shapevm::ops
