#include "shape/text.hpp"

#include <algorithm>
#include <charconv>
#include <string>
#include <vector>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Every byte of a character outside ASCII counts as a letter, so names may be in any script.
bool is_letter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || static_cast<unsigned char>(c) >= 0x80;
}

using Binary = Dim (*)(Dim, Dim);

struct Named {
  std::string_view name;
  Binary apply;
};

constexpr Named comparisons[] = {{"==", equal},
                                 {"!=", not_equal},
                                 {"<", less},
                                 {"<=", less_equal},
                                 {">", [](Dim a, Dim b) { return less(b, a); }},
                                 {">=", [](Dim a, Dim b) { return less_equal(b, a); }}};
constexpr Named disjunctions[] = {{"or", either}};
constexpr Named conjunctions[] = {{"and", both}};
constexpr Named additions[] = {{"+", operator+ }, {"-", operator- } };
constexpr Named multiplications[] = {{"*", operator* }, {"//", floor_div}, {"/", trunc_div}, {"%", floor_mod}};
constexpr Named folds[] = {{"min", min}, {"max", max}, {"broadcast", broadcast}};
constexpr Named pairs[] = {{"ceil_div", ceil_div}, {"broadcastable", broadcastable}};

Binary find(std::span<const Named> table, std::string_view name) {
  const auto found = std::find_if(table.begin(), table.end(), [&](const Named& entry) { return entry.name == name; });
  return found == table.end() ? nullptr : found->apply;
}

class Parser {
 public:
  Parser(std::string_view text, const NameLookup& lookup, const BroadcastCheck& check)
      : text_(text), lookup_(lookup), check_(check) {
    advance();
  }

  Dim parse() {
    const Dim result = expression();
    if (token_ == "=") fail("expected '==', not '='");
    if (!token_.empty()) unexpected("an operator");
    return result;
  }

 private:
  [[noreturn]] void fail(const std::string& problem, ErrorCode code = ErrorCode::invalid_program) const {
    const auto starts_character = [](char c) { return (static_cast<unsigned char>(c) & 0xc0) != 0x80; };
    const auto column = 1 + std::count_if(text_.begin(), text_.begin() + start_, starts_character);
    const std::string shown = text_.size() <= 200 ? quote(text_) : "the expression";
    throw Error(code, cat({problem, " at column ", column, " of ", shown}));
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    fail(cat({"expected ", wanted, ", not ", token_.empty() ? "the end" : quote(token_), ","}));
  }

  void advance() {
    start_ = std::min(text_.find_first_not_of(" \t\r\n", start_ + token_.size()), text_.size());
    const std::string_view rest = text_.substr(start_);
    std::size_t length = 0;
    while (length < rest.size() && (is_letter(rest[length]) || is_digit(rest[length]) || rest[length] == '.')) ++length;
    if (length == 0) length = rest.starts_with("//") || find(comparisons, rest.substr(0, 2)) != nullptr ? 2 : 1;
    token_ = rest.substr(0, length);
    if (!token_.empty() && ++tokens_ > limits::expression_size) {
      fail(cat({"more than the limit of ", limits::expression_size, " tokens"}), ErrorCode::limit);
    }
  }

  bool accept(std::string_view token) {
    if (token_ != token) return false;
    advance();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) unexpected(quote(token));
  }

  Dim nested(Dim (Parser::*rule)()) {
    if (++depth_ > limits::nesting) {
      fail(cat({"more than the limit of ", limits::nesting, " levels of nesting"}), ErrorCode::limit);
    }
    const Dim result = (this->*rule)();
    --depth_;
    return result;
  }

  Dim chain(std::span<const Named> operators, Dim (Parser::*operand)()) {
    Dim result = (this->*operand)();
    while (const Binary apply = find(operators, token_)) {
      advance();
      result = apply(result, (this->*operand)());
    }
    return result;
  }

  Dim expression() { return chain(disjunctions, &Parser::conjunction); }
  Dim conjunction() { return chain(conjunctions, &Parser::negation); }
  Dim negation() { return accept("not") ? negate(nested(&Parser::negation)) : comparison(); }
  Dim sum() { return chain(additions, &Parser::term); }
  Dim term() { return chain(multiplications, &Parser::factor); }

  // As in Python, "1 <= n <= 8" means "1 <= n and n <= 8".
  Dim comparison() {
    Dim left = sum();
    if (find(comparisons, token_) == nullptr) return left;
    Dim result = 1;
    while (const Binary apply = find(comparisons, token_)) {
      advance();
      const Dim right = sum();
      result = both(result, apply(left, right));
      left = right;
    }
    return result;
  }

  Dim factor() {
    if (accept("-")) return token_ == "9223372036854775808" ? number("-") : -nested(&Parser::factor);
    if (accept("(")) {
      const Dim result = nested(&Parser::expression);
      expect(")");
      return result;
    }
    if (!token_.empty() && is_digit(token_[0])) return number("");
    if (token_.empty() || !is_letter(token_[0]) || token_ == "and" || token_ == "or" || token_ == "not") {
      unexpected("a number, a name or '('");
    }
    const std::string_view name = token_;
    const std::size_t name_start = start_;
    advance();
    return accept("(") ? call(name, name_start) : lookup_(name);
  }

  Dim number(std::string_view sign) {
    const std::string digits = cat({sign, token_});
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size()) unexpected("an int64");
    advance();
    return value;
  }

  void check_broadcast(Dim a, Dim b, std::size_t name_start) {
    if (check_) return check_(a, b);
    if (broadcastable(a, b) != 0) return;
    start_ = name_start;
    fail(cat({"cannot broadcast ", to_string(a), " against ", to_string(b)}));
  }

  Dim call(std::string_view name, std::size_t name_start) {
    Dims args{nested(&Parser::expression)};
    while (accept(",")) args.push_back(nested(&Parser::expression));
    expect(")");
    const Binary fold = find(folds, name);
    const Binary pair = find(pairs, name);
    if (name == "select" && args.size() == 3) return select(args[0], args[1], args[2]);
    if (pair != nullptr && args.size() == 2) return pair(args[0], args[1]);
    if (fold != nullptr && args.size() >= 2) {
      for (std::size_t i = 1; i < args.size(); ++i) {
        if (name == "broadcast") check_broadcast(args[0], args[i], name_start);
        args[0] = fold(args[0], args[i]);
      }
      return args[0];
    }
    start_ = name_start;
    if (name != "select" && fold == nullptr && pair == nullptr) {
      const std::string known[] = {"min", "max", "select", "broadcast", "broadcastable", "ceil_div"};
      fail(cat({"unknown function ", quote(name), suggestion(name, known)}));
    }
    const char* wanted = fold != nullptr ? "2 or more" : pair != nullptr ? "2" : "3";
    fail(cat({quote(name), " takes ", wanted, " arguments, not ", args.size(), ","}));
  }

  std::string_view text_;
  const NameLookup& lookup_;
  const BroadcastCheck& check_;
  std::string_view token_;  ///< Empty at the end.
  std::size_t start_ = 0;
  std::size_t tokens_ = 0;
  int depth_ = 0;
};

}  // namespace

Dim parse_dim(std::string_view text, const NameLookup& lookup, const BroadcastCheck& check) {
  return Parser(text, lookup, check).parse();
}

std::vector<std::string> names_in_dim(std::string_view text) {
  std::vector<std::string> names;
  const auto note = [&](std::string_view name) {
    if (std::ranges::count(names, name) == 0) names.emplace_back(name);
    return Dim(1);
  };
  parse_dim(text, note, [](Dim, Dim) {});
  return names;
}

}  // namespace shapevm
