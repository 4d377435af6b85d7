// Operators with regular expressions. PCRE2's automaton finds the longest match, and never backtracks.
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>

#include <map>
#include <memory>

#include "core/limits.hpp"
#include "core/strings.hpp"
#include "core/text.hpp"
#include "core/utf8.hpp"
#include "ops/definition/family.hpp"
#include "ops/types/pieces.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

std::string reason_for(int code) {
  PCRE2_UCHAR text[256] = {};
  pcre2_get_error_message(code, text, std::size(text));
  return reinterpret_cast<const char*>(text);
}

/// For one thread. Every text must be valid UTF-8.
class Pattern {
 public:
  explicit Pattern(std::string_view source) {
    // A callout at every step is how a long match learns that the run has ended.
    constexpr std::uint32_t options = PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C | PCRE2_AUTO_CALLOUT;
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(), options, &error, &offset, nullptr));
    const auto refuse = [&](std::string_view reason) {
      throw Error(ErrorCode::invalid_program, cat({"the pattern ", quote(source), " is not valid: ", reason}));
    };
    if (!code_) refuse(cat({reason_for(error), " at byte ", offset}));
    std::uint32_t references = 0;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_BACKREFMAX, &references);
    if (references != 0) refuse("it has a back reference");
    if (!match_ || !context_) throw std::bad_alloc();
    pcre2_set_callout(context_.get(), step, this);
    pcre2_set_depth_limit(context_.get(), limits::nesting);
    pcre2_set_match_limit(context_.get(), UINT32_MAX);
    workspace_.resize(1000 + 24 * source.size());
  }

  bool matches_whole(std::string_view text) {
    const std::optional<std::string_view> match = search(text, 0, PCRE2_ANCHORED);
    return match && match->size() == text.size();
  }

  /// The longest of the leftmost matches from `start` on.
  std::optional<std::string_view> search(std::string_view text, std::size_t start, std::uint32_t options) {
    constexpr std::size_t largest_workspace = 1 << 22;
    const auto run = [&] {
      return pcre2_dfa_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), start,
                             options | PCRE2_NO_UTF_CHECK, match_.get(), context_.get(), workspace_.data(),
                             workspace_.size());
    };
    int status = run();
    for (; status == PCRE2_ERROR_DFA_WSSIZE && workspace_.size() < largest_workspace; status = run()) {
      workspace_.resize(4 * workspace_.size());
    }
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) throw Error(ErrorCode::limit, cat({"matching the pattern failed: ", reason_for(status)}));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match_.get());
    return text.substr(bounds[0], bounds[1] - bounds[0]);
  }

 private:
  static int step(pcre2_callout_block*, void* self) {
    return static_cast<Pattern*>(self)->pace_.spend(300) ? 0 : PCRE2_ERROR_CALLOUT;
  }

  Owned<pcre2_code> code_{nullptr, pcre2_code_free};
  Owned<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  std::vector<int> workspace_;
  Pace pace_;
};

/// Compiled once per thread, as long as the thread meets few patterns.
std::shared_ptr<Pattern> compiled(std::string_view source) {
  constexpr std::size_t most_kept = 64;
  thread_local std::map<std::string, std::shared_ptr<Pattern>, std::less<>> kept;
  if (const auto found = kept.find(source); found != kept.end()) return found->second;
  if (kept.size() == most_kept) kept.clear();
  return kept.emplace(source, std::make_shared<Pattern>(source)).first->second;
}

Tensor regex_match(std::span<Tensor> args, const Attributes& attrs) {
  const std::shared_ptr<Pattern> pattern = compiled(attrs["pattern"].text);
  Tensor result = Tensor::zeros(DType::boolean, args[0].shape());
  Pace pace;
  for (int64_t i = 0, size = result.size(); i < size; ++i) {
    const std::string_view text = valid_text_at(args[0], i);
    spend_on_text(pace, text.size());
    store_at(result.mutable_data(), i, pattern->matches_whole(text));
  }
  return result;
}

/// Gives `put` the matches that are not empty, or with `gives_gaps` the texts around them.
void scan(Pattern& pattern, std::string_view text, bool gives_gaps, const PutPiece& put) {
  std::size_t start = 0;
  while (const std::optional<std::string_view> match = pattern.search(text, start, PCRE2_NOTEMPTY)) {
    const auto first = static_cast<std::size_t>(match->data() - text.data());
    put(gives_gaps ? text.substr(start, first - start) : *match);
    start = first + match->size();
  }
  if (gives_gaps) put(text.substr(start));
}

Tensor tokenize(std::span<Tensor> args, const Attributes& attrs) {
  constexpr int64_t most_separators = 1000;
  const Tensor& separators = args[1];
  const int64_t count = separators ? separators.size() : 0;
  if (count > most_separators) {
    throw Error(ErrorCode::limit, cat({count, " separators are above the limit of ", most_separators}));
  }
  std::vector<std::shared_ptr<Pattern>> patterns;
  patterns.reserve(static_cast<std::size_t>(count));
  for (int64_t i = 0; i < count; ++i) patterns.push_back(compiled(separators.string_at(i)));
  const std::shared_ptr<Pattern> token = attrs["pattern"].present() ? compiled(attrs["pattern"].text) : nullptr;
  const int64_t least = attrs["min_length"].integer;
  const bool marks = attrs["mark"].flag();

  return split_each(args[0], attrs["padding"].text, [&](int64_t position, const PutPiece& put) {
    const PutPiece put_if_long = [&](std::string_view piece) {
      if (static_cast<int64_t>(utf8::length(piece)) >= least) put(piece);
    };
    const auto divide = [&](const auto& self, std::string_view text, std::size_t level) -> void {
      if (level == patterns.size()) return token ? scan(*token, text, false, put_if_long) : put_if_long(text);
      scan(*patterns[level], text, true, [&](std::string_view part) { self(self, part, level + 1); });
    };
    if (marks) put("\x02");
    divide(divide, valid_text_at(args[0], position), 0);
    if (marks) put("\x03");
  });
}

/// A pattern is checked when its program is loaded.
decltype(Operator::result_type) checks_pattern(DType dtype) {
  return [dtype](Operator::OperandTypes, const Attributes& attrs, std::size_t) {
    if (attrs["pattern"].present()) compiled(attrs["pattern"].text);
    return RegisterType{dtype};
  };
}

}  // namespace

void add_pattern_operators(std::vector<Operator>& table) {
  using Kind = Attribute::Kind;
  constexpr DTypes strings = only(DType::string);
  table.push_back({.name = "regex_match",
                   .operands = {{"x", strings}},
                   .attributes = {{"pattern", Kind::text, {}, true}},
                   .result_type = checks_pattern(DType::boolean),
                   .direct = regex_match});
  table.push_back({.name = "tokenize",
                   .operands = {{"x", strings}, {"separators", strings, OperandSpec::optional}},
                   .attributes = {{"pattern", Kind::text},
                                  integer_attribute("min_length", 1),
                                  flag_attribute("mark"),
                                  {"padding", Kind::text, ""}},
                   .result_type = checks_pattern(DType::string),
                   .direct = tokenize});
}

}  // namespace shapevm::ops
