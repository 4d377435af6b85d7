#include "jit/formula.hpp"

#include <bit>
#include <charconv>
#include <limits>

#include "core/half.hpp"
#include "core/text.hpp"
#include "jit/integer_range.hpp"

namespace shapevm {
namespace {

constexpr unsigned bit(Trait trait) { return static_cast<unsigned>(trait); }

constexpr unsigned arithmetic = bit(Trait::arithmetic);
constexpr unsigned cheap = bit(Trait::cheap);
constexpr unsigned modular = bit(Trait::modular);
constexpr unsigned simple = arithmetic | cheap;
constexpr unsigned ring = simple | modular;
constexpr unsigned test = simple | bit(Trait::gives_bool);
constexpr unsigned row = arithmetic | bit(Trait::reduces_rows);

struct Description {
  Primitive primitive;
  std::string_view name;
  int instructions;
  unsigned traits;
};

constexpr Description descriptions[] = {
    {Primitive::load, "load", 1, cheap},
    {Primitive::constant, "constant", 0, cheap},
    {Primitive::cast, "cast", 1, cheap},
    {Primitive::select, "select", 1, cheap | modular},
    {Primitive::add, "add", 1, ring},
    {Primitive::sub, "sub", 1, ring},
    {Primitive::mul, "mul", 1, ring},
    {Primitive::div, "div", 6, arithmetic},
    {Primitive::mod, "mod", 16, arithmetic},
    {Primitive::remainder, "remainder", 16, arithmetic},
    {Primitive::pow, "pow", 90, arithmetic},
    {Primitive::min, "min", 1, simple},
    {Primitive::max, "max", 1, simple},
    {Primitive::bit_and, "and", 1, simple},
    {Primitive::bit_or, "or", 1, simple},
    {Primitive::bit_xor, "xor", 1, simple},
    {Primitive::bit_not, "not", 1, simple},
    {Primitive::shift_left, "shift_left", 1, simple},
    {Primitive::shift_right, "shift_right", 1, simple},
    {Primitive::equal, "equal", 1, test},
    {Primitive::less, "less", 1, test},
    {Primitive::less_equal, "less_equal", 1, test},
    {Primitive::is_nan, "is_nan", 1, test},
    {Primitive::neg, "neg", 1, ring},
    {Primitive::abs, "abs", 1, simple},
    {Primitive::sign, "sign", 4, arithmetic},
    {Primitive::floor, "floor", 1, arithmetic},
    {Primitive::ceil, "ceil", 1, arithmetic},
    {Primitive::round, "round", 1, arithmetic},
    {Primitive::sqrt, "sqrt", 8, arithmetic},
    {Primitive::exp, "exp", 18, arithmetic},
    {Primitive::log, "log", 28, arithmetic},
    {Primitive::log1p, "log1p", 40, arithmetic},
    {Primitive::tanh, "tanh", 22, arithmetic},
    {Primitive::sigmoid, "sigmoid", 28, arithmetic},
    {Primitive::erf, "erf", 26, arithmetic},
    {Primitive::sin, "sin", 20, arithmetic},
    {Primitive::cos, "cos", 26, arithmetic},
    {Primitive::tan, "tan", 32, arithmetic},
    {Primitive::asin, "asin", 24, arithmetic},
    {Primitive::acos, "acos", 26, arithmetic},
    {Primitive::atan, "atan", 24, arithmetic},
    {Primitive::sinh, "sinh", 34, arithmetic},
    {Primitive::cosh, "cosh", 26, arithmetic},
    {Primitive::asinh, "asinh", 60, arithmetic},
    {Primitive::acosh, "acosh", 56, arithmetic},
    {Primitive::atanh, "atanh", 50, arithmetic},
    {Primitive::row_sum, "row_sum", 1, row},
    {Primitive::row_product, "row_product", 1, row},
    {Primitive::row_min, "row_min", 1, row},
    {Primitive::row_max, "row_max", 1, row},
};

constexpr bool describes_each_in_order() {
  int next = 0;
  for (const Description& entry : descriptions) {
    if (static_cast<int>(entry.primitive) != next++) return false;
  }
  return next == primitive_count;
}
static_assert(describes_each_in_order());

const Description& description_of(Primitive primitive) { return descriptions[static_cast<std::size_t>(primitive)]; }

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
  int instructions = 1;
  for (const Term& term : formula.terms) instructions += instructions_of(term.primitive);
  return instructions / 8.0;
}

bool has_trait(Primitive primitive, Trait trait) { return (description_of(primitive).traits & bit(trait)) != 0; }
int instructions_of(Primitive primitive) { return description_of(primitive).instructions; }
std::string_view name_of(Primitive primitive) { return description_of(primitive).name; }

Primitive pairwise_of(Primitive reduction) {
  if (reduction == Primitive::row_sum) return Primitive::add;
  if (reduction == Primitive::row_product) return Primitive::mul;
  return reduction == Primitive::row_min ? Primitive::min : Primitive::max;
}

std::uint64_t identity_bits(Primitive reduction, DType dtype) {
  if (reduction == Primitive::row_sum) return 0;
  if (!is_float(dtype)) {
    if (reduction == Primitive::row_product) return 1;
    return reduction == Primitive::row_min ? jit::highest_integer(dtype) : jit::lowest_integer(dtype);
  }
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const float value = reduction == Primitive::row_product ? 1 : reduction == Primitive::row_min ? infinity : -infinity;
  return dtype == DType::float64 ? std::bit_cast<std::uint64_t>(double{value}) : std::bit_cast<std::uint32_t>(value);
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
