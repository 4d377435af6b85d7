// Attention, MultiHeadAttention and RotaryEmbedding.
//
// These operators tell their inputs' forms apart by rank, which the importer does not know. So the forms are joined by
// `where` on the rank, and the compiler keeps the one that applies.
#include "onnx/converters/microsoft/attention.hpp"

#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx::microsoft {
namespace {

void require_unused(bool is_used, const char* feature) {
  if (is_used) throw Error(ErrorCode::unsupported, cat({feature, " is unsupported"}));
}

Value vector_of(const Use& use, std::int64_t number) {
  return use.code.add_constant(Tensor::copy_of(DType::int64, Integers{1}, &number));
}

Value has_rank(Value x, int rank) { return reshape(equal(rank_of(x), rank), Integers{1}); }

std::int64_t head_count(const Use& use) {
  const std::int64_t count = use.integer("num_heads");
  if (count < 1) refuse("attribute 'num_heads' must be positive");
  return count;
}

/// [batch, length, heads * size] as [batch, heads, length, size].
Value split_heads(Value x, std::int64_t heads) {
  const Value shape = concat({extent_of(x, 0), extent_of(x, 1), Integers{heads}, extent_of(x, -1) / heads});
  return transpose(reshape(x, shape), {0, 2, 1, 3});
}

/// [batch, heads, length, size] as it is, and [batch, length, heads * size] as [batch, 1, length, heads, size]: both on
/// the axes [batch, outer, length, inner, size]. `heads` counts those that lie along the last axis.
Value with_five_axes(Value x, Value heads) {
  const Value is_split = has_rank(x, 4);
  const Value outer = where(is_split, extent_of(x, 1), 1), inner = where(is_split, 1, heads);
  return reshape(x, concat({extent_of(x, 0), outer, extent_of(x, -2), inner, extent_of(x, -1) / inner}));
}

/// Keys or values of either form, split. One that comes split is from an earlier step, and has its bias already.
Value split_either(Value x, Value bias, Value heads) {
  const Value is_split = equal(rank_of(x), 4);
  if (bias) x = where(is_split, x, x + slice(bias, 0, 0, extent_of(x, -1)));
  const Value parts = transpose(with_five_axes(x, heads), {0, 1, 3, 2, 4});
  return reshape(parts, concat({extent_of(x, 0), heads, slice(shape_of(parts), 0, 3, to_end)}));
}

/// Which keys a mask leaves visible, on the axes of the scores. A vector holds the end of each row's keys and, if it
/// is twice as long as the batch, their starts. Any other mask has a 0 for each hidden key.
Value visible_keys(Value mask, Value keys) {
  const Value is_vector = has_rank(mask, 1), batch = extent_of(keys, 0);
  const Value flat = reshape(mask, Integers{-1}), count = extent_of(flat, 0);
  const Value one = emit("min", {count, 1});  // What the form that does not apply reads.

  const Value rows = where(is_vector, batch, one);
  const auto per_row = [&](Value first) {
    return cast(reshape(slice(flat, 0, first, first + rows), concat({rows, Integers{1, 1, 1}})), DType::int64);
  };
  const Value has_starts = both(is_vector, equal(count, batch * 2));
  const Value ends = per_row(rows * 0), starts = where(has_starts, per_row(where(has_starts, rows, 0)), 0);
  const Value key = positions(keys, 2);
  const Value is_between = both(emit("less_equal", {starts, key}), less(key, ends));

  require(less(rank_of(mask), 4), "an attention mask must have rank 1, 2 or 3");
  const Value queries = where(has_rank(mask, 3), slice(concat({Integers{1}, shape_of(mask)}), 0, -2, -1), 1);
  const Value shape = where(is_vector, concat({one, Integers{1, 1, 1}}),
                            concat({extent_of(mask, 0), Integers{1}, queries, extent_of(mask, -1)}));
  const Value is_marked = less(0, reshape(slice(flat, 0, 0, where(is_vector, one, count)), shape));
  return where(is_vector, is_between, is_marked);
}

/// All [batch, heads, length, size]. The keys and the values begin with `past_length` earlier ones, if that is given.
struct Heads {
  Value queries, keys, values, past_length;
};

struct Attended {
  Value output;  ///< [batch, length, heads * size].
  Value scores;
};

Attended attend(const Use& use, const Heads& heads, Value mask, Value score_bias) {
  const Value queries = widen(heads.queries), keys = widen(heads.keys);
  const Value zero = use.code.scalar(0, queries.dtype());
  // What hides keys is the same for all heads and layers, so it is put together before it meets the scores.
  Value hiding = mask ? where(visible_keys(mask, keys), zero, use.real("mask_filter_value", -10000)) : Value();
  if (use.flag("unidirectional")) {
    Value query = expand_dims(positions(queries, 2), 1);
    if (heads.past_length) query = query + heads.past_length;
    // A lone query sees every key.
    query = query + where(equal(size_of(queries, 2), 1), size_of(keys, 2), 0);
    hiding = where(less(query, positions(keys, 2)), -infinity, hiding ? hiding : zero);
  }

  const double given_scale = use.real("scale", 0);
  const Argument scale =
      given_scale != 0 ? Argument(given_scale) : 1 / emit("sqrt", {cast(size_of(queries, 3), queries.dtype())});
  Value scores = emit("matmul", {queries, keys}, {{"transpose_b", true}}) * scale;
  if (score_bias) scores = scores + widen(score_bias);
  if (hiding) scores = scores + hiding;
  const Value mixed = emit("matmul", {emit("softmax", {scores}), widen(heads.values)});
  const Value shape = concat({extent_of(mixed, 0), extent_of(mixed, 2), extent_of(mixed, 1) * extent_of(mixed, 3)});
  return {reshape(transpose(mixed, {0, 2, 1, 3}), shape), scores};
}

Results attention(const Use& use) {
  Value projected = emit("matmul", {widen(use.input(0)), widen(use.input(1))});
  if (use.optional_input(2)) projected = projected + widen(use.input(2));
  return self_attention(use, projected, {use.optional_input(3), use.optional_input(4), use.optional_input(5)},
                        use.input(0).dtype());
}

/// The queries, keys and values of MultiHeadAttention, with their biases and without a past.
Heads read_heads(const Use& use) {
  const std::int64_t count = head_count(use);
  const Value query = use.input(0), bias = use.optional_input(3);
  if (use.optional_input(2)) {
    require(equal(rank_of(query), 3), "the queries of MultiHeadAttention must have rank 3");
    const Value width = extent_of(query, -1), heads = vector_of(use, count);
    const auto bias_from = [&](int part) { return bias ? slice(bias, 0, width * part, to_end) : Value(); };
    return {split_heads(bias ? query + slice(bias, 0, 0, width) : query, count),
            split_either(use.input(1), bias_from(1), heads), split_either(use.input(2), bias_from(2), heads)};
  }
  // The last input given is [batch, length, heads, parts, size], with the values as its last part.
  const Value packed = use.optional_input(1) ? use.input(1) : query;
  const auto unpack = [&](int part) { return transpose(take(packed, part, 3), {0, 2, 1, 3}); };
  Values split{use.optional_input(1) ? split_heads(query, count) : unpack(0), unpack(-2), unpack(-1)};
  for (int part = 0; bias && part < 3; ++part) {
    split[part] = split[part] + take(reshape(bias, Integers{3, count, 1, -1}), part);
  }
  return {split[0], split[1], split[2]};
}

Results multi_head_attention(const Use& use) {
  require_unused(use.optional_input(8) || use.optional_input(9), "a past that shares its buffer with the present");
  Heads heads = read_heads(use);
  if (use.optional_input(6)) {
    heads.past_length = size_of(use.input(6), 2);
    heads.keys = concat({use.input(6), rounded(heads.keys)}, 2);
    heads.values = concat({use.input(7), rounded(heads.values)}, 2);
  }
  const Attended attended = attend(use, heads, use.optional_input(4), use.optional_input(5));
  const DType dtype = use.input(0).dtype();
  return Values{cast(attended.output, dtype), heads.keys, heads.values,
                use.wants_output(3) ? cast(attended.scores, dtype) : Value()};
}

Results rotary_embedding(const Use& use) {
  require_unused(use.flag("is_packed_batching"), "attribute 'is_packed_batching'");
  const Value input = use.input(0), ids = use.input(1);
  const std::int64_t partial = use.integer("rotary_embedding_dim", 0);
  const Value pairs = partial > 0 ? vector_of(use, partial / 2) : extent_of(use.input(2), 1);
  const Value heads = partial > 0 ? vector_of(use, head_count(use)) : extent_of(input, -1) / (pairs * 2);
  const Value x = widen(with_five_axes(input, heads));

  // Ids that are no matrix hold the position of the first token.
  const Value rows = reshape(ids, emit("broadcast_shapes", {shape_of(ids), Integers{1, 1}}));
  const Value places = rows + emit("range", {0, where(equal(rank_of(ids), 2), 1, size_of(x, 2))});
  require(emit("less_equal", {0, places}), "a position of RotaryEmbedding is negative");
  const auto table = [&](std::size_t index) {
    const Value angles = take(slice(use.input(index), 1, 0, pairs), places);
    return widen(emit("expand_dims", {angles, Integers{1, 3}}));
  };
  const Value cos = table(2), sin = table(3);

  const bool is_interleaved = use.flag("interleaved");
  const Value width = pairs * 2;
  const Value first = is_interleaved ? slice(x, 4, 0, width, 2) : slice(x, 4, 0, pairs);
  const Value second = is_interleaved ? slice(x, 4, 1, width, 2) : slice(x, 4, pairs, width);
  const Value real = first * cos - second * sin;
  const Value imaginary = second * cos + first * sin;
  const Value rest = slice(x, 4, width, to_end);
  Value y;
  if (is_interleaved) {
    const Value turned = concat({expand_dims(real, 5), expand_dims(imaginary, 5)}, 5);
    y = concat({reshape(turned, concat({slice(shape_of(x), 0, 0, 4), width})), rest}, 4);
  } else {
    y = concat({real, imaginary, rest}, 4);
  }
  return cast(reshape(y, shape_of(input)), input.dtype());
}

constexpr Converter converters[] = {
    {"Attention", attention},
    {"MultiHeadAttention", multi_head_attention},
    {"RotaryEmbedding", rotary_embedding},
};

}  // namespace

