// The loop nest. The outer axes move one pointer per operand, and each pass over a row has three loops: several vectors
// at a time, one at a time, and a masked tail. Terms that do not vary along a row are computed between the passes.
#include "jit/loop_code.hpp"

#include <algorithm>
#include <optional>

#include "core/text.hpp"
#include "jit/row_passes.hpp"
#include "jit/vector_emitter.hpp"
#include "jit/vector_reduction.hpp"

namespace shapevm::jit {
namespace {

namespace x86 = asmjit::x86;
using Kind = Operation::Kind;
using loop_registers::column;
using loop_registers::tail_length;

constexpr x86::Gpq strides = x86::rdx;
constexpr x86::Gpq whole_columns = x86::rdi;  ///< Those in whole vectors.
/// The first four need not be saved.
constexpr x86::Gpq pointer_registers[] = {x86::r8,  x86::r9,  x86::r10, x86::r11, x86::rbx,
                                          x86::r12, x86::r13, x86::r14, x86::r15};
static_assert(std::size(pointer_registers) > Formula::max_loads);

constexpr int max_unroll = 4;
/// Longer loops would not stay in the cache of decoded instructions.
constexpr std::size_t max_unrolled_operations = 320;
constexpr int columns_per_flush = 1024;

/// An operand that the formula loads or stores.
struct Stream {
  int operand;
  int size;
  x86::Gp pointer;
};

std::vector<Stream> streams_of(const LoopPattern& pattern) {
  std::vector<Stream> streams;
  const auto add = [&](int operand, DType dtype) {
    for (const Stream& stream : streams) {
      if (stream.operand == operand) return;
    }
    streams.push_back({operand, static_cast<int>(size_of(dtype)), pointer_registers[streams.size()]});
  };
  for (const Term& term : pattern.formula.terms) {
    if (term.primitive == Primitive::load) add(static_cast<int>(term.bits), term.dtype);
  }
  add(pattern.output(), pattern.formula.terms.back().dtype);
  return streams;
}

std::vector<x86::Gp> pointers_by_operand(const std::vector<Stream>& streams, int operands) {
  std::vector<x86::Gp> pointers(operands);
  for (const Stream& stream : streams) pointers[stream.operand] = stream.pointer;
  return pointers;
}

class LoopGenerator {
 public:
  LoopGenerator(Emitter& assembler, const LoopPattern& pattern, const RowPasses& plan)
      : a_(assembler),
        pattern_(pattern),
        terms_(pattern.formula.terms),
        plan_(plan),
        streams_(streams_of(pattern)),
        e_(assembler, pointers_by_operand(streams_, pattern.operands()), plan.kept_rows),
        varying_(pattern.varying()) {}

  void generate() {
    std::vector<x86::Gp> preserved;
    for (std::size_t i = 4; i < streams_.size(); ++i) preserved.push_back(streams_[i].pointer);
    if (plan_.kept_rows > 0) preserved.push_back(loop_registers::scratch);
    for (const x86::Gp& value : preserved) a_.push(value);
    const x86::Mem caller_stack = word();
    a_.mov(x86::rax, x86::rsp);
    a_.sub(x86::rsp, e_.frame_bytes());
    a_.and_(x86::rsp, -e_.vector_bytes());
    a_.mov(caller_stack, x86::rax);

    take_arguments();
    emit_axis(0);

    a_.mov(x86::rsp, caller_stack);
    for (auto value = preserved.rbegin(); value != preserved.rend(); ++value) a_.pop(*value);
    a_.vzeroupper();
    a_.ret();
    e_.finish();
  }

 private:
  x86::Mem word() { return x86::qword_ptr(x86::rsp, e_.allocate(8)); }

