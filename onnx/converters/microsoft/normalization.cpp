// Layer normalizations that take in the residual sum or the embedding lookups before them.
#include "onnx/converter.hpp"

namespace shapevm::onnx::microsoft {
namespace {

enum class Centering : bool { none, mean };

Value row_mean(Value x) { return emit("reduce_mean", {x, -1}, {{"keepdims", true}}); }

struct Normalized {
  Value values, mean, inverse_deviation;

  /// Along the last axis. `shift` may be omitted.
  Normalized(const Use& use, Centering centering, Value x, Value scale, Value shift) {
    if (centering == Centering::mean) {
      mean = row_mean(x);
      x = x - mean;
    }
    inverse_deviation = 1 / emit("sqrt", {row_mean(x * x) + use.real("epsilon", 1e-12F)});
    values = x * inverse_deviation * widen(scale);
    if (shift) values = values + widen(shift);
  }
};

template <Centering centering>
Results skip_normalization(const Use& use) {
  const bool has_shift = centering == Centering::mean;
  const DType dtype = use.input(0).dtype();
  Value sum = widen(use.input(0));
  // The bias comes first, so that the product before it can add it.
  if (const Value bias = use.optional_input(has_shift ? 4 : 3)) sum = sum + widen(bias);
  sum = sum + widen(use.input(1));
  const Normalized y(use, centering, sum, use.input(2), has_shift ? use.optional_input(3) : Value());
  Values results{cast(y.values, dtype), {}, {}, {}};
  if (use.wants_output(1)) {
    const Value mean = y.mean ? y.mean : emit("broadcast_like", {use.code.scalar(0, dtype), y.inverse_deviation});
    results[1] = cast(mean, DType::float32);
  }
  if (use.wants_output(2)) results[2] = cast(y.inverse_deviation, DType::float32);
  if (use.wants_output(3)) results[3] = cast(sum, dtype);
  return results;
}

/// The inputs that both embedding operators have, by position.
enum EmbeddingInput : std::size_t { word_ids, segment_ids, words, places, segments, scale, shift, mask };

/// `decode(use, input, x)` gives the real numbers of `x`, which is that input or rows of it.
Values embed(const Use& use, Value place_ids, Value (*decode)(const Use&, EmbeddingInput, Value)) {
  const Value ids = use.input(word_ids);
  require(equal(rank_of(ids), 2), "the ids of an embedding must have rank 2");
  const auto look_up = [&](EmbeddingInput table, Value rows) {
    return decode(use, table, take(use.input(table), rows));
  };
  Value sum = look_up(words, ids);
  sum = sum + look_up(places, place_ids ? place_ids : positions(ids, 1));
  if (use.optional_input(segment_ids)) sum = sum + look_up(segments, use.input(segment_ids));
  const Value gain = decode(use, scale, use.input(scale)), offset = decode(use, shift, use.input(shift));
  Values results{Normalized(use, Centering::mean, sum, gain, offset).values, {}, sum};
  if (use.wants_output(1)) {
    const Value given = use.optional_input(mask);
    results[1] = given ? emit("reduce_sum", {cast(equal(given, 1), DType::int32), 1})
                       : emit("broadcast_to", {use.code.scalar(0, DType::int32), extent_of(ids, 0)});
  }
  return results;
}

Results embedding(const Use& use) {
  Values results = embed(use, use.optional_input(8), [](const Use&, EmbeddingInput, Value x) { return widen(x); });
  for (const std::size_t output : {0, 2}) {
    if (use.wants_output(output)) results[output] = cast(results[output], use.input(words).dtype());
  }
  return results;
}

/// The five scales follow the mask, in the order of what they scale, and then come the five zero points.
Results quantized_embedding(const Use& use) {
  return embed(use, {}, [](const Use& node, EmbeddingInput input, Value x) {
    const std::size_t scale_input = mask + 1 + (input - words);
    const Value centered = cast(x, DType::float32) - cast(node.input(scale_input + 5), DType::float32);
    return centered * node.input(scale_input);
  });
}

constexpr Converter converters[] = {
    {"EmbedLayerNormalization", embedding},
    {"QEmbedLayerNormalization", quantized_embedding},
    {"SkipLayerNormalization", skip_normalization<Centering::mean>},
    {"SkipSimplifiedLayerNormalization", skip_normalization<Centering::none>},
};

}  // namespace

std::span<const Converter> normalization_converters() { return converters; }

}  // namespace shapevm::onnx::microsoft
