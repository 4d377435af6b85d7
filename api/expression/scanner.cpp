#include "api/expression/scanner.hpp"

#include <algorithm>
#include <charconv>

#include "core/text.hpp"

namespace shapevm::expression {
namespace {

constexpr std::size_t longest_shown = 60;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool continues_character(char c) { return (static_cast<unsigned char>(c) & 0xc0) == 0x80; }

// Every byte of a character outside ASCII counts as a letter, so names may be in any script.
bool is_word_part(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_' ||
         static_cast<unsigned char>(c) >= 0x80;
}

std::size_t word_length(std::string_view text) { return std::ranges::find_if_not(text, is_word_part) - text.begin(); }

/// Of the digits, point and exponent that `text` starts with.
std::size_t number_length(std::string_view text) {
  const bool starts = !text.empty() && (is_digit(text[0]) || (text.size() > 1 && text[0] == '.' && is_digit(text[1])));
  double ignored = 0;
  return starts ? std::from_chars(text.data(), text.data() + text.size(), ignored).ptr - text.data() : 0;
}

}  // namespace

std::size_t Scanner::position() { return std::min(text_.find_first_not_of(" \t\r\n", end_), text_.size()); }

std::string Scanner::since(std::size_t start) const {
  std::size_t length = end_ - std::min(start, end_);
  if (length <= longest_shown) return std::string(text_.substr(start, length));
  for (length = longest_shown; length > 0 && continues_character(text_[start + length]);) --length;
  return cat({text_.substr(start, length), "..."});
}

std::string_view Scanner::take(std::size_t length) {
  const std::string_view token = rest().substr(0, length);
  if (length > 0) end_ = position() + length;
  return token;
}

bool Scanner::sees(std::string_view token) {
  const std::string_view next = rest();
  const bool is_cut = is_word_part(token.back()) && next.size() > token.size() && is_word_part(next[token.size()]);
  return next.starts_with(token) && !is_cut;
}

bool Scanner::accept(std::string_view token) { return sees(token) && !take(token.size()).empty(); }

void Scanner::expect(std::string_view token) {
  if (!accept(token)) unexpected(quote(token));
}

std::string_view Scanner::word() { return take(word_length(rest())); }

std::string_view Scanner::keyword() {
  const std::size_t start = end_;
  const std::string_view name = word();
  if (!name.empty() && !sees("==") && accept("=")) return name;
  end_ = start;
  return {};
}

std::optional<std::string> Scanner::quoted() {
  const std::string_view next = rest();
  if (!next.starts_with('"') && !next.starts_with('\'')) return std::nullopt;
  std::string plain;
  for (std::size_t i = 1; i < next.size(); ++i) {
    if (next[i] == next[0]) {
      take(i + 1);
      return plain;
    }
    if (next[i] == '\\' && i + 1 < next.size()) ++i;
    plain += next[i];
  }
  fail("the quotes are not closed");
}

std::optional<bytecode::Number> Scanner::number() {
  using Kind = bytecode::Number::Kind;
  const std::size_t length = number_length(rest());
  if (length == 0) return std::nullopt;
  const std::string_view digits = rest().substr(0, length);
  if (word_length(rest().substr(length)) > 0) unexpected("a number or a known name");
  bytecode::Number number{Kind::real};
  std::errc problem{};
  if (std::ranges::all_of(digits, is_digit)) {
    std::uint64_t whole = 0;
    problem = std::from_chars(digits.data(), digits.data() + length, whole).ec;
    number = {whole > INT64_MAX ? Kind::large_unsigned : Kind::integer, static_cast<std::int64_t>(whole)};
  } else {
    problem = std::from_chars(digits.data(), digits.data() + length, number.real).ec;
  }
  if (problem != std::errc()) fail("the number is out of range");
  take(length);
  return number;
}

std::string_view Scanner::known_name(const KnownNames& known) {
  const std::string_view next = rest();
  // The greatest name up to the text is either a prefix of it, or shares with it all of any name that is.
  for (std::string_view bound = next; !bound.empty();) {
    const auto after = known.upper_bound(bound);
    if (after == known.begin()) break;
    const std::string& name = *std::prev(after);
    const std::size_t shared = std::ranges::mismatch(name, bound).in1 - name.begin();
    bound = bound.substr(0, shared);
    if (shared < name.size() || name.empty()) continue;
    const std::string_view following = next.substr(shared);
    const bool is_cut = is_word_part(name.back()) && word_length(following) > 0;
    const bool has_suffix = following.starts_with('[') || following.starts_with(".s");
    const bool is_number = number_length(next) >= shared && !has_suffix;
    // Punctuation alone could be told from an operator or a bracket only in quotes.
    if (!is_cut && !is_number && name[0] != '[' && std::ranges::any_of(name, is_word_part)) return take(shared);
    bound.remove_suffix(1);
  }
  return {};
}

std::string_view Scanner::unknown_name() {
  const std::string_view next = rest();
  std::size_t length = word_length(next);
  const std::string_view following = next.substr(length);
  const bool is_numbered = following.size() > 1 && following[0] == '.' && is_digit(following[1]);
  if (following.starts_with('/') || (length > 0 && (following.starts_with("::") || is_numbered))) {
    const auto is_part = [](char c) { return is_word_part(c) || c == '/' || c == '.' || c == ':'; };
    length = std::ranges::find_if_not(next, is_part) - next.begin();
  }
  return take(length);
}

void Scanner::fail(std::string_view problem, ErrorCode code) {
  const auto column = 1 + std::ranges::count_if(text_.substr(0, position()), std::not_fn(continues_character));
  throw Error(code,
              cat({problem, " at column ", column, " of ", text_.size() <= 200 ? quote(text_) : "the expression"}));
}

void Scanner::unexpected(std::string_view wanted) {
  const std::string_view token = rest().substr(0, std::clamp<std::size_t>(word_length(rest()), 1, longest_shown));
  fail(cat({"expected ", wanted, ", not ", token.empty() ? "the end" : quote(token), ","}));
}

}  // namespace shapevm::expression
