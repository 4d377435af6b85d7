#include "jit/loop/row_code.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace shapevm::jit {

namespace x86 = asmjit::x86;
using Kind = Operation::Kind;
using loop_registers::column;
using loop_registers::tail_length;
using loop_registers::whole_columns;

namespace {

constexpr int max_unroll = 4;
/// Spilling this many values costs less than the latency that a smaller unroll would leave.
constexpr int tolerated_spills = 5;
/// Longer loops would not stay in the cache of decoded instructions.
constexpr std::size_t max_unrolled_operations = 320;
constexpr int columns_per_flush = 1024;
constexpr int columns_per_poll = 1 << 18;
static_assert(longest_grouped_row < columns_per_flush);

}  // namespace

bool can_group_rows(const LoopPattern& pattern) {
  const TermSet varying = pattern.varying();
  for (int i = 0; i <= pattern.result(); ++i) {
    const Term& term = pattern.formula.terms[i];
    if (!contains(varying, i) && is_wide(term.dtype) && term.primitive != Primitive::constant) return false;
  }
  return pattern.rank > 1 && reduces_rows(pattern.formula);
}

RowCode::RowCode(Emitter& assembler, VectorEmitter& emitter, const LoopPattern& pattern, const RowPasses& plan,
                 Poll poll)
    : a_(assembler),
      e_(emitter),
      pattern_(pattern),
      terms_(pattern.formula.terms),
      plan_(plan),
      varying_(pattern.varying()),
      poll_(std::move(poll)) {
  bool has_wide_term = false;
  bool needs_totals = false;
  for (const Term& term : terms_) {
    has_wide_term |= is_wide(term.dtype);
    needs_totals |= is_row_reduction(term.primitive) && VectorReduction(term).needs_totals();
  }
  e_.prepare_tail(reduces_rows(pattern.formula), has_wide_term);
  if (reduces_rows(pattern.formula)) {
    pause_column_ = x86::qword_ptr(x86::rsp, e_.allocate(8));
    a_.mov(x86::eax, columns_per_poll);
    a_.cmp(x86::rax, whole_columns);
    a_.cmova(x86::rax, whole_columns);
    a_.mov(*pause_column_, x86::rax);
  }
  if (!needs_totals) return;
  VectorBlock block(a_.isa);
  for (int& total : totals_) block.move(Kind::save, block.bits32(0), total = e_.allocate(e_.vector_bytes()));
  e_.emit(block, 0);
}

void RowCode::emit(int rows) {
  rows_ = rows;
  known_ = 0;
  prefetched_ = 0;
  emit_row_terms(-1);
  for (const RowPass& pass : plan_.passes) {
    const std::string_view work = pass.reduction < 0 ? "store" : name_of(terms_[pass.reduction].primitive);
    a_.comment(cat({"; ", work, rows > 1 ? ", for a group of rows" : ""}).c_str());
    reduction_.reset();
    if (pass.reduction >= 0) reduction_.emplace(terms_[pass.reduction]);
    emit_pass(pass);
    if (pass.reduction >= 0) emit_row_terms(pass.reduction);
  }
}

void RowCode::emit_row_terms(int reduction) {
  VectorBlock block(a_.isa);
  Lanes values[Formula::max_terms];
  TermSet fresh = 0;
  for (int i = 0; i <= pattern_.result(); ++i) {
    const Term& term = terms_[i];
    if (contains(varying_ | known_, i) || (is_row_reduction(term.primitive) && i != reduction)) continue;
    const auto is_missing = [&](int arg) { return arg >= 0 && !contains(known_, arg); };
    if (i != reduction && std::any_of(term.args, term.args + 3, is_missing)) continue;
    values[i] = i == reduction ? reduction_->finish(block, rows_) : compute(block, i, values, {});
    known_ |= only(i);
    fresh |= only(i);
  }

  const bool stores_one = pattern_.steps.back() == Motion::none;
  TermSet for_passes = stores_one ? 0 : only(pattern_.result());
  TermSet for_row_terms = 0;
  for (int i = 0; i <= pattern_.result(); ++i) {
    TermSet& wanted = contains(varying_, i) || is_row_reduction(terms_[i].primitive) ? for_passes : for_row_terms;
    for (const int arg : terms_[i].args) wanted |= arg >= 0 && !contains(known_, i) ? only(arg) : 0;
  }
  const auto save = [&](Vec value) {
    const int offset = e_.allocate(e_.vector_bytes());
    block.move(Kind::save, value, offset);
    return offset;
  };
  for (int i = 0; i <= pattern_.result(); ++i) {
    if (!contains(fresh, i)) continue;
    const Vec all = values[i].low;
    const auto of_row = [&](int row) { return rows_ == 1 ? all : block.apply(Inst::kIdVshufps, all, all, row * 0x55); };
    if (stores_one && i == pattern_.result()) {
      for (int row = 0; row < rows_; ++row) store(block, Kind::store_one, {of_row(row)}, {.row = row});
    }
    if (terms_[i].primitive == Primitive::constant) continue;
    if (contains(for_row_terms, i)) saved_[i].all = save(all);
    for (int row = 0; row < rows_ && contains(for_passes, i); ++row) saved_[i].each[row] = save(of_row(row));
  }
  e_.emit(block, rows_);
}

