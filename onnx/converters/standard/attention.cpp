// Attention and RotaryEmbedding.
#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

/// Where an input keeps its heads. It is [batch, heads, length, size] or, given a count of heads, may also be
/// [batch, length, heads * size]. Both are [batch, outer, length, inner, size], with 1 as `outer` or `inner`.
class Heads {
 public:
  Heads(Value x, std::int64_t count) : x_(x) {
    if (count == 0) return;
    const Value is_split = reshape(equal(rank_of(x), 4), Integers{1});
    outer_ = where(is_split, extent_of(x, 1), 1);
    inner_ = where(is_split, 1, count);
  }

  /// The input as [batch, heads, length, size].
  Value split() const {
    if (!inner_) return x_;
    const Value batch = extent_of(x_, 0), length = extent_of(x_, -2), size = extent_of(x_, -1) / inner_;
    const Value parts = swap_length(reshape(x_, concat({batch, outer_, length, inner_, size})));
    return reshape(parts, concat({batch, outer_ * inner_, length, size}));
  }

  /// `y`, which is split, laid out as the input was.
  Value merge(Value y) const {
    if (!inner_) return y;
    const Value batch = extent_of(y, 0), length = extent_of(y, 2), size = extent_of(y, 3);
    const Value parts = swap_length(reshape(y, concat({batch, outer_, inner_, length, size})));
    const Value leading = slice(shape_of(x_), 0, 0, -1);
    return reshape(parts, concat({leading, inner_ * size}));
  }

 private:
  static Value swap_length(Value x) { return transpose(x, {0, 1, 3, 2, 4}); }

  Value x_, outer_, inner_;
};

// Scores are [batch, key heads, query heads per key head, queries, keys], so that shared keys are never copied.

/// The mask input on the axes of the scores. `keys` is [batch, heads, length, size].
Value grouped_mask(const Use& use, Value keys) {
  Value mask = use.optional_input(3);
  if (!mask) return mask;
  if (mask.dtype() != DType::boolean) mask = cast(mask, keys.dtype());
  if (use.opset >= 24) {  // The keys past the end of a short mask are hidden.
    const Value missing = emit("max", {extent_of(keys, 2) - extent_of(mask, -1), 0});
    const Value hidden = use.code.scalar(mask.dtype() == DType::boolean ? 0 : -infinity, mask.dtype());
    mask = emit("pad", {mask, concat({Integers{0}, missing}), hidden, -1});
  }
  const Value shape = emit("broadcast_shapes", {shape_of(mask), Integers{1, 1, 1, 1}});
  const Value batch = slice(shape, 0, 0, 1), heads = slice(shape, 0, 1, 2), matrix = slice(shape, 0, 2, to_end);
  const Value outer = emit("min", {heads, extent_of(keys, 1)});
  return reshape(mask, concat({batch, outer, heads / outer, matrix}));
}

/// Which keys each query may see by their positions alone. Omitted if all.
Value visible_keys(const Use& use, Value queries, Value keys) {
  const std::int64_t left = use.integer("left_window_size", -1);
  const std::int64_t right = use.flag("is_causal") ? 0 : use.integer("right_window_size", -1);
  const Value past = use.optional_input(4);
  const Value valid = use.optional_input(6) ? emit("expand_dims", {use.input(6), Integers{1, 2, 3, 4}}) : Value();
  if (left < 0 && right < 0 && !valid) return {};

  const Value key = positions(keys, 2);
  Value visible = valid ? less(key, valid) : Value();
  if (left < 0 && right < 0) return visible;
  Value query = expand_dims(positions(queries, 2), 1);
  if (past || valid) query = query + (past ? size_of(past, 2) : valid - size_of(queries, 2));
  const Value ahead = key - query;
  if (right >= 0) visible = both(visible, emit("less_equal", {ahead, right}));
  if (left >= 0) visible = both(visible, emit("greater_equal", {ahead, -left}));
  return visible;
}

/// What is added to the scores: -inf for a hidden key. Omitted if nothing is.
Value score_bias(const Use& use, Value queries, Value keys) {
  Value mask = grouped_mask(use, keys);
  Value visible = visible_keys(use, queries, keys);
  if (mask && mask.dtype() == DType::boolean) visible = both(visible, std::exchange(mask, {}));
  return visible ? where(visible, mask ? mask : use.code.scalar(0, keys.dtype()), -infinity) : mask;
}

Value with_past(const Use& use, std::size_t index, std::size_t past_index) {
  const Value current = Heads(use.input(index), use.integer("kv_num_heads", 0)).split();
  // A cache of 16-bit floats stays one, so that it can grow in place.
  return use.optional_input(past_index) ? concat({use.input(past_index), rounded(current)}, 2) : current;
}