Values self_attention(const Use& use, Value projected, const AttentionExtras& extras, DType dtype) {
  require_unused(use.flag("past_present_share_buffer"), "a past that shares its buffer with the present");
  require_unused(use.flag("do_rotary"), "attribute 'do_rotary'");
  require(equal(rank_of(projected), 3), "Attention needs an input of rank 3 and weights of rank 2");
  const Integers& widths = use.integers("qkv_hidden_sizes");
  if (!widths.empty() && widths.size() != 3) refuse("attribute 'qkv_hidden_sizes' must have 3 sizes");
  const Argument sizes = widths.empty() ? Argument(Value()) : widths;
  const Values parts = emit_many("split", {projected, sizes}, 3, {{"axis", 2}});
  const std::int64_t count = head_count(use);
  Heads heads{split_heads(parts[0], count), split_heads(parts[1], count), split_heads(parts[2], count)};

  Value present;
  if (extras.past || use.wants_output(1)) {
    present = rounded(cast(concat({expand_dims(heads.keys, 0), expand_dims(heads.values, 0)}), dtype));
  }
  if (extras.past) {
    present = concat({extras.past, present}, 3);
    heads = {heads.queries, take(present, 0), take(present, 1), size_of(extras.past, 3)};
  }
  return {cast(attend(use, heads, extras.mask, extras.score_bias).output, dtype), present};
}

std::span<const Converter> attention_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
