#include "jit/vector/block.hpp"

namespace shapevm::jit {

Vec VectorBlock::append(const Operation& operation) {
  const int id = static_cast<int>(operations.size());
  operations.push_back(operation);
  (operation.is_computed() ? schedule : named_).push_back(id);
  return {id};
}

Vec VectorBlock::named(Kind kind, std::uint64_t bits) {
  for (const int id : named_) {
    if (operations[id].kind == kind && operations[id].bits == bits) return {id};
  }
  return append({.kind = kind, .bits = bits});
}

void VectorBlock::interleave(int copies) {
  const std::vector<int> runs = schedule;
  const std::size_t length = runs.size() / copies;
  for (std::size_t i = 0; i < runs.size(); ++i) schedule[i] = runs[i % copies * length + i / copies];
}

Vec VectorBlock::apply(Inst::Id instruction, Vec a, Vec b, int immediate) {
  return append({Kind::plain, instruction, {a, b}, immediate});
}

Vec VectorBlock::compare(Inst::Id instruction, int lane_bytes, Vec a, Vec b, int immediate) {
  Operation operation{Kind::compare, instruction, {a, b}, immediate};
  operation.access.size = lane_bytes;
  return append(operation);
}

Vec VectorBlock::compare_floats(Predicate predicate, Vec a, Vec b, int lane_bytes) {
  return compare(lane_bytes == 4 ? Inst::kIdVcmpps : Inst::kIdVcmppd, lane_bytes, a, b, static_cast<int>(predicate));
}

Vec VectorBlock::multiply_add(Vec a, Vec b, Vec c, int lane_bytes) {
  return append({.kind = Kind::multiply_add, .args = {a, b, c}, .access = {.size = lane_bytes}});
}

Vec VectorBlock::select(Vec condition, Vec a, Vec b) {
  const auto is_zero = [&](Vec x) { return operations[x.id].kind == Kind::constant && operations[x.id].bits == 0; };
  if (is_zero(b)) return bit_and(a, condition);
  if (is_zero(a)) return unless(condition, b);
  return append({Kind::select, Inst::kIdNone, {condition, a, b}});
}

Vec VectorBlock::round(Rounding rounding, Vec a, int lane_bytes) {
  const Inst::Id single = is_avx512 ? Inst::kIdVrndscaleps : Inst::kIdVroundps;
  const Inst::Id twice = is_avx512 ? Inst::kIdVrndscalepd : Inst::kIdVroundpd;
  return apply(lane_bytes == 4 ? single : twice, a, static_cast<int>(rounding));
}

Vec VectorBlock::widen(Inst::Id instruction, Vec a, int half) {
  if (half == 1) a = shrink(is_avx512 ? Inst::kIdVextractf64x4 : Inst::kIdVextractf128, a, 1);
  return append({.instruction = instruction, .args = {a}, .source_shift = 1});
}

Vec VectorBlock::shrink(Inst::Id instruction, Vec a, int immediate) {
  return append({.instruction = instruction, .args = {a}, .immediate = immediate, .result_shift = 1});
}

Vec VectorBlock::join(Vec low, Vec high) {
  const Inst::Id insert = is_avx512 ? Inst::kIdVinsertf64x4 : Inst::kIdVinsertf128;
  return append({.instruction = insert, .args = {low, high}, .immediate = 1, .source_shift = 1});
}

Vec VectorBlock::truncate(Vec low, Vec high) {
  if (is_avx512) return join(shrink(Inst::kIdVpmovqd, low), shrink(Inst::kIdVpmovqd, high));
  return apply(Inst::kIdVpermpd, apply(Inst::kIdVshufps, low, high, 0x88), 0xd8);
}

Vec VectorBlock::pack(Vec a, int size) {
  if (is_avx512) {
    if (size == 2) return shrink(Inst::kIdVpmovdw, a);
    return append({.instruction = Inst::kIdVpmovdb, .args = {a}, .result_shift = 2});
  }
  const Vec words = apply(Inst::kIdVpackusdw, a, shrink(Inst::kIdVextracti128, a, 1));
  return size == 2 ? words : apply(Inst::kIdVpackuswb, words, words);
}

Vec VectorBlock::swap_groups(Vec a, int bytes) {
  if (bytes == 32) return apply(Inst::kIdVshuff64x2, a, a, 0x4e);
  if (bytes == 16) return apply(Inst::kIdVpermpd, a, 0x4e);
  return apply(Inst::kIdVshufps, a, a, bytes == 8 ? 0x4e : 0xb1);
}

}  // namespace shapevm::jit
