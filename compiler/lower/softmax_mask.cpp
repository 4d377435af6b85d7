#include "compiler/lower/softmax_mask.hpp"

#include <bit>

namespace shapevm::compiler {
namespace {

/// A term of a formula, or none. Each question about none has none for its answer.
class Cursor {
 public:
  Cursor(const Formula& formula, int index) : formula_(&formula), index_(index) {}

  explicit operator bool() const { return index_ >= 0; }
  bool is_same(const Cursor& other) const { return index_ >= 0 && index_ == other.index_; }
  bool is(Primitive primitive) const { return index_ >= 0 && term().primitive == primitive; }
  /// Argument `i`, if this term applies `primitive`.
  Cursor arg(Primitive primitive, int i = 0) const { return {*formula_, is(primitive) ? term().args[i] : -1}; }
  /// The number of the operand that it loads as `dtype`, or -1.
  int operand(DType dtype) const {
    return is(Primitive::load) && term().dtype == dtype ? static_cast<int>(term().bits) : -1;
  }
  std::optional<float> constant() const {
    if (!is(Primitive::constant) || term().dtype != DType::float32) return std::nullopt;
    return std::bit_cast<float>(static_cast<std::uint32_t>(term().bits));
  }

 private:
  const Term& term() const { return formula_->terms[index_]; }

  const Formula* formula_;
  int index_;
};

/// What `weights` is the softmax of. Its NaNs may have been replaced by 0.
std::optional<Cursor> softmax_input(Cursor weights) {
  using enum Primitive;
  if (weights.arg(select).arg(is_nan).is_same(weights.arg(select, 2)) && weights.arg(select, 1).constant() == 0) {
    weights = weights.arg(select, 2);
  }
  const Cursor inverse = weights.arg(mul, 1);
  const Cursor powers = weights.arg(inverse ? mul : div);
  const Cursor total = inverse.arg(div).constant() == 1 ? inverse.arg(div, 1) : weights.arg(div, 1);
  const Cursor centred = powers.arg(exp);
  if (!total.arg(row_sum).is_same(powers) || !centred.arg(sub, 1).arg(row_max).is_same(centred.arg(sub))) {
    return std::nullopt;
  }
  return centred.arg(sub);
}

/// The constant by which `score` is a multiple of the product.
std::optional<double> scale_of(const Cursor& score) {
  using enum Primitive;
  const auto is_product = [](const Cursor& term) { return term.operand(DType::float32) == 0; };
  if (is_product(score)) return 1;
  for (int side = 0; side < 2; ++side) {
    if (is_product(score.arg(mul, side))) return score.arg(mul, 1 - side).constant();
  }
  const std::optional<float> divisor = score.arg(div, 1).constant();
  if (divisor && is_product(score.arg(div))) return 1.0 / *divisor;
  return std::nullopt;
}

}  // namespace

std::optional<ops::ScoreMask> find_softmax_mask(const Formula& scores) {
  using enum Primitive;
  const std::optional<Cursor> masked = softmax_input({scores, static_cast<int>(scores.terms.size()) - 1});
  for (int side = 0; side < 2 && masked; ++side) {
    const int added = masked->arg(add, 1 - side).operand(DType::float32);
    if (const auto scale = scale_of(masked->arg(add, side)); scale && added > 0) {
      return ops::ScoreMask{.operand = added - 1, .scale = *scale};
    }
    const int chooser = masked->arg(select).operand(DType::boolean);
    const std::optional<float> fill = masked->arg(select, 2 - side).constant();
    if (const auto scale = scale_of(masked->arg(select, 1 + side)); scale && fill && chooser > 0) {
      return ops::ScoreMask{
          .operand = chooser - 1, .is_added = false, .hides_on = side == 1, .fill = *fill, .scale = *scale};
    }
  }
  return std::nullopt;
}

}  // namespace shapevm::compiler