void RowCode::emit_pass(const RowPass& pass) {
  const int accumulators = reduction_ ? rows_ : 0;
  VectorBlock start(a_.isa);
  for (int row = 0; row < accumulators; ++row) reduction_->start(start, row);
  e_.emit(start, accumulators);
  a_.xor_(column.r32(), column.r32());

  const VectorBlock single = body(pass, 1, false);
  int unroll = 0;
  if (rows_ == 1) {
    const int by_registers =
        (e_.registers() - accumulators + tolerated_spills) / std::max(register_pressure(single), 1);
    const auto by_length = static_cast<int>(max_unrolled_operations / std::max<std::size_t>(single.schedule.size(), 1));
    unroll = std::clamp(std::min(by_registers, by_length), 1, max_unroll);
    emit_unrolled_loop(pass, unroll);
  }
  const asmjit::Label tail = a_.newLabel();
  const asmjit::Label done = a_.newLabel();
  if (unroll != 1) {
    const asmjit::Label top = a_.newLabel();
    a_.cmp(column, whole_columns);
    a_.jae(tail);
    a_.bind(top);
    e_.emit(single, accumulators);
    a_.add(column, e_.lanes());
    a_.cmp(column, whole_columns);
    a_.jb(top);
  }
  a_.bind(tail);
  a_.test(tail_length.r32(), tail_length.r32());
  a_.jz(done);
  e_.emit(body(pass, 1, true), accumulators);
  a_.bind(done);

  if (rows_ > 1 || !reduction_ || !reduction_->needs_totals()) return;
  VectorBlock collect(a_.isa);
  reduction_->collect(collect, totals_);
  a_.cmp(column, columns_per_flush);
  emit_cold(x86::CondCode::kAE, std::move(collect));
}

void RowCode::emit_unrolled_loop(const RowPass& pass, int vectors) {
  const VectorBlock block = body(pass, vectors, false);
  const int step = vectors * e_.lanes();
  const int accumulators = reduction_ ? 1 : 0;
  const asmjit::Label top = a_.newLabel();
  const asmjit::Label done = a_.newLabel();
  a_.cmp(whole_columns, step);
  a_.jb(done);
  const Pins pins = e_.hoist(block, accumulators);
  a_.bind(top);
  for (int i = 0; i <= pass.root; ++i) {
    const Term& term = terms_[i];
    if (!contains(pass.computed & ~prefetched_, i) || term.primitive != Primitive::load) continue;
    e_.prefetch({static_cast<int>(term.bits), static_cast<int>(size_of(term.dtype))}, step);
    prefetched_ |= only(i);
  }
  e_.emit(block, accumulators, pins);
  a_.add(column, step);
  if (reduction_ && reduction_->needs_totals()) {
    VectorBlock flush(a_.isa);
    reduction_->flush(flush, totals_);
    a_.mov(x86::eax, column.r32());
    a_.and_(x86::eax, columns_per_flush - 1);
    a_.cmp(x86::eax, step);
    // It holds at most three values, so it stays within the registers that are never pinned.
    emit_cold(x86::CondCode::kB, std::move(flush));
  }
  a_.lea(x86::rax, x86::ptr(column, step));
  if (pause_column_) {
    a_.cmp(x86::rax, *pause_column_);
    a_.jbe(top);
    emit_pause(top, step);
  } else {
    a_.cmp(x86::rax, whole_columns);
    a_.jbe(top);
  }
  a_.bind(done);
}

void RowCode::emit_pause(const asmjit::Label& top, int step) {
  const asmjit::Label start = a_.newLabel();
  const asmjit::Label resume = a_.newLabel();
  a_.cmp(whole_columns, columns_per_poll);
  a_.ja(start);
  a_.bind(resume);
  e_.defer([=, this] {
    a_.bind(start);
    e_.call(reinterpret_cast<std::uintptr_t>(poll_.may_continue));
    a_.test(x86::al, x86::al);
    a_.jz(poll_.exit);
    a_.mov(*pause_column_, columns_per_poll);  // For the next pass, if this one is over.
    a_.lea(x86::rax, x86::ptr(column, step));
    a_.cmp(x86::rax, whole_columns);
    a_.ja(resume);
    a_.lea(x86::rax, x86::ptr(column, columns_per_poll));
    a_.cmp(x86::rax, whole_columns);
    a_.cmova(x86::rax, whole_columns);
    a_.mov(*pause_column_, x86::rax);
    a_.jmp(top);
  });
}

