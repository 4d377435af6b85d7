#include "shapevm/dtype.hpp"

#include <iterator>

namespace shapevm {
namespace {

struct KindWords {
  std::string_view name;
  std::string_view prefix;
};

/// By the kind's number.
constexpr KindWords kind_words[] = {
    {"tensor", ""},
    {"sequence", "sequence of "},
    {"optional_tensor", "optional "},
    {"optional_sequence", "optional sequence of "},
    {"integer_map", "map from int64 to "},
    {"string_map", "map from string to "},
    {"integer_maps", "list of maps from int64 to "},
    {"string_maps", "list of maps from string to "},
};

}  // namespace

std::string_view name_of(DType dtype) noexcept { return traits_of(dtype).name; }

std::optional<DType> dtype_named(std::string_view name) noexcept {
  for (int i = 0; i < dtype_count; ++i) {
    if (dtype_traits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string_view name_of(ValueKind kind) noexcept { return kind_words[static_cast<std::size_t>(kind)].name; }
std::string_view type_prefix(ValueKind kind) noexcept { return kind_words[static_cast<std::size_t>(kind)].prefix; }

std::optional<ValueKind> kind_named(std::string_view name) noexcept {
  for (std::size_t i = 0; i < std::size(kind_words); ++i) {
    if (kind_words[i].name == name) return static_cast<ValueKind>(i);
  }
  return std::nullopt;
}

}  // namespace shapevm
