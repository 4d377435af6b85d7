// Layers that carry a state of fixed size along time: causal_conv and linear_attention.
#include "ops/kernels/layers/recurrence.hpp"

#include "ops/definition/family.hpp"
#include "ops/layers/shapes.hpp"

namespace shapevm::ops {
namespace {

constexpr DTypes single_floats = floats & ~only(DType::float64);

Value operand(Builder& builder, Value x) { return builder.dense(as_dtype(builder, x, DType::float32)); }

/// An optional operand, which is `fill` everywhere if it is omitted.
Value operand_or(Builder& builder, Value x, const Dims& shape, double fill, std::string_view message) {
  if (x == nullptr) return builder.dense(builder.broadcast_to(builder.scalar(fill, DType::float32), shape));
  require_shape(builder, x, shape, message);
  return operand(builder, x);
}

Values as_dtypes(Builder& builder, Values results, DType dtype) {
  for (Value& result : results) result = as_dtype(builder, result, dtype);
  return results;
}

Values define_causal_conv(Builder& builder, const Call& call) {
  const Value x = call.args[0], weights = call.args[1];
  builder.require(rank_of(x) == 3 && rank_of(weights) == 3 ? 1 : 0,
                  "the input and the weights must have rank 3, not {} and {}", {rank_of(x), rank_of(weights)});
  const Dim channels = x->shape[1], taps = weights->shape[2];
  require_shape(builder, weights, {channels, 1, taps}, "axis {} of the weights is {}, but must be {}");
  const std::int64_t dilation = call.attrs["dilation"].integer;
  builder.require(both(less(0, taps), less(0, dilation)), "the taps and the dilation must be positive, not {} and {}",
                  {taps, dilation});
  const Dims past{x->shape[0], channels, (taps - 1) * dilation};
  builder.require(computable(past[2] + x->shape[2]), "the span of {} taps overflows int64", {taps});
  KernelCall kernel{
      .inputs = {operand(builder, x), operand(builder, builder.reshape(weights, {channels, taps})),
                 operand_or(builder, call.args[2], {channels}, 0, "axis {} of the bias is {}, but must be {}"),
                 operand_or(builder, call.args[3], past, 0, "axis {} of the past is {}, but must be {}")},
      .outputs = {{DType::float32, x->shape}, {DType::float32, past}},
      .plan = [dilation](const KernelRequest& request) { return plan_causal_conv(request, dilation); }};
  return as_dtypes(builder, builder.kernel(std::move(kernel)), x->dtype);
}

Dim divides(Dim part, Dim whole) { return both(less(0, part), equal(floor_mod(whole, part), 0)); }

/// The factors by which the state decays, for each of `tokens` and each row of the state or all of them.
Value decay_factors(Builder& builder, Value decay, Dims tokens, Dim key_size) {
  const Dim size = decay != nullptr && rank_of(decay) == 4 ? decay->shape[3] : 1;
  builder.require(either(equal(size, 1), equal(size, key_size)), "a head has {} decays, but must have 1 or {}",
                  {size, key_size});
  tokens.push_back(size);
  if (decay != nullptr) decay = builder.map(Primitive::exp, {as_dtype(builder, decay, DType::float32)});
  return operand_or(builder, decay, tokens, 1, "axis {} of the decay is {}, but must be {}");
}

Values define_linear_attention(Builder& builder, const Call& call) {
  const Value queries = call.args[0], keys = call.args[1], values = call.args[2], rates = call.args[5];
  for (const Value x : {queries, keys, values}) {
    builder.require(equal(rank_of(x), 4), "queries, keys and values must have rank 4, not {}", {rank_of(x)});
  }
  const Dim batch = queries->shape[0], steps = queries->shape[1], query_heads = queries->shape[2];
  const Dim key_size = queries->shape[3], heads = values->shape[2], value_size = values->shape[3];
  require_shape(builder, keys, {batch, steps, keys->shape[2], key_size}, "axis {} of the keys is {}, but must be {}");
  require_shape(builder, values, {batch, steps, heads, value_size}, "axis {} of the values is {}, but must be {}");
  builder.require(both(both(less(0, min(heads, query_heads)), divides(keys->shape[2], heads)),
                       either(divides(heads, query_heads), divides(query_heads, heads))),
                  "{} query heads, {} key heads and {} value heads do not form groups",
                  {query_heads, keys->shape[2], heads});
  builder.require(less(0, key_size), "the size of a key must be positive, not {}", {key_size}, 3);

  const Dims state{batch, heads, key_size, value_size}, tokens{batch, steps, heads};
  const bool corrects = rates != nullptr;
  const double scale = call.attrs["scale"].real;
  KernelCall kernel{
      .inputs = {operand(builder, queries), operand(builder, keys), operand(builder, values),
                 operand_or(builder, call.args[3], state, 0, "axis {} of the state is {}, but must be {}"),
                 decay_factors(builder, call.args[4], tokens, key_size)},
      .outputs = {{DType::float32, {batch, steps, max(heads, query_heads), value_size}}, {DType::float32, state}},
      .plan = [=](const KernelRequest& request) { return plan_linear_attention(request, corrects, scale); }};
  if (corrects) kernel.inputs.push_back(operand(builder, builder.broadcast_to(rates, tokens)));
  if (call.output_count == 3) kernel.outputs.push_back({DType::float32, {batch, steps, heads, key_size, value_size}});
  Values results = as_dtypes(builder, builder.kernel(std::move(kernel)), queries->dtype);
  results.resize(call.output_count);
  return results;
}

RegisterType linear_attention_type(Operator::OperandTypes types, const Attributes&, std::size_t output) {
  if (output > 2) throw Error(ErrorCode::invalid_program, "linear_attention has one to three outputs");
  return {types[0]->dtype};
}

}  // namespace

void add_recurrence_operators(std::vector<Operator>& table) {
  const auto given = [](const char* name) { return OperandSpec{name, single_floats}; };
  const auto optional = [](const char* name) { return OperandSpec{name, single_floats, OperandSpec::optional}; };
  table.push_back({.name = "causal_conv",
                   .operands = {given("x"), given("weights"), optional("bias"), optional("past")},
                   .attributes = {integer_attribute("dilation", 1)},
                   .define = define_causal_conv,
                   .output_count = 2});
  table.push_back(
      {"linear_attention",
       {given("queries"), given("keys"), given("values"), optional("state"), optional("decay"), optional("rates")},
       {{"scale", Attribute::Kind::real, 0.0}},
       define_linear_attention,
       linear_attention_type,
       Operator::any_count});
}

}  // namespace shapevm::ops