void RowCode::emit_cold(x86::CondCode condition, VectorBlock block) {
  const asmjit::Label start = a_.newLabel();
  const asmjit::Label resume = a_.newLabel();
  a_.j(condition, start);
  a_.bind(resume);
  e_.defer([this, start, resume, block = std::move(block)] {
    a_.bind(start);
    e_.emit(block, 1);
    a_.jmp(resume);
  });
}

VectorBlock RowCode::body(const RowPass& pass, int vectors, bool is_tail) const {
  VectorBlock block(a_.isa);
  std::vector<Vec> parts[group_rows];
  for (int copy = 0; copy < vectors * rows_; ++copy) {
    const Access access{.row = copy % rows_, .position = copy / rows_, .is_grouped = rows_ > 1, .is_tail = is_tail};
    Lanes values[Formula::max_terms];
    for (int i = 0; i <= pass.root; ++i) {
      if (contains(pass.recalled, i)) values[i] = {block.move(Kind::recall, {}, plan_.row_of[i], access)};
      if (contains(pass.computed, i)) values[i] = compute(block, i, values, access);
    }
    for (int i = 0; i <= pass.root; ++i) {
      if (contains(pass.kept, i)) block.move(Kind::keep, values[i].low, plan_.row_of[i], access);
    }
    const Lanes root = value_of(block, pass.root, values, access.row);
    if (reduction_) {
      const auto mask = [&](int half) { return is_tail ? e_.tail_mask(block, reduction_->lane_bytes(), half) : Vec{}; };
      reduction_->prepare(block, root, {mask(0), mask(1)}, parts[access.row]);
    } else {
      store(block, Kind::store, root, access);
    }
  }
  // This also puts every load before any store, which a group that repeats its last row in place relies on.
  block.interleave(vectors * rows_);
  for (int row = 0; reduction_ && row < rows_; ++row) reduction_->accumulate(block, std::move(parts[row]), row);
  return block;
}

Lanes RowCode::value_of(VectorBlock& block, int index, const Lanes* values, int row) const {
  if (values[index].low) return values[index];
  const Term& term = terms_[index];
  if (term.primitive == Primitive::constant) return lower_constant(block, term.dtype, term.bits);
  const Vec saved = block.saved(row < 0 ? saved_[index].all : saved_[index].each[row]);
  return {saved, is_wide(term.dtype) ? saved : Vec{}};
}

Lanes RowCode::compute(VectorBlock& block, int index, Lanes* values, Access access) const {
  const Term& term = terms_[index];
  const int row = contains(varying_, index) ? access.row : -1;
  if (term.primitive == Primitive::constant) return value_of(block, index, values, row);
  if (term.primitive == Primitive::load) {
    const Lanes raw = load(block, index, access);
    return term.dtype == DType::boolean ? Lanes{block.compare(Inst::kIdVpcmpgtd, 4, raw.low, block.bits32(0))} : raw;
  }
  for (const int arg : term.args) {
    if (arg >= 0) values[arg] = value_of(block, arg, values, row);
  }
  return lower_term(block, pattern_.formula, index, values);
}

Lanes RowCode::load(VectorBlock& block, int index, Access access) const {
  const Term& term = terms_[index];
  access.operand = static_cast<int>(term.bits);
  access.size = static_cast<int>(size_of(term.dtype));
  access.is_signed = is_signed(term.dtype);
  if (contains(varying_, index)) {
    const auto half = [&](int which) {
      access.half = which;
      const bool needs_mask = access.is_tail && !block.is_avx512 && access.size >= 4;
      return block.move(Kind::load, needs_mask ? e_.tail_mask(block, access.size, which) : Vec{}, 0, access);
    };
    return {half(0), is_wide(term.dtype) ? half(1) : Vec{}};
  }
  Vec rows[group_rows];
  for (access.row = 0; access.row < rows_; ++access.row) rows[access.row] = block.move(Kind::broadcast, {}, 0, access);
  if (rows_ == 1) return {rows[0], is_wide(term.dtype) ? rows[0] : Vec{}};
  const Vec first_two = block.apply(Inst::kIdVunpcklps, rows[0], rows[1]);
  return {block.apply(Inst::kIdVshufps, first_two, block.apply(Inst::kIdVunpcklps, rows[2], rows[3]), 0x44)};
}

void RowCode::store(VectorBlock& block, Kind kind, Lanes value, Access access) const {
  const DType dtype = terms_.back().dtype;
  access.operand = pattern_.output();
  access.size = static_cast<int>(size_of(dtype));
  if (dtype == DType::boolean) value.low = block.apply(Inst::kIdVpsrld, value.low, 31);
  if (access.size < 4 && kind == Kind::store) {
    if (is_signed(dtype)) value.low = wrap(block, access.size == 1 ? DType::uint8 : DType::uint16, value.low);
    value.low = block.pack(value.low, access.size);
  }
  block.move(kind, value.low, 0, access);
  access.half = 1;
  if (is_wide(dtype) && kind == Kind::store) block.move(kind, value.high, 0, access);
}

}  // namespace shapevm::jit
