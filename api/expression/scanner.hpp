// Reads the tokens of an expression on demand, since what a name may hold depends on the program.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "api/expression/syntax.hpp"
#include "shapevm/error.hpp"

namespace shapevm::expression {

/// Each method that reads something skips the blanks before it, and reads nothing if it is not there.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  /// Of the next token.
  std::size_t position();
  bool at_end() { return position() == text_.size(); }
  /// What was read since `start`, cut short if it is long.
  std::string since(std::size_t start) const;

  bool sees(std::string_view token);
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// Whether `letter` follows with no blank before it.
  bool touches(char letter) const { return end_ < text_.size() && text_[end_] == letter; }

  /// Letters, digits and underscores.
  std::string_view word();
  /// The `word` of `word=`.
  std::string_view keyword();
  std::optional<std::string> quoted();
  std::optional<bytecode::Number> number();
  /// The longest name that stands here. One that looks like a number counts only before `[` or a member.
  std::string_view known_name(const KnownNames& known);
  /// A word and what follows it in an exporter's name, such as "layer.0/Add".
  std::string_view unknown_name();

  [[noreturn]] void fail(std::string_view problem, ErrorCode code = ErrorCode::invalid_argument);
  [[noreturn]] void unexpected(std::string_view wanted);

 private:
  std::string_view rest() { return text_.substr(position()); }
  std::string_view take(std::size_t length);

  std::string_view text_;
  std::size_t end_ = 0;  ///< Of the last token.
};

}  // namespace shapevm::expression
