// GroupQueryAttention: rotary positions, a cache that each row of the batch fills to its own length, and attention.
#include "core/text.hpp"
#include "onnx/converter.hpp"

namespace shapevm::onnx::microsoft {
namespace {

enum Input : std::size_t {
  query_input,
  key_input,
  value_input,
  past_key_input,
  past_value_input,
  last_positions_input,
  total_length_input,
  cos_input,
  sin_input,
  position_ids_input,
  bias_input,
  sink_input,
  query_norm_input = 14,
  key_norm_input,
  query_lengths_input,
};

/// [batch, length, heads * size] as [batch, length, heads, size].
Value split_heads(Value x, std::int64_t heads) {
  return reshape(x, concat({slice(shape_of(x), 0, 0, 2), Integers{heads}, extent_of(x, 2) / heads}));
}

Value heads_first(Value x) { return transpose(x, {0, 2, 1, 3}); }

Value normalized(Value x, Value weight, double epsilon) {
  const Value mean_square = emit("reduce_mean", {x * x, -1}, {{"keepdims", true}});
  return x / emit("sqrt", {mean_square + epsilon}) * widen(weight);
}

class Attention {
 public:
  explicit Attention(const Use& use)
      : use_(use), query_heads_(use.integer("num_heads")), key_heads_(use.integer("kv_num_heads")) {
    constexpr std::int64_t most_heads = 1 << 20;
    if (key_heads_ < 1 || query_heads_ < 1 || query_heads_ > most_heads || query_heads_ % key_heads_ != 0) {
      refuse(cat({"its ", query_heads_, " heads must be a positive multiple of its ", key_heads_, " heads of keys"}));
    }
    for (const char* name : {"k_quant_type", "v_quant_type"}) {
      if (use.text(name, "NONE") != "NONE") refuse("a quantized cache is not supported");
    }
    if (use.flag("sliding_window_cache")) refuse("a cache that holds only the window is not supported");
    if (!use.flag("causal", true) && use.integer("local_window_size", -1) >= 0) refuse("a local window must be causal");

    const Value queries = use.input(query_input);
    require(equal(rank_of(queries), 3), "the queries of GroupQueryAttention must have rank 3");
    total_ = reshape(cast(use.input(total_length_input), DType::int64), Integers{});
    lengths_ = reshape(cast(use.input(last_positions_input), DType::int64), extent_of(queries, 0)) + 1;
    require(both(less(0, lengths_), emit("less_equal", {lengths_, total_})),
            "each of seqlens_k must be at least 0, and less than total_sequence_length");
    starts_ = start_of(queries);
    positions_ = expand_dims(starts_, 1) + positions(queries, 1);
  }

  Values convert() const {
    const bool is_packed = !use_.optional_input(key_input);
    Value queries, keys, values;
    if (is_packed) {
      const Value all = split_heads(widen(use_.input(query_input)), query_heads_ + 2 * key_heads_);
      values = slice(all, 2, query_heads_ + key_heads_, to_end);
      // Queries and keys turn in one loop, unless each has a norm of its own.
      const Value pair = slice(all, 2, 0, query_heads_ + key_heads_);
      const Value ready = has_norms() ? pair : rotated(pair);
      queries = slice(ready, 2, 0, query_heads_);
      keys = slice(ready, 2, query_heads_, to_end);
    } else {
      queries = split_heads(widen(use_.input(query_input)), query_heads_);
      keys = split_heads(widen(use_.input(key_input)), key_heads_);
      values = split_heads(widen(use_.input(value_input)), key_heads_);
    }
    if (has_norms()) {
      const double epsilon = use_.real("qk_norm_epsilon", 1e-6);
      queries = normalized(queries, use_.input(query_norm_input), use_.real("q_norm_epsilon", epsilon));
      keys = normalized(keys, use_.input(key_norm_input), use_.real("k_norm_epsilon", epsilon));
    }
    if (has_norms() || !is_packed) {
      queries = rotated(queries);
      keys = rotated(keys);
    }
    return attend(heads_first(queries), cached(past_key_input, keys), cached(past_value_input, values));
  }

 private:
  bool has_norms() const { return use_.optional_input(query_norm_input) || use_.optional_input(key_norm_input); }

  /// For each row, the position of the first of `x`. A first prompt starts at 0, however much of it is padding.
  Value start_of(Value x) const {
    const Value counts = cast(use_.optional_input(query_lengths_input), DType::int64);
    return counts ? lengths_ - counts : emit("max", {lengths_ - size_of(x, 1), 0});
  }

  /// `x` is [batch, length, heads, size]. Each pair (a, b) becomes (a, b) * cos + (b, a) * (-sin, sin).
  Value rotated(Value x) const {
    if (!use_.flag("do_rotary")) return x;
    Value at = positions_;
    if (const Value given = use_.optional_input(position_ids_input)) {
      const Value query = use_.input(query_input);
      const Value from_first = take(reshape(given, Integers{-1}), 0) + positions(query, 1);
      at = where(equal(size_of(query, 1), total_), from_first, given);
    }
    const bool is_interleaved = use_.flag("rotary_interleaved");
    const std::int64_t pair_axis = is_interleaved ? 4 : 3;
    const auto table = [&](std::size_t input) {
      return emit("expand_dims", {widen(take(use_.input(input), at)), Integers{2, pair_axis}});
    };
    const Value cos = table(cos_input);
    const Value sin = table(sin_input);
    const Value signed_sin = concat({emit("neg", {sin}), sin}, pair_axis);
    const Value half = extent_of(use_.input(cos_input), 1);
    const Value leading = slice(shape_of(x), 0, 0, 3);
    require(emit("less_equal", {half * 2, extent_of(x, 3)}), "the rotary tables are wider than half a head");
    const Value pairs = reshape(slice(x, 3, 0, half * 2), is_interleaved ? concat({leading, half, Integers{2}})
                                                                         : concat({leading, Integers{2}, half}));
    const Value straight = pairs * cos;
    const Value turned = straight + reverse(pairs, pair_axis) * signed_sin;
    return concat({reshape(turned, concat({leading, half * 2})), slice(x, 3, half * 2, to_end)}, 3);
  }

