#include "api/debug/breakpoints.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <functional>

#include "core/text.hpp"
#include "core/tiny.hpp"

namespace shapevm::api {
namespace {

using bytecode::Instruction;

Place first_instruction(const bytecode::Program& program, std::uint32_t function, std::size_t position) {
  const std::vector<Instruction>& code = program.functions[function].code;
  while (position < code.size() && code[position].op.empty()) ++position;
  return {function, static_cast<std::uint32_t>(position)};
}

std::vector<Place> places_where(const bytecode::Program& program, const std::function<bool(const Instruction&)>& test) {
  std::vector<Place> places;
  for (std::uint32_t function = 0; function < program.functions.size(); ++function) {
    const std::vector<Instruction>& code = program.functions[function].code;
    for (std::size_t position = 0; position < code.size(); ++position) {
      if (test(code[position])) places.push_back(first_instruction(program, function, position));
    }
  }
  return places;
}

/// Nothing unless `text` is a number.
std::vector<Place> at_position(const bytecode::Program& program, std::uint32_t function, std::string_view text) {
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos) return {};
  const bytecode::Function& source = program.functions[function];
  std::size_t position = SIZE_MAX;
  std::from_chars(text.data(), text.data() + text.size(), position);
  if (position > source.code.size()) {
    throw Error(ErrorCode::invalid_argument,
                cat({"function ", quote(source.name), " has positions 0 to ", source.code.size(), ", not ", text}));
  }
  return {first_instruction(program, function, position)};
}

/// Whether an element's bits, without the sign, are above (a NaN) or equal to those of infinity.
template <typename Bits>
bool scan(const Tensor& value, Bits infinity, bool for_nan) {
  const auto* data = static_cast<const char*>(value.data());
  for (std::size_t offset = 0, end = value.bytes(); offset < end; offset += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, data + offset, sizeof bits);
    bits &= static_cast<Bits>(-1) >> 1;
    if (for_nan ? bits > infinity : bits == infinity) return true;
  }
  return false;
}

bool holds_special(const Tensor& value, bool for_nan) {
  if (value.is_sequence()) {
    return std::ranges::any_of(value.items(), [&](const Tensor& item) { return holds_special(item, for_nan); });
  }
  switch (value.dtype()) {
    case DType::float16:
      return scan<std::uint16_t>(value, 0x7c00, for_nan);
    case DType::bfloat16:
      return scan<std::uint16_t>(value, 0x7f80, for_nan);
    case DType::float32:
      return scan<std::uint32_t>(value, 0x7f800000, for_nan);
    case DType::float64:
      return scan<std::uint64_t>(value, 0x7ff0000000000000, for_nan);
    default:
      break;
  }
  if (!is_tiny_float(value.dtype())) return false;
  return std::ranges::any_of(value.values<std::uint8_t>(), [&](std::uint8_t element) {
    const float number = from_tiny(value.dtype(), element);
    return for_nan ? std::isnan(number) : std::isinf(number);
  });
}

}  // namespace

std::vector<Place> find_places(const bytecode::Program& program, const bytecode::ShortNames& names,
                               std::uint32_t current, std::string_view where) {
  std::vector<Place> places = at_position(program, current, where);
  if (!places.empty()) return places;
  for (std::uint32_t function = 0; function < program.functions.size(); ++function) {
    const std::string& name = program.functions[function].name;
    if (where == name) return {first_instruction(program, function, 0)};
    if (!where.starts_with(name + ":")) continue;
    const std::string_view inner = where.substr(name.size() + 1);
    places = at_position(program, function, inner);
    if (!places.empty()) return places;
    const std::vector<Instruction>& code = program.functions[function].code;
    for (std::size_t position = 0; position < code.size(); ++position) {
      if (code[position].op.empty() && code[position].target == inner) {
        return {first_instruction(program, function, position)};
      }
    }
  }

  const auto is_phase = [](const Instruction& at) { return at.op == "shape_func" || at.op == "kernel"; };
  const std::string pattern(where);
  const bool is_glob = pattern.find_first_of("*?[") != std::string::npos;
  const auto matches = [&](const std::string& text) {
    return !text.empty() && fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
  };
  const auto matches_either = [&](const std::string& name) {
    return matches(name) || matches(std::string(names.shortened(name)));
  };
  const std::function<bool(const Instruction&)> tests[] = {
      [&](const Instruction& at) { return at.op.empty() && at.target == where; },
      [&](const Instruction& at) { return at.op == where || (is_phase(at) && at.target == where); },
      [&](const Instruction& at) { return at.name == where; },
      [&](const Instruction& at) { return std::ranges::count(at.outs, names.expanded(where)) > 0; },
      [&](const Instruction& at) {
        return is_glob && (matches(at.op.empty() ? at.target : at.op) || matches(at.name) ||
                           std::ranges::any_of(at.outs, matches_either));
      },
  };
  for (const auto& test : tests) {
    if (!where.empty() && !(places = places_where(program, test)).empty()) return places;
  }

  std::vector<std::string> known = {"nan", "inf"};
  for (const bytecode::Function& function : program.functions) {
    known.push_back(function.name);
    for (const Instruction& instruction : function.code) {
      known.push_back(instruction.op.empty() ? instruction.target : instruction.op);
      known.push_back(instruction.name);
      for (const std::string& out : instruction.outs) known.emplace_back(names.shortened(out));
    }
  }
  std::erase(known, "");
  throw Error(ErrorCode::invalid_argument, cat({"the program has no position, label, name, function or operator ",
                                                quote(where), suggestion(where, known)}));
}

std::vector<std::string> register_names(const bytecode::Program& program) {
  std::vector<std::string> names;
  for (const bytecode::Function& function : program.functions) {
    for (const bytecode::Input& input : function.inputs) names.push_back(input.name);
    for (const Instruction& instruction : function.code) {
      names.insert(names.end(), instruction.outs.begin(), instruction.outs.end());
    }
  }
  return names;
}

bool holds_nan(const Tensor& value) { return holds_special(value, true); }
bool holds_infinity(const Tensor& value) { return holds_special(value, false); }

bool are_identical(const Tensor& a, const Tensor& b) {
  if (!a || !b) return !a && !b;
  if (a.dtype() != b.dtype() || a.is_sequence() != b.is_sequence()) return false;
  if (a.is_sequence()) return std::ranges::equal(a.items(), b.items(), are_identical);
  if (!std::ranges::equal(a.shape(), b.shape())) return false;
  if (a.dtype() != DType::string) return a.bytes() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0;
  for (std::int64_t i = 0; i < a.size(); ++i) {
    if (a.string_at(i) != b.string_at(i)) return false;
  }
  return true;
}

}  // namespace shapevm::api
