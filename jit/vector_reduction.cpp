#include "jit/vector_reduction.hpp"

#include <limits>

namespace shapevm::jit {

using Kind = Operation::Kind;

namespace {

Primitive combining_primitive(Primitive reduction) {
  if (reduction == Primitive::row_sum) return Primitive::add;
  if (reduction == Primitive::row_product) return Primitive::mul;
  return reduction == Primitive::row_min ? Primitive::min : Primitive::max;
}

}  // namespace

VectorReduction::VectorReduction(const Term& term)
    : combine_(combining_primitive(term.primitive)),
      dtype_(term.dtype),
      computed_(is_float(dtype_) && !is_wide(dtype_) ? DType::float32 : dtype_),
      tracks_nan_(is_float(dtype_) && (combine_ == Primitive::min || combine_ == Primitive::max)) {}

Vec VectorReduction::identity(VectorBlock& block) const {
  if (is_float(computed_)) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    float value = combine_ == Primitive::mul ? 1 : 0;
    if (tracks_nan_) value = combine_ == Primitive::min ? infinity : -infinity;
    return is_wide(computed_) ? block.float64(value) : block.float32(value);
  }
  std::uint64_t bits = combine_ == Primitive::mul ? 1 : 0;
  if (combine_ == Primitive::min) bits = highest_integer(computed_);
  if (combine_ == Primitive::max) bits = lowest_integer(computed_);
  return lower_constant(block, computed_, bits).low;
}

Vec VectorReduction::combine(VectorBlock& block, Vec a, Vec b) const {
  if (!tracks_nan_) return lower_arithmetic(block, combine_, computed_, a, b);
  if (is_wide(computed_)) return block.apply(combine_ == Primitive::min ? Inst::kIdVminpd : Inst::kIdVmaxpd, a, b);
  return block.apply(combine_ == Primitive::min ? Inst::kIdVminps : Inst::kIdVmaxps, a, b);
}

void VectorReduction::start(VectorBlock& block) const {
  block.move(Kind::assign, identity(block), 0);
  if (tracks_nan_) block.move(Kind::assign, block.bits32(0), 1);
}

void VectorReduction::prepare(VectorBlock& block, Lanes value, Lanes masks, std::vector<Vec>& parts) const {
  value = lower_cast(block, dtype_, computed_, value);
  const auto append = [&](Vec part, Vec mask) {
    if (mask) part = combine_ == Primitive::add ? block.bit_and(part, mask) : block.select(mask, part, identity(block));
    parts.push_back(part);
  };
  append(value.low, masks.low);
  if (is_wide(computed_)) append(value.high, masks.high);
}

void VectorReduction::accumulate(VectorBlock& block, std::vector<Vec> parts) const {
  if (tracks_nan_) {
    Vec found;
    for (std::size_t i = 0; i < parts.size(); i += 2) {
      const Vec other = parts[i + 1 < parts.size() ? i + 1 : i];
      const Vec pair = block.compare_floats(Predicate::unordered, parts[i], other, lane_bytes());
      found = found ? block.bit_or(found, pair) : pair;
    }
    block.move(Kind::assign, block.bit_or(found, block.accumulator(1)), 1);
  }
  // A tree, so that each trip adds only one operation to the accumulator's chain.
  for (std::size_t i = 0; i + 1 < parts.size(); i += 2) parts.push_back(combine(block, parts[i], parts[i + 1]));
  block.move(Kind::assign, combine(block, parts.back(), block.accumulator(0)), 0);
}

Lanes VectorReduction::finish(VectorBlock& block) const {
  Vec result = block.accumulator(0);
  Vec found_nan = tracks_nan_ ? block.accumulator(1) : Vec{};
  for (int bytes = block.is_avx512 ? 32 : 16; bytes >= lane_bytes(); bytes /= 2) {
    result = combine(block, result, block.swap_groups(result, bytes));
    if (tracks_nan_) found_nan = block.bit_or(found_nan, block.swap_groups(found_nan, bytes));
  }
  if (tracks_nan_) result = block.bit_or(result, found_nan);
  if (is_wide(computed_)) return {result, result};
  return lower_cast(block, computed_, dtype_, {wrap(block, computed_, result)});
}

Lanes VectorReduction::with_totals(VectorBlock& block, const int totals[2]) const {
  const Lanes sums = lower_cast(block, computed_, DType::float64, {block.accumulator(0)});
  const Vec low = block.apply(Inst::kIdVaddpd, sums.low, block.saved(totals[0]));
  return {low, sums.high ? block.apply(Inst::kIdVaddpd, sums.high, block.saved(totals[1])) : Vec{}};
}

void VectorReduction::flush(VectorBlock& block, const int totals[2]) const {
  const Lanes sums = with_totals(block, totals);
  block.move(Kind::save, sums.low, totals[0]);
  if (sums.high) block.move(Kind::save, sums.high, totals[1]);
  start(block);
}

void VectorReduction::collect(VectorBlock& block, const int totals[2]) const {
  block.move(Kind::assign, lower_cast(block, DType::float64, computed_, with_totals(block, totals)).low, 0);
  for (int half = 0; half < 2; ++half) block.move(Kind::save, block.bits32(0), totals[half]);
}

}  // namespace shapevm::jit
