#include "jit/formula.hpp"

#include <bit>
#include <charconv>
#include <iterator>

#include "core/half.hpp"
#include "core/text.hpp"

namespace shapevm {
namespace {

template <typename Float>
std::string shortest_text(Float value) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof text, value).ptr};
}

std::string constant_text(const Term& term) {
  const int unused = 64 - 8 * static_cast<int>(size_of(term.dtype));
  const std::uint64_t high = term.bits << unused;
  switch (term.dtype) {
    case DType::boolean:
      return high != 0 ? "true" : "false";
    case DType::float16:
      return shortest_text(from_float16(static_cast<std::uint16_t>(term.bits)));
    case DType::bfloat16:
      return shortest_text(from_bfloat16(static_cast<std::uint16_t>(term.bits)));
    case DType::float32:
      return shortest_text(std::bit_cast<float>(static_cast<std::uint32_t>(term.bits)));
    case DType::float64:
      return shortest_text(std::bit_cast<double>(term.bits));
    default:
      return is_unsigned(term.dtype) ? std::to_string(high >> unused)
                                     : std::to_string(static_cast<std::int64_t>(high) >> unused);
  }
}

const char* infix_of(Primitive primitive) {
  switch (primitive) {
    case Primitive::add:
      return " + ";
    case Primitive::sub:
      return " - ";
    case Primitive::mul:
      return " * ";
    case Primitive::div:
      return " / ";
    case Primitive::equal:
      return " == ";
    case Primitive::less:
      return " < ";
    case Primitive::less_equal:
      return " <= ";
    default:
      return nullptr;
  }
}

}  // namespace

bool reduces_rows(const Formula& formula) {
  for (const Term& term : formula.terms) {
    if (is_row_reduction(term.primitive)) return true;
  }
  return false;
}

double cycles_per_element(const Formula& formula) {
  double cycles = 0.125;
  for (const Term& term : formula.terms) {
    if (term.primitive == Primitive::constant) continue;
    const bool transcendental =
        term.primitive == Primitive::pow || (term.primitive >= Primitive::exp && !is_row_reduction(term.primitive));
    cycles += transcendental ? 2 : term.primitive == Primitive::div || term.primitive == Primitive::sqrt ? 0.75 : 0.125;
  }
  return cycles;
}

std::string_view name_of(Primitive primitive) {
  static constexpr std::string_view names[] = {
      "load",        "constant", "cast",    "select",      "add",     "sub",    "mul",  "div",     "mod",
      "remainder",   "pow",      "min",     "max",         "and",     "or",     "xor",  "not",     "shift_left",
      "shift_right", "equal",    "less",    "less_equal",  "is_nan",  "neg",    "abs",  "sign",    "floor",
      "ceil",        "round",    "sqrt",    "exp",         "log",     "log1p",  "tanh", "sigmoid", "erf",
      "sin",         "cos",      "tan",     "asin",        "acos",    "atan",   "sinh", "cosh",    "asinh",
      "acosh",       "atanh",    "row_sum", "row_product", "row_min", "row_max"};
  static_assert(std::size(names) == static_cast<std::size_t>(Primitive::row_max) + 1);
  return names[static_cast<std::size_t>(primitive)];
}

std::string to_string(const Formula& formula) {
  const std::vector<Term>& terms = formula.terms;
  if (terms.empty()) return {};
  std::vector<int> uses(terms.size());
  for (const Term& term : terms) {
    for (const int arg : term.args) {
      if (arg >= 0) ++uses[arg];
    }
  }

  // A term with several uses gets a name, or the text could double with every term.
  std::string definitions;
  int named = 0;
  std::vector<std::string> texts(terms.size());
  const auto operand = [&](int arg) {
    return infix_of(terms[arg].primitive) != nullptr && uses[arg] == 1 ? cat({"(", texts[arg], ")"}) : texts[arg];
  };
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const Term& term = terms[i];
    if (term.primitive == Primitive::load || term.primitive == Primitive::constant) {
      texts[i] = term.primitive == Primitive::load ? cat({"$", term.bits}) : constant_text(term);
      continue;
    }
    if (const char* infix = infix_of(term.primitive)) {
      texts[i] = cat({operand(term.args[0]), infix, operand(term.args[1])});
    } else {
      std::vector<std::string> args;
      for (const int arg : term.args) {
        if (arg >= 0) args.push_back(texts[arg]);
      }
      texts[i] = cat(
          {term.primitive == Primitive::cast ? name_of(term.dtype) : name_of(term.primitive), "(", join(args), ")"});
    }
    if (uses[i] > 1) {
      definitions += cat({"t", named, " = ", texts[i], "; "});
      texts[i] = cat({"t", named++});
    }
  }
  return definitions + texts.back();
}

}  // namespace shapevm