  void take_arguments() {
    for (const Stream& stream : streams_) a_.mov(stream.pointer, x86::ptr(x86::rdi, 8 * stream.operand));
    if (plan_.kept_rows > 0) a_.mov(loop_registers::scratch, x86::rcx);
    if (pattern_.rank > 1) a_.mov(sizes_ = word(), x86::rsi);
    a_.mov(tail_length, x86::ptr(x86::rsi, 8 * (pattern_.rank - 1)));
    a_.mov(whole_columns, tail_length);
    a_.and_(whole_columns, -e_.lanes());
    a_.and_(tail_length.r32(), e_.lanes() - 1);
    const auto any_term = [&](auto test) { return std::any_of(terms_.begin(), terms_.end(), test); };
    e_.prepare_tail(reduces_rows(pattern_.formula), any_term([](const Term& term) { return is_wide(term.dtype); }));

    if (any_term([](const Term& term) {
          return is_row_reduction(term.primitive) && VectorReduction(term).needs_totals();
        })) {
      VectorBlock block(a_.isa);
      for (int& total : totals_) block.move(Kind::save, block.bits32(0), total = e_.allocate(e_.vector_bytes()));
      e_.emit(block, 0);
    }
  }

  void emit_axis(int axis) {
    if (axis == pattern_.rank - 1) return emit_row();
    // A row leaves the pointers as they are, but the loop of an outer axis does not.
    const bool restores = axis < pattern_.rank - 2;
    const x86::Mem remaining = word();
    a_.mov(x86::rax, sizes_);
    a_.mov(x86::rax, x86::ptr(x86::rax, 8 * axis));
    a_.mov(remaining, x86::rax);
    const asmjit::Label top = a_.newLabel();
    a_.bind(top);
    std::vector<x86::Mem> starts;
    for (std::size_t i = 0; restores && i < streams_.size(); ++i)
      a_.mov(starts.emplace_back(word()), streams_[i].pointer);
    emit_axis(axis + 1);
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      const Stream& stream = streams_[i];
      if (restores) a_.mov(stream.pointer, starts[i]);
      a_.mov(x86::rax, x86::ptr(strides, 8 * (axis * pattern_.operands() + stream.operand)));
      a_.lea(stream.pointer, x86::ptr(stream.pointer, x86::rax, std::countr_zero(static_cast<unsigned>(stream.size))));
    }
    a_.sub(remaining, 1);
    a_.jnz(top);
  }

  void emit_row() {
    emit_row_terms(-1);
    for (const RowPass& pass : plan_.passes) {
      a_.comment(pass.reduction < 0 ? "; store" : cat({"; ", name_of(terms_[pass.reduction].primitive)}).c_str());
      emit_pass(pass);
      if (pass.reduction >= 0) emit_row_terms(pass.reduction);
    }
  }

  /// Finishes `reduction`, if there is one, and computes every row-level term whose arguments are now known.
  void emit_row_terms(int reduction) {
    VectorBlock block(a_.isa);
    Lanes values[Formula::max_terms];
    const TermSet before = known_;
    for (int i = 0; i <= pattern_.result(); ++i) {
      const Term& term = terms_[i];
      if (contains(varying_ | known_, i) || (is_row_reduction(term.primitive) && i != reduction)) continue;
      const auto is_missing = [&](int arg) { return arg >= 0 && !contains(known_, arg); };
      if (i != reduction && std::any_of(term.args, term.args + 3, is_missing)) continue;
      values[i] = i == reduction ? VectorReduction(term).finish(block) : compute(block, i, values, {});
      known_ |= only(i);
    }

    const TermSet fresh = known_ & ~before;
    const bool stores_one = pattern_.steps.back() == Step::none;
    TermSet used_later = stores_one ? 0 : only(pattern_.result());
    for (int i = 0; i <= pattern_.result(); ++i) {
      for (const int arg : terms_[i].args) used_later |= arg >= 0 && !contains(known_, i) ? only(arg) : 0;
    }
    for (int i = 0; i <= pattern_.result(); ++i) {
      if (!contains(fresh & used_later, i) || terms_[i].primitive == Primitive::constant) continue;
      block.move(Kind::save, values[i].low, saved_[i] = e_.allocate(e_.vector_bytes()));
    }
    if (stores_one && contains(fresh, pattern_.result())) store(block, Kind::store_one, values[pattern_.result()], {});
    e_.emit(block, VectorEmitter::accumulators);
  }

