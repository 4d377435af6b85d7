// Single characters of UTF-8.
#pragma once

#include <bit>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace shapevm::utf8 {

/// Removes the first character of a text that is not empty. If that is not valid, one byte goes and nothing is given.
inline std::optional<char32_t> take(std::string_view& text) {
  constexpr char32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text[0]);
  const std::string_view whole = text;
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > whole.size()) return std::nullopt;
  char32_t character = lead & (0x7fU >> length);
  for (const char next : whole.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return std::nullopt;
    character = character << 6 | static_cast<char32_t>(next & 0x3f);
  }
  if (character < least[length] || character > 0x10ffff || (character >> 11) == 0x1b) return std::nullopt;
  text = whole.substr(length);
  return character;
}

inline bool is_valid(std::string_view text) {
  while (!text.empty()) {
    if (!take(text)) return false;
  }
  return true;
}

/// The number of characters in a valid text.
inline std::size_t length(std::string_view text) {
  std::size_t count = 0;
  for (const char byte : text) count += (byte & 0xc0) != 0x80 ? 1 : 0;
  return count;
}

inline void append(std::string& text, char32_t character) {
  int more = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>((more == 0 ? 0 : 0xff80U >> more) | character >> (6 * more));
  while (more-- > 0) text += static_cast<char>(0x80U | ((character >> (6 * more)) & 0x3fU));
}

}  // namespace shapevm::utf8
