// Small pieces for writing messages.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "shapevm/dtype.hpp"

namespace shapevm {

/// Anything that `cat` can print. A shape prints as "[2, 3]".
class Piece {
 public:
  Piece(const char* text) : view_(text) {}
  Piece(std::string_view text) : view_(text) {}
  Piece(const std::string& text) : view_(text) {}
  Piece(DType dtype) : view_(name_of(dtype)) {}
  template <std::integral T>
  Piece(T number) : owned_(std::to_string(number)) {}
  template <std::convertible_to<std::span<const std::int64_t>> T>
  Piece(const T& shape) : owned_(shape_text(shape)) {}

  std::string_view text() const { return owned_.empty() ? view_ : owned_; }

 private:
  static std::string shape_text(std::span<const std::int64_t> shape);

  std::string_view view_;
  std::string owned_;
};

/// `cat({"axis ", 2, " of ", shape})`
std::string cat(std::initializer_list<Piece> pieces);

std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

/// A user's text with control characters and invalid UTF-8 escaped, so that it is safe on a terminal.
std::string printable(std::string_view text);

/// `printable(name)` in single quotes.
std::string quote(std::string_view name);

/// " (did you mean 'x'?)" for the candidate nearest to `name`, or nothing if none is near.
std::string suggestion(std::string_view name, std::span<const std::string> candidates);

}  // namespace shapevm
