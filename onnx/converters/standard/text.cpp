// Operators on strings, and the counting of n-grams.
#include <algorithm>
#include <unordered_map>

#include "core/text.hpp"
#include "onnx/converters/constants.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

using std::int64_t;

constexpr int64_t longest_ngram = 64;

Results regex_full_match(const Use& use) {
  return emit("regex_match", {use.input(0)}, {{"pattern", std::string(use.text("pattern", ""))}});
}

Results string_split(const Use& use) {
  const Settings settings{{"delimiter", std::string(use.text("delimiter", ""))},
                          {"max_splits", use.integer("maxsplit", -1)}};
  return Values{emit("string_split", {use.input(0)}, settings),
                use.wants_output(1) ? emit("string_split_count", {use.input(0)}, settings) : Value()};
}

/// A vector or a single row. If no word is left, one empty string is.
Value without_stop_words(const Use& use, Value x) {
  const Value words = reshape(x, Integers{-1});
  const Value stops = strings_constant(use.code, use.texts("stopwords"));
  require(equal(emit("size", {x}), size_of(x, -1)),
          "StringNormalizer removes stop words from a vector or a single row only");
  const Value found = use.flag("is_case_sensitive")
                          ? emit("lookup", {words, stops})
                          : emit("lookup", {emit("string_lower", {words}), emit("string_lower", {stops})});
  const Value kept = take(words, take(emit("nonzero", {less(found, 0)}), 0));
  const Value padded = emit("pad", {kept, concat({Integers{0}, emit("relu", {1 - shape_of(kept)})})});
  return reshape(padded, concat({slice(shape_of(x), 0, 0, -1), Integers{-1}}));
}

Results string_normalizer(const Use& use) {
  const std::string_view action = use.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const std::string_view locale = use.text("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az")) {
    throw Error(ErrorCode::unsupported,
                cat({"the locale ", quote(locale), " has letter cases of its own, which are unsupported"}));
  }
  const Value x = use.texts("stopwords").empty() ? use.input(0) : without_stop_words(use, use.input(0));
  return action == "NONE" ? x : emit(action == "LOWER" ? "string_lower" : "string_upper", {x});
}

/// Replaces each token by its position among the distinct ones, which `pool` is left with.
template <typename Token>
Integers number_tokens(std::vector<Token>& pool) {
  std::unordered_map<Token, int64_t> numbers;
  Integers numbered;
  numbered.reserve(pool.size());
  for (std::size_t i = 0; i < pool.size(); ++i) {
    numbered.push_back(numbers.try_emplace(pool[i], std::ssize(numbers)).first->second);
    pool[numbered.back()] = pool[i];
  }
  pool.resize(numbers.size());
  return numbered;
}

/// The n-grams of the lengths that count, padded with -1 to one width.
struct Ngrams {
  Integers tokens, columns;
  int64_t width = 1;

  Ngrams(const Use& use, const Integers& pool) {
    const Integers &starts = use.integers("ngram_counts"), &indexes = use.integers("ngram_indexes");
    const int64_t shortest = use.integer("min_gram_length"), longest = use.integer("max_gram_length");
    if (shortest < 1 || longest < shortest)
      refuse(cat({"n-grams cannot have lengths from ", shortest, " to ", longest}));
    width = std::clamp<int64_t>(std::ssize(starts), 1, longest);
    if (width > longest_ngram) {
      throw Error(ErrorCode::limit, cat({"n-grams of ", width, " tokens are above the limit of ", longest_ngram}));
    }
    std::size_t count = 0;
    for (int64_t length = 1; length <= std::ssize(starts); ++length) {
      const int64_t start = starts[length - 1], end = length < std::ssize(starts) ? starts[length] : std::ssize(pool);
      if (start < 0 || start > end || end > std::ssize(pool) || (end - start) % length != 0) {
        refuse(cat({"attribute 'ngram_counts' does not divide the pool into whole ", length, "-grams"}));
      }
      for (int64_t at = start; at < end; at += length, ++count) {
        if (count >= indexes.size() || indexes[count] < 0)
          refuse(cat({"n-gram ", count, " has no valid entry in 'ngram_indexes'"}));
        if (length < shortest || length > longest) continue;
        tokens.insert(tokens.end(), pool.begin() + at, pool.begin() + at + length);
        tokens.insert(tokens.end(), static_cast<std::size_t>(width - length), -1);
        columns.push_back(indexes[count]);
      }
    }
  }
};

Results tf_idf_vectorizer(const Use& use) {
  Body& code = use.code;
  const Value x = use.input(0);
  const bool has_strings = x.dtype() == DType::string;
  std::vector<std::string_view> words = use.texts("pool_strings");
  Integers numbers = use.integers("pool_int64s");
  if (has_strings ? words.empty() : numbers.empty()) refuse(cat({"it has no pool for tokens of ", x.dtype()}));
  const Ngrams ngrams(use, has_strings ? number_tokens(words) : number_tokens(numbers));
  const Value tokens = has_strings ? emit("lookup", {x, strings_constant(code, words)})
                                   : emit("lookup", {cast(x, DType::int64), integers_constant(code, numbers)});
  const Integers& indexes = use.integers("ngram_indexes");
  const int64_t size = indexes.empty() ? 0 : std::min(std::ranges::max(indexes), to_end - 1) + 1;
  const Value table =
      code.add_constant(Tensor::copy_of(DType::int64, {ngrams.columns.size(), ngrams.width}, ngrams.tokens.data()));
  Value y =
      emit("ngram_counts", {emit("flatten", {tokens}, {{"axis", -1}}), table, integers_constant(code, ngrams.columns)},
           {{"size", size}, {"max_skip", use.integer("max_skip_count")}});
  use.attribute("mode");
  const std::string_view mode = use.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = emit("min", {y, 1});
  const std::span<const double> weights = use.reals("weights");
  if (mode != "TF" && !weights.empty()) {
    if (weights.size() != indexes.size())
      refuse(cat({"it has ", weights.size(), " weights for ", indexes.size(), " n-grams"}));
    const Value ones = emit("broadcast_to", {code.scalar(1, DType::float32), size});
    y = y * emit("scatter_elements", {ones, integers_constant(code, indexes), reals_constant(code, weights)});
  }
  return reshape(y, concat({slice(shape_of(x), 0, 0, -1), Integers{size}}));
}

constexpr Converter converters[] = {
    {"RegexFullMatch", regex_full_match},    {"StringConcat", same_operands, "string_concat"},
    {"StringNormalizer", string_normalizer}, {"StringSplit", string_split},
    {"TfIdfVectorizer", tf_idf_vectorizer},
};

}  // namespace

std::span<const Converter> text_converters() { return converters; }

}  // namespace shapevm::onnx