  /// A term that this block has computed, or one that is known for the whole row.
  Lanes value_of(VectorBlock& block, int index, const Lanes* values) const {
    if (values[index].low) return values[index];
    const Term& term = terms_[index];
    if (term.primitive == Primitive::constant) return lower_constant(block, term.dtype, term.bits);
    const Vec saved = block.saved(saved_[index]);
    return {saved, is_wide(term.dtype) ? saved : Vec{}};
  }

  Lanes compute(VectorBlock& block, int index, Lanes* values, Access access) const {
    const Term& term = terms_[index];
    if (term.primitive == Primitive::constant) return value_of(block, index, values);
    if (term.primitive != Primitive::load) {
      for (const int arg : term.args) {
        if (arg >= 0) values[arg] = value_of(block, arg, values);
      }
      return lower_term(block, pattern_.formula, index, values);
    }

    access.operand = static_cast<int>(term.bits);
    access.size = static_cast<int>(size_of(term.dtype));
    access.is_signed = is_signed(term.dtype);
    const auto load = [&](int half) {
      access.half = half;
      const bool needs_mask = access.is_tail && !block.is_avx512 && access.size >= 4;
      return block.move(Kind::load, needs_mask ? e_.tail_mask(block, access.size, half) : Vec{}, 0, access);
    };
    const bool varies = contains(varying_, index);
    const Vec low = varies ? load(0) : block.move(Kind::broadcast, {}, 0, access);
    if (term.dtype == DType::boolean) return {block.compare(Inst::kIdVpcmpgtd, 4, low, block.bits32(0))};
    if (!is_wide(term.dtype)) return {low};
    return {low, varies ? load(1) : low};
  }

