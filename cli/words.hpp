// Taking typed text apart, and refusing it.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::cli {

template <typename... Values>
[[noreturn]] void refuse(fmt::format_string<Values...> format, Values&&... values) {
  throw Error(ErrorCode::invalid_argument, fmt::vformat(format, fmt::make_format_args(values...)));
}

std::string_view trim(std::string_view text);

/// The first `wanted` that is outside double quotes and brackets, or npos.
std::size_t find_outside(std::string_view text, char wanted);

/// The trimmed parts between such separators. Blank text has none.
std::vector<std::string_view> split(std::string_view text, char separator);

/// The parts between spaces, none of them empty.
std::vector<std::string_view> words_of(std::string_view text);

/// Without its double quotes and their backslash escapes, if it has them.
std::string unquoted(std::string_view text);

std::optional<std::int64_t> parse_integer(std::string_view text);

/// Such as "1 step" or "2 steps".
std::string counted(std::uint64_t count, std::string_view noun);

}  // namespace shapevm::cli
