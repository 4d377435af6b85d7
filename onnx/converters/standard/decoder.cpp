// The layers of decoders that are not attention over a cache: states of fixed size, and mixtures of experts.
#include "core/text.hpp"
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

Results causal_conv(const Use& use) {
  Values results = emit_on_inputs(use, {{"dilation", use.forward("dilation")}}, 2);
  if (use.choice("activation", {"none", "silu", "swish"}) != "none") {
    results[0] = results[0] * emit("sigmoid", {results[0]});
  }
  return results;
}

/// [batch, time, heads * size] as [batch, time, heads, size].
Value split_heads(Value x, Argument heads) {
  if (!x) return x;
  require(equal(rank_of(x), 3), "LinearAttention needs inputs of rank 3");
  return reshape(widen(x), concat({slice(shape_of(x), 0, 0, 2), heads, extent_of(x, 2) / heads}));
}

void check_update_rule(const Use& use) {
  const std::string_view rule = use.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const auto check = [&](std::size_t index, const char* name, bool is_needed) {
    if (static_cast<bool>(use.optional_input(index)) == is_needed) return;
    refuse(cat({"the update rule ", quote(rule), is_needed ? " needs the" : " takes no", " input ", quote(name)}));
  };
  check(4, "decay", rule.starts_with("gated"));
  check(5, "beta", rule.ends_with("delta"));
}

Results linear_attention(const Use& use) {
  check_update_rule(use);
  const std::int64_t query_heads = use.integer("q_num_heads"), key_heads = use.integer("kv_num_heads");
  const std::int64_t own_heads = use.integer("v_num_heads", 0), heads = own_heads == 0 ? key_heads : own_heads;
  if (query_heads < 1 || key_heads < 1 || heads < 1) refuse("the counts of heads must be positive");
  // ONNX Runtime's form has no `v_num_heads`: there `kv_num_heads` may count the value heads alone.
  const bool is_standard = use.node.domain.empty();
  if (is_standard && (own_heads == 0 ? query_heads % key_heads != 0 : query_heads != key_heads)) {
    refuse("'q_num_heads' must be a multiple of 'kv_num_heads', and equal to it if 'v_num_heads' is given");
  }
  const Value query = use.input(0), past = use.optional_input(3), queries = split_heads(query, Integers{query_heads});
  const Value keys = is_standard ? split_heads(use.input(1), Integers{key_heads})
                                 : split_heads(use.input(1), extent_of(use.input(1), 2) / extent_of(queries, 3));
  Values results = emit_many("linear_attention",
                             {queries, keys, split_heads(use.input(2), Integers{heads}), widen(past),
                              split_heads(use.optional_input(4), Integers{heads}), widen(use.optional_input(5))},
                             use.wants_output(2) ? 3 : 2, {{"scale", use.real("scale", 0)}});
  const Value y = results[0];
  results[0] = reshape(y, concat({slice(shape_of(y), 0, 0, 2), extent_of(y, 2) * extent_of(y, 3)}));
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = cast(results[i], (i > 0 && past ? past : query).dtype());
  return results;
}

Results grouped_matmul(const Use& use) {
  const Value x = use.input(0), weights = use.input(1), groups = use.input(2);
  if (weights.dtype() != x.dtype()) refuse("the input and the weights must have one dtype");
  const Value y = cast(
      emit_as_held("grouped_matmul", {widen(x), weights, groups}, {{"transpose_b", use.flag("transB")}}), x.dtype());
  return use.optional_input(3) ? y + take(use.input(3), groups) : y;
}

constexpr Converter converters[] = {
    {"CausalConvWithState", causal_conv, "causal_conv"},
    {"GroupedMatMul", grouped_matmul},
    {"LinearAttention", linear_attention},
};

}  // namespace

std::span<const Converter> decoder_converters() { return converters; }

}  // namespace shapevm::onnx
