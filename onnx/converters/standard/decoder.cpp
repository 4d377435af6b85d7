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
Value split_heads(Value x, std::int64_t heads) {
  if (!x) return x;
  require(equal(rank_of(x), 3), "LinearAttention needs inputs of rank 3");
  return reshape(widen(x), concat({slice(shape_of(x), 0, 0, 2), Integers{heads}, extent_of(x, 2) / heads}));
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
  if (own_heads == 0 ? query_heads % key_heads != 0 : query_heads != key_heads) {
    refuse("'q_num_heads' must be a multiple of 'kv_num_heads', and equal to it if 'v_num_heads' is given");
  }
  const Value query = use.input(0), past = use.optional_input(3);
  Values results = emit_many(
      "linear_attention",
      {split_heads(query, query_heads), split_heads(use.input(1), key_heads), split_heads(use.input(2), heads),
       widen(past), split_heads(use.optional_input(4), heads), widen(use.optional_input(5))},
      use.wants_output(2) ? 3 : 2, {{"scale", use.real("scale", 0)}});
  const Value y = results[0];
  results[0] = reshape(y, concat({slice(shape_of(y), 0, 0, 2), extent_of(y, 2) * extent_of(y, 3)}));
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = cast(results[i], (i > 0 && past ? past : query).dtype());
  return results;
}

Results grouped_matmul(const Use& use) {
  const Value groups = use.input(2);
  const Value y = emit("grouped_matmul", {use.input(0), use.input(1), groups}, {{"transpose_b", use.flag("transB")}});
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
