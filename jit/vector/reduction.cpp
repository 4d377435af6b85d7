#include "jit/vector/reduction.hpp"

namespace shapevm::jit {

using Kind = Operation::Kind;

VectorReduction::VectorReduction(const Term& term)
    : reduction_(term.primitive),
      combine_(pairwise_of(term.primitive)),
      dtype_(term.dtype),
      computed_(is_float(dtype_) && !is_wide(dtype_) ? DType::float32 : dtype_),
      drops_nan_(is_float(dtype_) && (combine_ == Primitive::min || combine_ == Primitive::max)) {}

Vec VectorReduction::identity(VectorBlock& block) const {
  return lower_constant(block, computed_, identity_bits(reduction_, computed_)).low;
}

Vec VectorReduction::combine_numbers(VectorBlock& block, Vec a, Vec b) const {
  if (!drops_nan_) return lower_arithmetic(block, combine_, computed_, a, b);
  if (is_wide(computed_)) return block.apply(combine_ == Primitive::min ? Inst::kIdVminpd : Inst::kIdVmaxpd, a, b);
  return block.apply(combine_ == Primitive::min ? Inst::kIdVminps : Inst::kIdVmaxps, a, b);
}

Vec VectorReduction::either_is_nan(VectorBlock& block, Vec a, Vec b) const {
  return block.compare_floats(Predicate::unordered, a, b, lane_bytes());
}

Vec VectorReduction::combine(VectorBlock& block, Vec a, Vec b) const {
  const Vec result = combine_numbers(block, a, b);
  return drops_nan_ ? block.bit_or(result, either_is_nan(block, a, b)) : result;
}

void VectorReduction::start(VectorBlock& block, int row) const { block.move(Kind::assign, identity(block), row); }

void VectorReduction::prepare(VectorBlock& block, Lanes value, Lanes masks, std::vector<Vec>& parts) const {
  value = lower_cast(block, dtype_, computed_, value);
  const auto append = [&](Vec part, Vec mask) {
    if (mask) part = combine_ == Primitive::add ? block.bit_and(part, mask) : block.select(mask, part, identity(block));
    parts.push_back(part);
  };
  append(value.low, masks.low);
  if (is_wide(computed_)) append(value.high, masks.high);
}

void VectorReduction::accumulate(VectorBlock& block, std::vector<Vec> parts, int row) const {
  Vec found_nan;
  for (std::size_t i = 0; drops_nan_ && i < parts.size(); i += 2) {
    const Vec pair = either_is_nan(block, parts[i], parts[i + 1 < parts.size() ? i + 1 : i]);
    found_nan = found_nan ? block.bit_or(found_nan, pair) : pair;
  }
  // A tree, so that a trip adds little to the accumulator's chain.
  for (std::size_t i = 0; i + 1 < parts.size(); i += 2) parts.push_back(combine_numbers(block, parts[i], parts[i + 1]));
  const Vec total = combine_numbers(block, parts.back(), block.accumulator(row));
  block.move(Kind::assign, drops_nan_ ? block.bit_or(total, found_nan) : total, row);
}

Lanes VectorReduction::finish(VectorBlock& block, int rows) const {
  Vec result = block.accumulator(0);
  if (rows > 1) {
    // A 4 x 4 transpose in each 128 bits, which combines as it goes.
    Vec pairs[2];
    for (int i = 0; i < 2; ++i) {
      const Vec a = block.accumulator(2 * i);
      const Vec b = block.accumulator(2 * i + 1);
      const Vec low = block.apply(Inst::kIdVunpcklps, a, b);
      pairs[i] = combine(block, low, block.apply(Inst::kIdVunpckhps, a, b));
    }
    const Vec low = block.apply(Inst::kIdVshufps, pairs[0], pairs[1], 0x44);
    result = combine(block, low, block.apply(Inst::kIdVshufps, pairs[0], pairs[1], 0xee));
  }
  for (int bytes = block.is_avx512 ? 32 : 16; bytes >= rows * lane_bytes(); bytes /= 2) {
    result = combine(block, result, block.swap_groups(result, bytes));
  }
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
  start(block, 0);
}

void VectorReduction::collect(VectorBlock& block, const int totals[2]) const {
  block.move(Kind::assign, lower_cast(block, DType::float64, computed_, with_totals(block, totals)).low, 0);
  for (int half = 0; half < 2; ++half) block.move(Kind::save, block.bits32(0), totals[half]);
}

}  // namespace shapevm::jit