  void store(VectorBlock& block, Kind kind, Lanes value, Access access) const {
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

  VectorBlock body(const RowPass& pass, int vectors, bool is_tail) const {
    VectorBlock block(a_.isa);
    std::optional<VectorReduction> reduction;
    if (pass.reduction >= 0) reduction.emplace(terms_[pass.reduction]);
    std::vector<Vec> parts;
    for (int position = 0; position < vectors; ++position) {
      const Access access{.position = position, .is_tail = is_tail};
      Lanes values[Formula::max_terms];
      for (int i = 0; i <= pass.root; ++i) {
        if (contains(pass.recalled, i)) values[i] = {block.move(Kind::recall, {}, plan_.row_of[i], access)};
        if (contains(pass.computed, i)) values[i] = compute(block, i, values, access);
      }
      for (int i = 0; i <= pass.root; ++i) {
        if (contains(pass.kept, i)) block.move(Kind::keep, values[i].low, plan_.row_of[i], access);
      }
      const Lanes root = value_of(block, pass.root, values);
      if (!reduction) {
        store(block, Kind::store, root, access);
        continue;
      }
      const auto mask = [&](int half) { return is_tail ? e_.tail_mask(block, reduction->lane_bytes(), half) : Vec{}; };
      reduction->prepare(block, root, {mask(0), mask(1)}, parts);
    }
    block.interleave(vectors);
    if (reduction) reduction->accumulate(block, std::move(parts));
    return block;
  }

  void emit_pass(const RowPass& pass) {
    int first_register = 0;
    std::optional<VectorReduction> reduction;
    if (pass.reduction >= 0) {
      first_register = reduction.emplace(terms_[pass.reduction]).accumulators();
      VectorBlock start(a_.isa);
      reduction->start(start);
      e_.emit(start, first_register);
    }
    const VectorReduction* sum = reduction && reduction->needs_totals() ? &*reduction : nullptr;

    const VectorBlock single = body(pass, 1, false);
    const int by_registers = (e_.registers() - first_register) / std::max(register_pressure(single), 1);
    const auto by_length = static_cast<int>(max_unrolled_operations / std::max<std::size_t>(single.schedule.size(), 1));
    const int unroll = std::clamp(std::min(by_registers, by_length), 1, max_unroll);

    a_.xor_(column.r32(), column.r32());
    emit_main_loop(body(pass, unroll, false), unroll * e_.lanes(), first_register, sum);
    const asmjit::Label tail = a_.newLabel();
    const asmjit::Label done = a_.newLabel();
    if (unroll > 1) {
      const asmjit::Label top = a_.newLabel();
      a_.cmp(column, whole_columns);
      a_.jae(tail);
      a_.bind(top);
      e_.emit(single, first_register);
      a_.add(column, e_.lanes());
      a_.cmp(column, whole_columns);
      a_.jb(top);
    }
    a_.bind(tail);
    a_.test(tail_length.r32(), tail_length.r32());
    a_.jz(done);
    e_.emit(body(pass, 1, true), first_register);
    a_.bind(done);

    if (sum == nullptr) return;
    VectorBlock collect(a_.isa);
    sum->collect(collect, totals_);
    a_.cmp(column, columns_per_flush);
    emit_cold(x86::CondCode::kAE, std::move(collect));
  }

  void emit_main_loop(const VectorBlock& block, int step, int first_register, const VectorReduction* sum) {
    const asmjit::Label top = a_.newLabel();
    const asmjit::Label done = a_.newLabel();
    a_.cmp(whole_columns, step);
    a_.jb(done);
    const Pins pins = e_.hoist(block, first_register);
    a_.bind(top);
    e_.emit(block, first_register, pins);
    a_.add(column, step);
    if (sum != nullptr) {
      VectorBlock flush(a_.isa);
      sum->flush(flush, totals_);
      a_.mov(x86::eax, column.r32());
      a_.and_(x86::eax, columns_per_flush - 1);
      a_.cmp(x86::eax, step);
      // It holds at most three values, so it stays within the registers that are never pinned.
      emit_cold(x86::CondCode::kB, std::move(flush));
    }
    a_.lea(x86::rax, x86::ptr(column, step));
    a_.cmp(x86::rax, whole_columns);
    a_.jbe(top);
    a_.bind(done);
  }

  /// Runs a sum's `block`, out of line, if the condition holds.
  void emit_cold(x86::CondCode condition, VectorBlock block) {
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

  Emitter& a_;
  const LoopPattern& pattern_;
  const std::vector<Term>& terms_;
  const RowPasses& plan_;
  std::vector<Stream> streams_;
  VectorEmitter e_;
  TermSet varying_;
  TermSet known_ = 0;                   ///< The row-level terms computed so far.
  int saved_[Formula::max_terms] = {};  ///< Their offsets in the frame. Both halves of a 64-bit one are the same.
  int totals_[2] = {};
  x86::Mem sizes_;
};

std::string key_of(const LoopPattern& pattern) {
  std::string key = "loop";
  const auto append = [&](auto value) { key.append(reinterpret_cast<const char*>(&value), sizeof value); };
  append(pattern.rank);
  append(pattern.operands());
  for (const Step step : pattern.steps) append(step);
  for (const Term& term : pattern.formula.terms) {
    append(term.primitive);
    append(term.dtype);
    for (const std::int16_t arg : term.args) append(arg);
    append(term.bits);
  }
  return key;
}

}  // namespace

LoopCode compile_loop(CodeCache& cache, const LoopPattern& pattern) {
  if (cache.isa() == Isa::portable || !has_vector_form(pattern.formula)) return {};
  const RowPasses plan = plan_row_passes(pattern);
  const std::string name = cat({"loop ", pattern.formula.terms.back().dtype, " ", to_string(pattern.formula)});
  const Code* code =
      cache.get(key_of(pattern), name, [&](Emitter& assembler) { LoopGenerator(assembler, pattern, plan).generate(); });
  return {code, 4 * plan.kept_rows};
}

}  // namespace shapevm::jit
