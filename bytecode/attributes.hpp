// The named, constant settings of an instruction.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shapevm {

struct Attribute {
  enum class Kind : std::uint8_t { absent, boolean, integer, real, text, integers, reals };

  Attribute() = default;
  Attribute(bool value) : kind(Kind::boolean), integer(value ? 1 : 0) {}
  Attribute(int value) : kind(Kind::integer), integer(value) {}
  Attribute(std::int64_t value) : kind(Kind::integer), integer(value) {}
  Attribute(double value) : kind(Kind::real), real(value) {}
  Attribute(const char* value) : kind(Kind::text), text(value) {}
  Attribute(std::string value) : kind(Kind::text), text(std::move(value)) {}
  Attribute(std::vector<std::int64_t> value) : kind(Kind::integers), integers(std::move(value)) {}
  Attribute(std::vector<double> value) : kind(Kind::reals), reals(std::move(value)) {}

  bool present() const { return kind != Kind::absent; }
  bool flag() const { return integer != 0; }
  friend bool operator==(const Attribute&, const Attribute&) = default;

  Kind kind = Kind::absent;
  std::int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
};

struct Attributes {
  std::vector<std::pair<std::string, Attribute>> entries;

  /// An absent Attribute if there is none of that name.
  const Attribute& operator[](std::string_view name) const {
    static const Attribute absent;
    for (const auto& [key, value] : entries) {
      if (key == name) return value;
    }
    return absent;
  }
  friend bool operator==(const Attributes&, const Attributes&) = default;
};

}  // namespace shapevm
