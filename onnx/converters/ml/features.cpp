// Scaling, encoding and joining features, and the operators on maps.
#include <cmath>

#include "core/text.hpp"
#include "onnx/converters/ml/scores.hpp"

namespace shapevm::onnx::ml {
namespace {

using std::int64_t;

Value as_real(Value x) { return x.dtype() == DType::float64 ? x : cast(x, DType::float32); }

Results scaler(const Use& use) {
  Value x = as_real(use.input(0));
  if (!use.reals("offset").empty()) x = x - reals_constant(use.code, use.reals("offset"), x.dtype());
  if (!use.reals("scale").empty()) x = x * reals_constant(use.code, use.reals("scale"), x.dtype());
  return cast(x, DType::float32);
}

Results normalizer(const Use& use) {
  const std::string_view norm = use.choice("norm", {"MAX", "L1", "L2"});
  const Value x = cast(use.input(0), DType::float32);
  const Value terms = norm == "MAX" ? x : norm == "L1" ? emit("abs", {x}) : x * x;
  Value divisor = emit(norm == "MAX" ? "reduce_max" : "reduce_sum", {terms, -1}, {{"keepdims", true}});
  if (norm == "L2") divisor = emit("sqrt", {divisor});
  return x / where(equal(divisor, 0), 1, divisor);
}

Results binarizer(const Use& use) {
  return cast(less(use.real("threshold", 0), as_real(use.input(0))), use.input(0).dtype());
}

Results imputer(const Use& use) {
  const Value x = use.input(0);
  if (!is_float(x.dtype())) {
    const Value missing = equal(cast(x, DType::int64), use.integer("replaced_value_int64", 0));
    return where(missing, cast(list_constant(use, {"imputed_value_int64s"}), x.dtype()), x);
  }
  const double replaced = use.real("replaced_value_float", 0);
  const Value missing = std::isnan(replaced) ? emit("is_nan", {x}) : equal(x, replaced);
  return where(missing, cast(list_constant(use, {"imputed_value_floats"}), x.dtype()), x);
}

Results array_feature_extractor(const Use& use) {
  const Value y = take(use.input(0), reshape(use.input(1), Integers{-1}), -1);
  return emit("broadcast_to", {y, emit("broadcast_shapes", {shape_of(y), Integers{1, 1}})});  // A vector becomes a row.
}

Results feature_vectorizer(const Use& use) {
  const Integers& widths = use.integers("inputdimensions");
  if (widths.size() != use.inputs.size())
    refuse(cat({"it has ", widths.size(), " dimensions for ", use.inputs.size(), " inputs"}));
  std::vector<Argument> parts;
  for (std::size_t i = 0; i < widths.size(); ++i) {
    const Value x = as_rows(use.input(i));
    parts.emplace_back(emit("pad", {x, concat({Integers{0, 0, 0}, widths[i] - extent_of(x, 1)})}));
  }
  return emit(use.code, "concat", parts, {{"axis", 1}}, 1);
}

/// For each element of `x`, the value of its key, or else the one element of `fallback`.
Value translate(Value x, Value keys, Value values, Value fallback) {
  if (x.dtype() != keys.dtype() && x.dtype() != DType::string && keys.dtype() != DType::string) {
    const DType common = is_float(x.dtype()) || is_float(keys.dtype()) ? DType::float64 : DType::int64;
    x = cast(x, common);
    keys = cast(keys, common);
  }
  require(equal(size_of(keys, 0), size_of(values, 0)), "the keys and the values differ in number");
  // A missing key gives -1, which is the position of the fallback.
  return take(concat({values, fallback}), emit("lookup", {x, keys}));
}

Value default_for(const Use& use, DType dtype) {
  if (use.find("default_tensor") != nullptr) return slice(list_constant(use, {"default_tensor"}), 0, 0, 1);
  if (dtype == DType::string) return strings_constant(use.code, std::vector{use.text("default_string", "_Unused")});
  if (is_float(dtype)) return cast(reals_constant(use.code, std::vector{use.real("default_float", -0.0)}), dtype);
  return cast(integers_constant(use.code, Integers{use.integer("default_int64", -1)}), dtype);
}

/// From strings to numbers or back, as the input's dtype says.
Value translate_either_way(const Use& use, Value strings, Value numbers) {
  const Value x = use.input(0);
  if (x.dtype() == DType::string) return translate(x, strings, numbers, default_for(use, DType::int64));
  return translate(x, numbers, strings, default_for(use, DType::string));
}

Results category_mapper(const Use& use) {
  const Value strings = list_constant(use, {"cats_strings"});
  return translate_either_way(use, strings, list_constant(use, {"cats_int64s"}));
}

Results class_encoder(const Use& use) {
  const Value classes = list_constant(use, {"classes_strings"});
  return translate_either_way(use, classes, positions(classes, 0));
}

Results label_encoder(const Use& use) {
  const Value keys = list_constant(use, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"});
  const Value values = list_constant(use, {"values_tensor", "values_strings", "values_int64s", "values_floats"});
  return translate(use.input(0), keys, values, default_for(use, values.dtype()));
}

Results one_hot_encoder(const Use& use) {
  const Value x = use.input(0);
  const Value categories = list_constant(use, {x.dtype() == DType::string ? "cats_strings" : "cats_int64s"});
  const Value found = emit("lookup", {cast(x, categories.dtype()), categories});
  if (!use.flag("zeros", true)) require(less(-1, found), "OneHotEncoder met an unknown category");
  return cast(equal(expand_dims(found, -1), positions(categories, 0)), DType::float32);
}

Value zero_of(Body& code, DType dtype) { return code.add_constant(Tensor::zeros(dtype, {1})); }

Results dict_vectorizer(const Use& use) {
  const Value keys = emit_as_held("map_keys", {use.input(0)}), values = emit_as_held("map_values", {use.input(0)});
  const Value vocabulary =
      list_constant(use, {keys.dtype() == DType::string ? "string_vocabulary" : "int64_vocabulary"});
  return expand_dims(translate(vocabulary, keys, values, zero_of(use.code, values.dtype())), 0);
}

Results cast_map(const Use& use) {
  const std::string_view target = use.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"});
  const Value keys = emit_as_held("map_keys", {use.input(0)});
  Value values = emit_as_held("map_values", {use.input(0)});
  if (target != "TO_STRING") {
    values = cast(values, target == "TO_FLOAT" ? DType::float32 : DType::int64);
  } else if (values.dtype() != DType::string) {
    values = emit("to_string", {values});
  }
  if (use.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE") {
    return expand_dims(take(values, emit_many("top_k", {keys, size_of(keys, 0)}, 2, {{"largest", false}})[1]), 0);
  }
  const Value zero = target == "TO_STRING" ? strings_constant(use.code, std::vector<std::string_view>{"0"})
                                           : zero_of(use.code, values.dtype());
  const Value wanted = emit("range", {use.code.scalar(0, DType::int64), use.integer("max_map", 1)});
  return expand_dims(translate(wanted, keys, values, zero), 0);
}

Results zip_map(const Use& use) {
  const Labels labels(use);
  return emit("map_construct", {labels.names, as_rows(use.input(0))}, {{"per_row", true}});
}

constexpr Converter converters[] = {
    {"ArrayFeatureExtractor", array_feature_extractor},
    {"Binarizer", binarizer},
    {"CastMap", cast_map},
    {"CategoryMapper", category_mapper},
    {"DictVectorizer", dict_vectorizer},
    {"FeatureVectorizer", feature_vectorizer},
    {"Imputer", imputer},
    {"LabelEncoder", class_encoder},
    {"LabelEncoder", label_encoder, {}, 2},
    {"Normalizer", normalizer},
    {"OneHotEncoder", one_hot_encoder},
    {"Scaler", scaler},
    {"ZipMap", zip_map},
};

}  // namespace

std::span<const Converter> feature_converters() { return converters; }

}  // namespace shapevm::onnx::ml