  /// The past, made as long as the total if it is not yet, with `entries` written behind what each row holds.
  Value cached(std::size_t past_input, Value entries) const {
    const Value starts = start_of(entries);
    entries = rounded(cast(heads_first(entries), use_.input(query_input).dtype()));
    const Value past = rounded(use_.optional_input(past_input));
    const Value missing = reshape(past ? emit("max", {total_ - size_of(past, 2), 0}) : total_, Integers{1});
    const Value shape = concat({slice(shape_of(entries), 0, 0, 2), missing, extent_of(entries, 3)});
    Value cache = emit_as_held("broadcast_to", {use_.code.add_constant(Tensor::zeros(entries.dtype(), {})), shape});
    if (past) cache = emit_as_held("concat", {past, cache}, {{"axis", 2}});
    return emit_as_held("tensor_scatter", {cache, entries, starts});
  }

  /// Which keys each query sees, on the axes of the scores.
  Value visible() const {
    const Value key = emit("range", {0, total_});
    if (!use_.flag("causal", true)) return less(key, emit("expand_dims", {lengths_, Integers{1, 2, 3, 4}}));
    const Value query = emit("expand_dims", {positions_, Integers{1, 2, 4}});
    const Value is_past = emit("less_equal", {key, query});
    const std::int64_t window = use_.integer("local_window_size", -1);
    return window < 0 ? is_past : both(is_past, less(query - window, key));
  }

  /// With a sink, each head has one more score, which takes its share of the weight and has no value.
  Value weights_of(Value scores) const {
    const Value given = widen(use_.optional_input(sink_input));
    if (!given && use_.integer("smooth_softmax", 0) != 1) return emit("softmax", {scores});
    const Value sink = given ? reshape(given, Integers{key_heads_, query_heads_ / key_heads_, 1, 1})
                             : use_.code.scalar(0, scores.dtype());
    const Value top = emit("max", {emit("reduce_max", {scores, -1}, {{"keepdims", true}}), sink});
    const Value raised = emit("exp", {scores - top});
    const Value sum = emit("reduce_sum", {raised, -1}, {{"keepdims", true}});
    return raised / (sum + emit("exp", {sink - top}));
  }

  /// Scores are [batch, key heads, query heads per key head, queries, keys], so that shared keys are never copied.
  Values attend(Value queries, Value all_keys, Value all_values) const {
    const auto in_use = [&](Value cache) { return expand_dims(slice(widen(cache), 2, 0, total_), 2); };
    const auto grouped = [&](Value x, Argument outer) {
      const Value heads = extent_of(x, 1);
      return reshape(x, concat({extent_of(x, 0), outer, heads / outer, slice(shape_of(x), 0, 2, to_end)}));
    };
    const auto ungrouped = [&](Value x) {
      const Value shape = concat({extent_of(x, 0), Integers{query_heads_}, slice(shape_of(x), 0, 3, to_end)});
      return cast(reshape(x, shape), use_.input(query_input).dtype());
    };
    const double given_scale = use_.real("scale", 0);
    const Argument scale =
        given_scale != 0 ? Argument(given_scale) : 1 / emit("sqrt", {cast(size_of(queries, 3), queries.dtype())});
    Value scores =
        emit("matmul", {grouped(queries, Integers{key_heads_}), in_use(all_keys)}, {{"transpose_b", true}}) * scale;
    if (const double softcap = use_.real("softcap", 0); softcap > 0)
      scores = emit("tanh", {scores / softcap}) * softcap;
    if (const Value bias = widen(use_.optional_input(bias_input))) {
      scores = scores + grouped(slice(bias, 3, 0, total_), emit("min", {extent_of(bias, 1), key_heads_}));
    }
    const Value is_visible = visible();
    const Value weights = weights_of(where(is_visible, scores, -infinity));
    const Value mixed = heads_first(ungrouped(emit("matmul", {weights, in_use(all_values)})));
    const Value shape = concat({slice(shape_of(mixed), 0, 0, 2), extent_of(mixed, 3) * query_heads_});
    Values results{reshape(mixed, shape), all_keys, all_values};
    if (use_.wants_output(3)) {
      const std::int64_t stage = use_.integer("qk_output", 0);
      if (stage != 1 && stage != 2) refuse("its fourth output needs 'qk_output' to be 1 or 2");
      results.push_back(ungrouped(stage == 1 ? where(is_visible, scores, 0) : weights));
    }
    return results;
  }

  const Use& use_;
  const std::int64_t query_heads_;
  const std::int64_t key_heads_;
  Value total_;      ///< The longest row's length, after this step.
  Value lengths_;    ///< [batch], after this step.
  Value starts_;     ///< [batch]: the position of the first query.
  Value positions_;  ///< [batch, queries]
};

constexpr Converter converters[] = {
    {"GroupQueryAttention", [](const Use& use) -> Results { return Attention(use).convert(); }},
};

}  // namespace

std::span<const Converter> group_query_attention_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