Results attention(const Use& use) {
  const DType dtype = use.input(0).dtype();
  const Heads heads(use.input(0), use.integer("q_num_heads", 0));
  const Value queries = widen(heads.split());
  require(equal(rank_of(queries), 4), "Attention needs inputs of rank 4, or of rank 3 with counts of heads");
  const Value all_keys = with_past(use, 1, 4), all_values = with_past(use, 2, 5);
  const Value keys = widen(all_keys);
  const Value batch = extent_of(queries, 0), query_heads = extent_of(queries, 1), key_heads = extent_of(keys, 1);
  const Value matrix = slice(shape_of(queries), 0, 2, to_end);
  const Value grouped = reshape(queries, concat({batch, key_heads, query_heads / key_heads, matrix}));
  const auto ungroup = [&](Value x) {
    return cast(reshape(x, concat({batch, query_heads, slice(shape_of(x), 0, 3, to_end)})), dtype);
  };

  const Argument scale = use.find("scale") != nullptr ? Argument(use.real("scale", 1))
                                                      : 1 / emit("sqrt", {cast(size_of(queries, 3), keys.dtype())});
  const Value bias = score_bias(use, queries, keys);
  // A query that sees no key gives zeros, where softmax gives NaN. Causality alone leaves each query a key.
  const bool may_hide_all = use.optional_input(3) || use.optional_input(6) || use.integer("left_window_size", -1) >= 0;
  const Value sees_none =
      may_hide_all ? equal(emit("reduce_max", {bias, -1}, {{"keepdims", true}}), -infinity) : Value();
  const auto zero_unseeing = [&](Value x) { return sees_none ? where(sees_none, 0, x) : x; };

  Value stages[4];  // By `qk_matmul_output_mode`.
  stages[0] = emit("matmul", {grouped, expand_dims(keys, 2)}, {{"transpose_b", true}}) * scale;
  const double softcap = use.real("softcap", 0);
  stages[1] = softcap > 0 ? emit("tanh", {stages[0] / softcap}) * softcap : stages[0];
  stages[2] = bias ? stages[1] + bias : stages[1];
  const bool wants_doubles = use.dtype("softmax_precision", dtype) == DType::float64;
  stages[3] = cast(emit("softmax", {wants_doubles ? cast(stages[2], DType::float64) : stages[2]}), keys.dtype());
  const Value mixed = emit("matmul", {stages[3], expand_dims(cast(all_values, keys.dtype()), 2)});

  Values results{heads.merge(ungroup(zero_unseeing(mixed))), all_keys, all_values};
  if (use.wants_output(3)) {
    const std::int64_t mode = use.integer("qk_matmul_output_mode", 0);
    if (mode < 0 || mode > 3) refuse("attribute 'qk_matmul_output_mode' must be 0 to 3");
    results.push_back(ungroup(mode == 3 ? zero_unseeing(stages[3]) : stages[mode]));
  }
  return results;
}

Results rotary_embedding(const Use& use) {
  const Heads heads(use.input(0), use.integer("num_heads", 0));
  const Value x = widen(heads.split());
  require(equal(rank_of(x), 4), "RotaryEmbedding needs an input of rank 4, or of rank 3 with a count of heads");
  const std::int64_t partial = use.integer("rotary_embedding_dim", 0);
  const Value turning = partial > 0 ? slice(x, 3, 0, partial) : x;
  const auto table = [&](std::size_t index) {
    const Value rows = use.optional_input(3) ? take(use.input(index), use.input(3)) : use.input(index);
    return widen(expand_dims(rows, -3));
  };
  const Value cos = table(1), sin = table(2);

  const bool interleaved = use.flag("interleaved");
  const Values pair = interleaved ? Values{slice(turning, 3, 0, to_end, 2), slice(turning, 3, 1, to_end, 2)}
                                  : emit_many("split", {turning}, 2, {{"axis", 3}});
  const Value real = cos * pair[0] - sin * pair[1];
  const Value imaginary = sin * pair[0] + cos * pair[1];
  Value y = interleaved ? reshape(concat({expand_dims(real, 4), expand_dims(imaginary, 4)}, 4), shape_of(turning))
                        : concat({real, imaginary}, 3);
  if (partial > 0) y = concat({y, slice(x, 3, partial, to_end)}, 3);
  return heads.merge(cast(y, use.input(0).dtype()));
}

constexpr Converter converters[] = {
    {"Attention", attention},
    {"RotaryEmbedding", rotary_embedding},
};

}  // namespace

std::span<const Converter> attention_converters() { return converters; }

}  // namespace shapevm::onnx
