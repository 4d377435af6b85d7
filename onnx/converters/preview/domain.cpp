// The domain in which ONNX tries operators out. It has only FlexAttention.
#include "onnx/domain.hpp"

namespace shapevm::onnx {
namespace {

/// `x` after the node's subgraph of that name, if it has one.
Value modified(const Use& use, std::string_view name, Value x) {
  if (use.find(name) == nullptr) return x;
  const Values results = use.run(use.graph(name), {x});
  if (results.size() != 1) refuse("a modifier must have exactly one output");
  return results[0];
}

Results flex_attention(const Use& use) {
  const Value queries = use.input(0);
  require(equal(rank_of(queries), 4), "FlexAttention needs inputs of rank 4");
  const DType usual = queries.dtype() == DType::float64 ? DType::float64 : DType::float32;
  const DType precision = use.dtype("softmax_precision", usual);
  const Value batch = extent_of(queries, 0), heads = extent_of(queries, 1), key_heads = extent_of(use.input(1), 1);
  // The query heads that share a key head get an axis of their own, so that keys and values are never copied.
  const auto product = [&](Value rows, Value shared, bool transposes) {
    const Value grouped = reshape(rows, concat({batch, key_heads, heads / key_heads, slice(shape_of(rows), 0, 2, 4)}));
    const Value y =
        emit("matmul", {grouped, expand_dims(cast(shared, rows.dtype()), 2)}, {{"transpose_b", transposes}});
    return reshape(y, concat({batch, heads, slice(shape_of(y), 0, 3, 5)}));
  };
  const Argument scale = use.find("scale") != nullptr ? Argument(use.real("scale", 1))
                                                      : 1 / emit("sqrt", {cast(size_of(queries, 3), usual)});
  const Value scores = cast(product(cast(queries, usual), use.input(1), true) * scale, precision);
  const Value weights = modified(use, "prob_mod", emit("softmax", {modified(use, "score_mod", scores)}));
  return cast(product(weights, use.input(2), false), queries.dtype());
}

constexpr Converter converters[] = {{"FlexAttention", flex_attention}};

constexpr Signature signatures[] = {
    {"FlexAttention", 1, 3, "prob_mod:g scale:f score_mod:g softmax_precision:i"},
};

}  // namespace

Domain preview_domain() { return {"ai.onnx.preview", 1, 1, signatures, {converters}}; }

}  // namespace shapevm::onnx
